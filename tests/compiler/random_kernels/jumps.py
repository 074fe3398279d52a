"""The same kernels, with `while` loops, and with a `break`, `continue` or `return` between any two lines."""

import contextlib

from random_kernels.cube import CubeWriter, MixedWriter
from random_kernels.vector import VectorWriter
from random_kernels.writer import SLOTS, Writer


class JumpWriter(Writer):
    def __init__(self, rng):
        super().__init__(rng)
        self.headers, self.may_jump = [], False
        self.often = rng.choice([0.08, 0.15, 0.3])
        self.choices.append(self.search)

    def loaded(self):
        """An element that the kernel may have computed."""
        return f"Out[cid, {self.index(SLOTS)}, 0, 0]"

    def exit_condition(self):
        on_results = f"{self.loaded()} > {self.rng.randint(-1, 3)}"
        return self.rng.choice(
            [self.condition(), self.condition(), on_results, f"{self.condition()} and {on_results}"]
        )

    def body(self, nesting):
        self.may_jump = True  # the tiles have their first values by now
        if not self.headers and self.rng.random() < 0.7:
            with self.loop():
                super().body(nesting - 1)
        else:
            super().body(nesting)

    @contextlib.contextmanager
    def under(self, header):
        with super().under(header):
            self.headers.append(header)
            yield
            self.headers.pop()

    @contextlib.contextmanager
    def without_jumps(self):
        before, self.may_jump = self.may_jump, False
        yield
        self.may_jump = before

    def line(self, text):
        loops = [header for header in self.headers if header.startswith(("for", "while"))]
        if self.may_jump and text != "else:" and self.rng.random() < self.often / (1 if loops else 4):
            kinds = ["break", "break", "continue", "continue", "return"] if loops else ["return"]
            self.jump("continue" if "T.Parallel" in "".join(loops) else self.rng.choice(kinds))
        super().line(text)

    def jump(self, kind):
        with self.without_jumps(), contextlib.ExitStack() as stack:
            if "T.Parallel" in "".join(self.headers):
                stack.enter_context(self.under(f"if {self.rng.choice(['p == 1', 'q > n', 'p + q > 4'])}:"))
            else:
                for _ in range(self.rng.choice([1, 1, 2])):
                    stack.enter_context(self.under(f"if {self.exit_condition()}:"))
                    if self.rng.random() < 0.3:
                        self.store()
            self.line(kind)

    @contextlib.contextmanager
    def loop(self):
        kind = self.rng.randrange(6)
        if kind < 3:
            with super().loop() as i:
                yield i
            return
        i, count = f"i{next(self.names)}", self.rng.choice(["2", "3", "5", "n", "n"])
        if kind == 3:
            header = f"for {i} in {self.rng.choice(['(0, 1)', '(0, 2, 1)'])}:"
        else:
            self.line(f"{i} = -1")
            test = self.rng.choice([f"{i} + 1 < {count}", f"{i} + 1 < {count} and {self.loaded()} < 3"])
            header = f"while {test if kind == 4 else True}:"
        with self.under(header):
            with self.without_jumps():
                if kind == 5:
                    self.line(f"if not ({test}): break")
                if kind > 3:
                    self.line(f"{i} += 1")
            self.counters.append(i)
            yield i
            self.counters.pop()

    def search(self):
        """Where it stops is an address."""
        e = f"e{next(self.names)}"
        self.line(f"{e} = 0")
        self.line(f"while {e} < {SLOTS - 1} and X[cid, {e}, 0, 0] <= {self.index(3)}: {e} += 1")
        self.counters.append(e)
        self.load()
        self.counters.pop()


class JumpingVectorWriter(JumpWriter, VectorWriter):
    def loaded(self):
        return self.rng.choice([super().loaded(), f"{self.tile()}[{self.index(self.rows)}, 0]"])


class JumpingCubeWriter(JumpWriter, CubeWriter):
    pass


class JumpingMixedWriter(JumpWriter, MixedWriter):
    def loaded(self):
        tile = self.rng.choice(self.sums)
        return self.rng.choice([super().loaded(), f"{tile}[{self.index(self.size)}, 0]"])
