"""Just enough to write HIVM by hand from Python. Index arithmetic is an affine expression in a string."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

Index = int | str


class Ref(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...]
    space: str
    strides: tuple[int, ...] | None = None

    @property
    def type(self) -> str:
        if not self.space:
            return self.dtype  # a scalar
        sizes = "".join(f"{'?' if n is None else n}x" for n in self.shape)
        layout = f"strided<{list(self.strides)}, offset: ?>, " if self.strides else ""
        return f"memref<{sizes}{self.dtype}, {layout}#hivm.address_space<{self.space}>>"


class Kernel:
    """An expression may name `block` and the variables of its loops, and may be a `min(a, b)`."""

    def __init__(self, core: str, blocks: int) -> None:
        self.core, self.blocks = core, blocks
        self.arguments: list[Ref] = []
        self.lines = ["%id = hivm.hir.get_block_idx -> i64", "%block = arith.index_cast %id : i64 to index"]

    def text(self) -> str:
        arguments = ", ".join(f"{ref.name}: {ref.type}" for ref in self.arguments)
        attributes = (
            f"hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>,"
            f" hacc.block_dim = {self.blocks} : i64, hivm.func_core_type = #hivm.func_core_type<{self.core}>"
        )
        body = "\n".join([*self.lines, "hivm.hir.pipe_barrier[<PIPE_ALL>]", "return"])
        return f"func.func @kernel({arguments}) attributes {{{attributes}}} {{\n{body}\n}}\n"

    def value(self, op: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {op}")
        return name

    def index(self, expression: Index) -> str:
        if isinstance(expression, int):
            return self.value(f"arith.constant {expression} : index")
        names = sorted(set(re.findall(r"[a-z]+", expression)) - {"min", "mod", "floordiv", "ceildiv"})
        op = "affine.min" if expression.startswith("min(") else "affine.apply"
        results = expression.removeprefix("min") if op == "affine.min" else f"({expression})"
        operands = ", ".join(f"%{name}" for name in names)
        return self.value(f"{op} affine_map<({', '.join(names)}) -> {results}>({operands})")

    def i64(self, expression: Index) -> str:
        if isinstance(expression, int):
            return self.value(f"arith.constant {expression} : i64")
        return self.value(f"arith.index_cast {self.index(expression)} : index to i64")

    def is_zero(self, expression: Index) -> str:
        return self.value(f"arith.cmpi eq, {self.index(expression)}, {self.index(0)} : index")

    def constant(self, value: float) -> Ref:
        return Ref(self.value(f"arith.constant {value:e} : f32"), "f32", (), "")

    def tensor(self, dtype: str, *shape: int) -> Ref:
        self.arguments.append(Ref(f"%arg{len(self.arguments)}", dtype, shape, "gm"))
        return self.arguments[-1]

    def buffer(self, space: str, address: Index, dtype: str, *shape: Index) -> Ref:
        ref = Ref("", dtype, tuple(n if isinstance(n, int) else None for n in shape), space)
        sizes = "".join(f" [{self.index(n)}]" for n in shape if not isinstance(n, int))  # at most one
        op = f"hivm.hir.pointer_cast({self.i64(address)}){sizes} : {ref.type}"
        return ref._replace(name=self.value(op))

    def slice(self, ref: Ref, offsets: Sequence[Index], sizes: Sequence[Index]) -> Ref:
        """Of a vector or a matrix."""
        strides = (*(n or 0 for n in ref.shape[1:]), 1)
        part = ref._replace(shape=tuple(n if isinstance(n, int) else None for n in sizes), strides=strides)
        starts = ", ".join(map(self.index, offsets))
        counts = ", ".join(str(n) if isinstance(n, int) else self.index(n) for n in sizes)
        op = f"memref.subview {ref.name}[{starts}] [{counts}] {[1] * len(sizes)} : {ref.type} to {part.type}"
        return part._replace(name=self.value(op))

    def op(self, name: str, sources: Sequence[Ref], result: Ref, suffix: str = "") -> None:
        ins = f"{', '.join(ref.name for ref in sources)} : {', '.join(ref.type for ref in sources)}"
        self.lines.append(f"hivm.hir.{name} ins({ins}) outs({result.name} : {result.type}) {suffix}")

    def mmad(
        self,
        a: Ref,
        b: Ref,
        c: Ref,
        init: str,
        sizes: Sequence[Index],
        turn: Index,
        transposed: bool,
        suffix: str = "",
    ) -> None:
        """`sizes` are m, k and n. The caller keeps the flags of L0, whose halves alternate with `turn`."""
        operands = ", ".join([a.name, b.name, init, *map(self.index, sizes)])
        sync = ", ".join(map(self.i64, [-1, -1, -1, -1, turn, 0, 1]))
        self.lines.append(
            f"hivm.hir.mmadL1 {'{b_transpose}' * transposed}"
            f" ins({operands} : {a.type}, {b.type}, i1, index, index, index) outs({c.name} : {c.type})"
            f" sync_related_args({sync} : {', '.join(['i64'] * 7)}) {suffix}"
        )

    def cross_flag(self, action: str, source: str, target: str, flag: int) -> None:
        core = "CUBE" if self.core == "AIC" else "VECTOR"
        self.lines.append(
            f"hivm.hir.sync_block_{action}[<{core}>, <PIPE_{source}>, <PIPE_{target}>] flag = {flag}"
        )

    def flag(self, action: str, source: str, target: str, event: Index = 0) -> None:
        which = f"<EVENT_ID{event}>" if isinstance(event, int) else self.i64(event)
        self.lines.append(f"hivm.hir.{action}_flag[<PIPE_{source}>, <PIPE_{target}>, {which}]")

    def hand_over(self, source: str, target: str, event: Index = 0) -> None:
        self.flag("set", source, target, event)
        self.flag("wait", source, target, event)

    @contextmanager
    def loop(self, name: str, stop: Index, step: int = 1) -> Iterator[None]:
        self.lines.append(
            f"scf.for %{name} = {self.index(0)} to {self.index(stop)} step {self.index(step)} {{"
        )
        yield
        self.lines.append("}")

    def when_zero(self, expression: Index) -> AbstractContextManager[None]:
        return self._when(self.is_zero(expression))

    def when_positive(self, expression: Index) -> AbstractContextManager[None]:
        return self._when(self.value(f"arith.cmpi sgt, {self.index(expression)}, {self.index(0)} : index"))

    @contextmanager
    def _when(self, condition: str) -> Iterator[None]:
        self.lines.append(f"scf.if {condition} {{")
        yield
        self.lines.append("}")

    @contextmanager
    def free_buffers(self, source: str, target: str, count: int) -> Iterator[None]:
        """Flags that start set, and are taken back at the end."""
        for event in range(count):
            self.flag("set", source, target, event)
        yield
        for event in range(count):
            self.flag("wait", source, target, event)


def mixed(cube: Kernel, vector: Kernel) -> str:
    """The two halves of one kernel."""
    return "".join(
        k.text()
        .replace("@kernel", f"@kernel_mix_{k.core.lower()}")
        .replace("hacc.entry,", "hacc.entry, hivm.part_of_mix,")
        for k in (cube, vector)
    )
