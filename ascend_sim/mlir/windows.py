"""The loops of `linalg`'s contractions, convolutions and poolings."""

from __future__ import annotations

from ascend_sim.mlir.affine import AffineExpr, AffineMap, Binary, Dim
from ascend_sim.mlir.attributes import DenseAttr
from ascend_sim.mlir.ir import Op

#: The input, the window and the output, with a letter for each loop, and what combines the terms if they
#: are no products. An axis in capitals is that of the output, plus the window's offset.
#: A contraction has no such axis: its window does not slide.
WINDOWS: dict[str, tuple[str, str | None]] = {
    "linalg.matmul": ("mk kn mn", None),
    "linalg.matmul_transpose_a": ("km kn mn", None),
    "linalg.matmul_transpose_b": ("mk nk mn", None),
    "linalg.batch_matmul": ("bmk bkn bmn", None),
    "linalg.batch_matmul_transpose_a": ("bkm bkn bmn", None),
    "linalg.batch_matmul_transpose_b": ("bmk bnk bmn", None),
    "linalg.batch_reduce_matmul": ("bmk bkn mn", None),
    "linalg.matvec": ("mk k m", None),
    "linalg.vecmat": ("k kn n", None),
    "linalg.batch_matvec": ("bmk bk bm", None),
    "linalg.batch_vecmat": ("bk bkn bn", None),
    "linalg.dot": ("k k ", None),
    "linalg.conv_1d": ("W s w", None),
    "linalg.conv_1d_ncw_fcw": ("ncW fcs nfw", None),
    "linalg.conv_1d_nwc_wcf": ("nWc scf nwf", None),
    "linalg.conv_2d": ("HW rs hw", None),
    "linalg.conv_2d_nchw_fchw": ("ncHW fcrs nfhw", None),
    "linalg.conv_2d_nhwc_fhwc": ("nHWc frsc nhwf", None),
    "linalg.conv_2d_nhwc_hwcf": ("nHWc rscf nhwf", None),
    "linalg.depthwise_conv_2d_nchw_chw": ("ncHW crs nchw", None),
    "linalg.depthwise_conv_2d_nhwc_hwc": ("nHWc rsc nhwc", None),
    "linalg.pooling_nchw_max": ("ncHW rs nchw", "max"),
    "linalg.pooling_nchw_sum": ("ncHW rs nchw", "add"),
    "linalg.pooling_nhwc_max": ("nHWc rs nhwc", "max"),
    "linalg.pooling_nhwc_min": ("nHWc rs nhwc", "min"),
    "linalg.pooling_nhwc_sum": ("nHWc rs nhwc", "add"),
}
_OFFSETS = {"H": "r", "W": "s"}


def window_maps(op: Op) -> list[AffineMap]:
    """The output's loops come first, and the others are reduced."""
    source, window, output = WINDOWS[op.name][0].split(" ")
    loops = list(dict.fromkeys(output + window))
    sliding = [letter for letter in source if letter in _OFFSETS]
    if not sliding and "indexing_maps" in op.attrs:
        raise op.unsupported("'indexing_maps' on a named op is not supported; use linalg.generic")

    def index(letter: str) -> AffineExpr:
        if letter not in sliding:
            return Dim(loops.index(letter))
        at = sliding.index(letter)
        stride, dilation = (_steps(op, name, len(sliding))[at] for name in ("strides", "dilations"))
        position, offset = index(letter.lower()), index(_OFFSETS[letter])
        return Binary("+", Binary("*", position, stride), Binary("*", offset, dilation))

    return [AffineMap(len(loops), 0, tuple(map(index, spec))) for spec in (source, window, output)]


def _steps(op: Op, name: str, count: int) -> list[int]:
    given = op.attrs.get(name)
    values = [1] if given is None else list(given.values) if isinstance(given, DenseAttr) else []
    if len(values) not in (1, count) or not all(isinstance(value, int) and value > 0 for value in values):
        raise op.invalid(f"'{name}' must be a dense list of {count} positive integers")
    return [int(value) for value in values] * (count // len(values))
