"""When a tensor counts as eager PyTorch's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

# Relative to the element, and to the largest finite element of its tensor, or 1 if that is more.
TOLERANCES = {torch.float16: (4e-3, 2e-3), torch.bfloat16: (3e-2, 1.6e-2)}
FINE_TOLERANCE = (1e-4, 1e-5)

# Which of two equal zeros these give depends, in eager mode, on the place in the vector register.
_TIES = """maximum minimum max min amax amin aminmax clamp clamp_min clamp_max softshrink
    max_pool2d_with_indices"""
# These add up products, in an order and from a start that depend on the library and on the sizes.
_SUMS = """addmm baddbmm addmv mm bmm mv dot convolution native_layer_norm native_group_norm native_batch_norm
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d lerp
    _softmax_backward_data"""
# These keep a running mean, which an infinity turns into NaN unless it comes last.
_RUNNING = "var_mean std_mean native_group_norm native_batch_norm native_layer_norm"


@dataclass(frozen=True)
class Leeway:
    """What eager PyTorch itself leaves open."""

    either_zero: bool
    infinity_for_nan: bool

    @staticmethod
    def of(ops: set[str]) -> Leeway:
        return Leeway(not ops.isdisjoint(f"{_TIES} {_SUMS}".split()), not ops.isdisjoint(_RUNNING.split()))


def compared(got: Any, want: Any, exact: Any, leeway: Leeway) -> str:
    """An element may also agree with `exact`, from float64, since eager mode rounds between its steps."""
    if not torch.is_tensor(want):
        return "" if got == want else f"{got}, not {want}"
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    got, want = got.to_dense(), want.to_dense()
    agrees = _agrees(got, want, leeway)
    if exact.shape == want.shape:
        agrees |= _agrees(got, exact.to_dense().to(want.dtype), leeway)
    if agrees.all():
        return ""
    at = tuple((~agrees).nonzero()[0].tolist())
    return f"{got[at].item()}, not {want[at].item()}, at {list(at)} ({int((~agrees).sum())} of {got.numel()})"


def _agrees(got: torch.Tensor, want: torch.Tensor, leeway: Leeway) -> torch.Tensor:
    if want.is_complex():
        return _agrees(*(torch.view_as_real(x.resolve_conj()) for x in (got, want)), leeway).all(-1)
    if not want.is_floating_point() or not want.numel():
        return got == want
    relative, absolute = TOLERANCES.get(want.dtype, FINE_TOLERANCE)
    got, want = got.double(), want.double()
    scale = max(want.nan_to_num(0, 0, 0).abs().max().item(), 1)
    agrees = torch.isclose(got, want, relative, absolute * scale, equal_nan=True)
    if not leeway.either_zero:
        agrees &= (got != 0) | (want != 0) | (got.signbit() == want.signbit())
    return agrees | (got.isinf() & want.isnan()) if leeway.infinity_for_nan else agrees
