"""Flash attention with the pipeline of pto-isa's hand-written kernel, with our own buffers and flags.

A block takes 128 queries. For each tile of keys the cube writes scores, the vector cores turn them into
weights, the cube writes their product with V, and the vector cores add that up. The first two stages run
four tiles ahead of the last two, through rings in GM that are long enough to need no flag for a free slot.
"""

from __future__ import annotations

from .hivm_text import Index, Kernel, Ref, mixed

SIDE = 128  # queries of a block, keys of an mmad, and the size of a head
_AHEAD, _RING = 4, 8
_SCORES, _WEIGHTS, _PRODUCT = range(3)  # the cross-core flags


def attention(queries: int, keys: int, tile: int, cores: int) -> str:
    """Arguments: Q, K and V in f16; the rings for scores, weights and products; the f32 output."""
    return mixed(*(side(queries, keys, tile, cores).build() for side in (_Cube, _Vector)))


class _Side:
    core: str

    def __init__(self, queries: int, keys: int, tile: int, cores: int) -> None:
        k = self.k = Kernel(self.core, queries // SIDE)
        self.tiles, self.parts, self.cores = keys // tile, tile // SIDE, cores
        self.Q, self.K, self.V = (k.tensor("f16", rows, SIDE) for rows in (queries, keys, keys))
        slots = min(cores, k.blocks) * _RING
        self.scores, self.weights = (k.tensor(dtype, slots * tile, SIDE) for dtype in ("f32", "f16"))
        self.products, self.out = k.tensor("f32", slots * SIDE, SIDE), k.tensor("f32", queries, SIDE)

    def slot(self, tile: str) -> str:
        return f"((block mod {self.cores}) * {_RING} + ({tile}) mod {_RING})"

    def part(self, ring: Ref, tile: str, part: Index, first: Index = 0, rows: int = SIDE) -> Ref:
        """Rows of one square of a ring's slot."""
        parts = 1 if ring is self.products else self.parts
        row = f"({self.slot(tile)} * {parts} + {part}) * {SIDE} + {first}"
        return self.k.slice(ring, [row, 0], [rows, SIDE])


class _Cube(_Side):
    core = "AIC"

    def build(self) -> Kernel:
        k = self.k
        k.op("nd2nz {dst_continuous}", [k.slice(self.Q, [f"block * {SIDE}", 0], [SIDE, SIDE])], self.l1(0))
        with (
            k.free_buffers("MTE1", "MTE2", 4),
            k.free_buffers("M", "MTE1", 2),
            k.free_buffers("FIX", "M", 2),
            k.loop("t", self.tiles + _AHEAD),
            k.loop("s", self.parts),
        ):
            with k.when_positive(f"{self.tiles} - t"):
                self.score()
            with k.when_positive(f"t - {_AHEAD - 1}"):
                self.multiply(f"(t - {_AHEAD})")
        return k

    def l1(self, number: Index) -> Ref:
        return self.k.buffer("cbuf", f"({number}) * {2 * SIDE * SIDE}", "f16", 8, 8, 16, 16)

    def load(self, source: Ref, number: Index) -> Ref:
        self.k.op("nd2nz {dst_continuous}", [source], buffer := self.l1(number))
        return buffer

    def mmad(self, a: Ref, b: Ref, c: Ref, init: Index, turn: str, transposed: bool) -> None:
        k = self.k
        k.hand_over("MTE2", "MTE1")
        k.mmad(a, b, c, k.is_zero(init), (SIDE,) * 3, 0, transposed)
        k.flag("set", "MTE1", "MTE2", turn)

    def hand_on(self, c: Ref, place: Ref, event: int) -> None:
        self.k.hand_over("M", "FIX")
        self.k.op("fixpipe {dma_mode = #hivm.dma_mode<nz2nd>}", [c], place)
        self.k.flag("set", "FIX", "M", event)

    def score(self) -> None:
        k, square = self.k, f"(t * {self.parts} + s)"
        turn, c = f"{square} mod 2", k.buffer("cc", 0, "f32", 8, 8, 16, 16)
        k.flag("wait", "MTE1", "MTE2", turn)
        keys = self.load(k.slice(self.K, [f"{square} * {SIDE}", 0], [SIDE, SIDE]), f"1 + {turn}")
        k.flag("wait", "FIX", "M", 0)
        self.mmad(self.l1(0), keys, c, 0, turn, transposed=True)
        self.hand_on(c, self.part(self.scores, "t", "s"), 0)
        with k.when_zero(f"s - {self.parts - 1}"):
            k.cross_flag("set", "FIX", "MTE2", _SCORES)

    def multiply(self, tile: str) -> None:
        k, square = self.k, f"({tile} * {self.parts} + s)"
        turn, c = f"2 + {square} mod 2", k.buffer("cc", 4 * SIDE * SIDE, "f32", 8, 8, 16, 16)
        with k.when_zero("s"):
            k.cross_flag("wait", "MTE3", "MTE2", _WEIGHTS)
            k.flag("wait", "FIX", "M", 1)
        k.flag("wait", "MTE1", "MTE2", turn)
        values = self.load(k.slice(self.V, [f"{square} * {SIDE}", 0], [SIDE, SIDE]), f"1 + {turn}")
        weights = self.load(self.part(self.weights, tile, "s"), f"3 + {turn}")
        self.mmad(weights, values, c, "s", turn, transposed=False)
        with k.when_zero(f"s - {self.parts - 1}"):
            self.hand_on(c, self.part(self.products, tile, 0), 1)
            k.cross_flag("set", "FIX", "MTE2", _PRODUCT)


class _Vector(_Side):
    """Each of the two has half of the queries, and takes them in as many bands as a tile has squares."""

    core = "AIV"
    HALF = SIDE // 2
    WIDE = 4 * HALF * SIDE  # bytes of a band in f32, and of the output
    COLUMNS = 4 * WIDE  # where the running figures start, after the output, two f32 bands and two f16 ones
    PEAK, TOTAL, FRESH, RESCALE = range(4)  # The last is a ring.

    def build(self) -> Kernel:
        k = self.k
        k.lines.append(
            f"%vid = arith.index_cast {k.value('hivm.hir.get_sub_block_idx -> i64')} : i64 to index"
        )
        acc = k.buffer("ub", 0, "f32", self.HALF, SIDE)
        for value, buffer in ((0.0, acc), (-1e30, self.column(self.PEAK)), (0.0, self.column(self.TOTAL))):
            self.vector("vbrc", [k.constant(value)], buffer)
        with k.free_buffers("V", "MTE2", 2), k.free_buffers("MTE3", "V", 2), k.loop("t", self.tiles + _AHEAD):
            with k.when_positive(f"{self.tiles} - t"), k.loop("s", self.parts):
                self.weigh()
            with k.when_positive(f"t - {_AHEAD - 1}"):
                self.add_up(f"(t - {_AHEAD})", acc)
        self.vector("vdiv", [acc, self.column(self.TOTAL)], acc, "broadcast = [1]")
        k.hand_over("V", "MTE3")
        k.op("store", [acc], k.slice(self.out, [f"block * {SIDE} + vid * {self.HALF}", 0], [self.HALF, SIDE]))
        return k

    def vector(self, op: str, sources: list[Ref], result: Ref, suffix: str = "") -> None:
        self.k.op(op, sources, result, suffix)
        self.k.lines.append("hivm.hir.pipe_barrier[<PIPE_V>]")

    def column(self, number: Index, first: Index = 0, rows: int = HALF) -> Ref:
        return self.k.buffer(
            "ub", f"{self.COLUMNS} + (({number}) * {self.HALF} + {first}) * 4", "f32", rows, 1
        )

    def turn(self, step: Index) -> str:
        return f"(t * {self.parts + 1} + {step}) mod 2"

    def weigh(self) -> None:
        k, turn, rows, width = self.k, self.turn("s"), self.HALF // self.parts, self.parts * SIDE
        x = k.buffer("ub", f"(1 + {turn}) * {self.WIDE}", "f32", rows, width)
        narrow = k.buffer("ub", f"(6 + {turn}) * {self.WIDE // 2}", "f16", rows, width)
        numbers = self.PEAK, self.TOTAL, self.FRESH, f"{self.RESCALE} + t mod {_RING}"
        peak, total, fresh, rescale = (self.column(number, f"s * {rows}", rows) for number in numbers)
        first, scale = f"vid * {self.HALF} + s * {rows}", k.constant(SIDE**-0.5)
        k.flag("wait", "V", "MTE2", turn)
        with k.when_zero("s"):
            k.cross_flag("wait", "FIX", "MTE2", _SCORES)
        for part in range(self.parts):
            k.op(
                "load",
                [self.part(self.scores, "t", part, first, rows)],
                k.slice(x, [0, part * SIDE], [rows, SIDE]),
            )
        k.hand_over("MTE2", "V")
        k.flag("wait", "MTE3", "V", turn)
        self.vector("vreduce <max>", [x], fresh, "reduce_dims = [1]")
        self.vector("vmax", [fresh, peak], fresh)
        self.vector("vsub", [peak, fresh], rescale)
        self.vector("vmul", [fresh, k.constant(1.0)], peak)
        self.vector("vsub", [x, fresh], x, "broadcast = [1]")
        for buffer in (rescale, x):
            self.vector("vmul", [buffer, scale], buffer)
            self.vector("vexp", [buffer], buffer)
        self.vector("vcast", [x], narrow)
        self.vector("vmul", [total, rescale], total)
        self.vector("vreduce <sum>", [x], fresh, "reduce_dims = [1]")
        self.vector("vadd", [total, fresh], total)
        k.flag("set", "V", "MTE2", turn)
        k.hand_over("V", "MTE3")
        for part in range(self.parts):
            k.op(
                "store",
                [k.slice(narrow, [0, part * SIDE], [rows, SIDE])],
                self.part(self.weights, "t", part, first, rows),
            )
        with k.when_zero(f"s - {self.parts - 1}"):
            k.cross_flag("set", "MTE3", "MTE2", _WEIGHTS)
        k.flag("set", "MTE3", "V", turn)

    def add_up(self, tile: str, acc: Ref) -> None:
        k, turn = self.k, self.turn(self.parts)
        product = k.buffer("ub", f"(1 + {turn}) * {self.WIDE}", "f32", self.HALF, SIDE)
        k.flag("wait", "V", "MTE2", turn)
        k.cross_flag("wait", "FIX", "MTE2", _PRODUCT)
        k.op("load", [self.part(self.products, tile, 0, f"vid * {self.HALF}", self.HALF)], product)
        k.hand_over("MTE2", "V")
        self.vector(
            "vmul", [acc, self.column(f"{self.RESCALE} + {tile} mod {_RING}")], acc, "broadcast = [1]"
        )
        self.vector("vadd", [acc, product], acc)
        k.flag("set", "V", "MTE2", turn)
