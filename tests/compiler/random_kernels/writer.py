"""What all generated kernels share: the launch, loops, branches and indices."""

import contextlib
import itertools

import ml_dtypes
import numpy as np

from random_kernels.reference import Case

SLOTS = 4  # each block has this many tiles of each tensor


class Writer:
    """Loops and branches around the statements that a subclass chooses."""

    def __init__(self, rng):
        self.rng, self.lines, self.depth, self.counters = rng, [], 2, []
        self.names = itertools.count()
        self.blocks = rng.choice([1, 1, 2, 50])

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    @contextlib.contextmanager
    def under(self, header):
        self.line(header)
        self.depth += 1
        yield
        self.depth -= 1

    def index(self, count):
        """An expression from 0 to count - 1."""
        if not self.counters or self.rng.random() < 0.2:
            return str(self.rng.randrange(count))
        i, j = self.rng.choice(self.counters), self.rng.choice([*self.counters, "n"])
        return self.rng.choice([f"{i} % {count}", f"({i} + 1) % {count}", f"({i} * 2 + {j}) % {count}"])

    def condition(self):
        i = self.rng.choice([*self.counters, *self.counters, "n", "cid"])
        on_data = f"X[cid, {self.index(SLOTS)}, 0, 0] > 0"
        return self.rng.choice(
            [f"{i} == 0", f"{i} > 0", f"{i} % 2 == 1", f"{i} + 1 < n", f"{i} != 1", on_data]
        )

    @contextlib.contextmanager
    def loop(self):
        i = f"i{next(self.names)}"
        count = self.rng.choice(["1", "2", "3", "4", "5", "n", "n", *(f"{j} + 1" for j in self.counters)])
        stages = self.rng.randrange(5)
        over = f"T.Pipelined({count}, num_stages={stages})" if stages else f"T.serial({count})"
        with self.under(f"for {i} in {over}:"):
            self.counters.append(i)
            yield i
            self.counters.pop()

    def body(self, nesting):
        for _ in range(self.rng.randint(1, 4)):
            kind = self.rng.random() if nesting else 1
            if kind < 0.3 and len(self.counters) < (2 if self.blocks > 2 else 3):
                with self.loop():
                    self.body(nesting - 1)
            elif kind < 0.45:
                with self.under(f"if {self.condition()}:"):
                    self.body(nesting - 1)
                if self.rng.random() < 0.4:
                    with self.under("else:"):
                        self.body(nesting - 1)
            else:
                self.rng.choice(self.choices)()

    def case(self, tensors, exact_up_to):
        parameters = ", ".join(f"{name}: T.Tensor({shape}, {dtype!r})" for name, shape, dtype in tensors)
        head = f"@T.prim_func\ndef kernel(n: T.int32, {parameters}):\n"
        head += f"    with T.Kernel({self.blocks}, is_npu=True) as (cid, vid):\n"
        data = np.random.default_rng(0)
        arrays = [
            data.integers(-3, 4, shape).astype(getattr(ml_dtypes, dtype, dtype))
            for _, shape, dtype in tensors
        ]
        arguments = [self.rng.choice([0, 1, 2, 3, 5]), *arrays]
        return Case(head + "\n".join(self.lines) + "\n", arguments, self.blocks, exact_up_to)
