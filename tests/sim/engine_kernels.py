"""Builds small hand-written HIVM kernels around NumPy arrays, for the executor's tests."""

import re

import ml_dtypes
import numpy as np

import ascend_sim
from ascend_sim import vendor

BF16 = ml_dtypes.bfloat16
_NAMES = {"float16": "f16", "float32": "f32", "float64": "f64", "bfloat16": "bf16", "bool": "i1"}
_NAMES.update(float8_e4m3fn="f8E4M3FN", float8_e5m2="f8E5M2")
ALIASES = "".join(f"#{space} = #hivm.address_space<{space}>\n" for space in ("gm", "ub", "cbuf", "cc"))
INDICES = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 3, 4, 8, 16, 32, 64))
BLOCK = "%b64 = hivm.hir.get_block_idx -> i64\n%block = arith.index_cast %b64 : i64 to index\n"


def random(shape, dtype=np.float32, seed=0, low=-100, high=100):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        return rng.integers(low, high, shape).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


def element(array):
    return _NAMES.get(array.dtype.name) or f"i{array.itemsize * 8}"


def memref(array, space="gm"):
    return f"memref<{''.join(f'{size}x' for size in array.shape)}{element(array)}, #{space}>"


def function(arguments, body, core="AIV", attributes="", name="k"):
    return (
        f"func.func @{name}({arguments}) attributes {{hacc.entry,"
        " hacc.function_kind = #hacc.function_kind<DEVICE>,"
        f" hivm.func_core_type = #hivm.func_core_type<{core}>{attributes and ', '}{attributes}}} {{\n"
        f"{INDICES}{body}\nreturn\n}}\n"
    )


def kernel(body, core="AIV", scalars="", attributes="", **arrays):
    """A kernel on these GM arrays. In `body`, `!a` is the type of `%a`, and `%a!` is both."""
    arguments = [f"%{name}: {memref(array)}" for name, array in arrays.items()]
    types = {name: memref(array) for name, array in arrays.items()}
    types.update(re.findall(r"%(\w+) = memref\.alloc\(\) : (memref<.*?#\w+>)", body))
    types.update(
        re.findall(r"(?s)%(\w+) = memref\.(?:subview|view|reinterpret_cast) .*? to (memref<.*?#\w+>)", body)
    )
    body = re.sub(r"%(\w+)!", r"%\1 : !\1", body)
    body = re.sub(r"!(\w+)", lambda match: types.get(match[1], match[0]), body)
    return ALIASES + function(", ".join(filter(None, [*arguments, scalars])), body, core, attributes)


def in_ub(body, inputs, outputs):
    """Unplanned text that loads `inputs` into UB under their names, runs `body`, and stores `outputs`."""
    arrays = {**inputs, **outputs}
    lines = [f"%{name} = memref.alloc() : {memref(array, 'ub')}" for name, array in arrays.items()]
    lines += [f"hivm.hir.load ins(%g{name}!) outs(%{name}!)" for name in inputs]
    lines += [body, *(f"hivm.hir.store ins(%{name}!) outs(%g{name}!)" for name in outputs)]
    return kernel("\n".join(lines), **{f"g{name}": array for name, array in arrays.items()})


def compute(body, inputs, lowered=False, **outputs):
    """Run `body` in UB, as written or as the vendor lowers it. Returns the outputs."""
    outputs = {name: np.zeros_like(array) for name, array in outputs.items()}
    text = in_ub(body, inputs, outputs)
    if lowered:
        text = vendor.lower_hivm(text, planned=False).hivm
    assert not ascend_sim.run(text, *inputs.values(), *outputs.values()).warnings
    return next(iter(outputs.values())) if len(outputs) == 1 else list(outputs.values())


def fault(text, *args, **options):
    """The first finding of a run that must fail."""
    try:
        ascend_sim.run(text, *args, **options)
    except ascend_sim.KernelFault as error:
        return error.findings[0]
    raise AssertionError("the kernel ran without a fault")


def line_of(text, fragment):
    return text[: text.index(fragment)].count("\n") + 1
