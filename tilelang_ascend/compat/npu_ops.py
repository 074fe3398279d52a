"""Huawei's own operators, which programs use as references, in plain torch.

Each is the textbook formula, computed in float32 and rounded once. An option that would change the
result and is not modelled is refused. Outputs that only a backward operator reads are None.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

Tensor = Any
_NO_LIMIT = 2**31 - 1


def _refuse(operator: str, **unmodelled: Any) -> None:
    for what, is_used in unmodelled.items():
        if is_used:
            raise NotImplementedError(f"the stand-in for torch_npu.{operator} does not model this {what}")


def npu_gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return F.gelu(x.float(), approximate=approximate).to(x.dtype)


def npu_gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    return torch.ops.aten.gelu_backward(grad.float(), x.float(), approximate=approximate).to(x.dtype)


def npu_silu(x: Tensor) -> Tensor:
    return F.silu(x.float()).to(x.dtype)


def npu_swiglu(x: Tensor, dim: int = -1) -> Tensor:
    gate, value = x.float().chunk(2, dim)
    return (F.silu(gate) * value).to(x.dtype)


def npu_swiglu_backward(grad: Tensor, x: Tensor, dim: int = -1) -> Tensor:
    gate, value = x.float().chunk(2, dim)
    # Some programs pass a gradient as wide as `x`. The operator reads its first elements, as dense rows.
    upstream = grad.float().flatten()[: gate.numel()].reshape(gate.shape)
    of_gate = torch.ops.aten.silu_backward(upstream * value, gate)
    return torch.cat([of_gate, upstream * F.silu(gate)], dim).to(x.dtype)


def npu_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The result, and the reciprocal of the root mean square."""
    scale = (x.float().square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (x.float() * scale * gamma.float()).to(x.dtype), scale


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    total = x1.float() + x2.float()
    result, scale = npu_rms_norm(total, gamma, epsilon)
    return result.to(x1.dtype), scale, total.to(x1.dtype)


def npu_rotary_mul(x: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    """`r1` is the cosine, and `r2` the sine."""
    _refuse("npu_rotary_mul", rotary_mode=rotary_mode not in ("half", "interleave"))
    wide = x.float()
    if rotary_mode == "half":
        first, second = wide.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    else:
        turned = torch.stack([-wide[..., 1::2], wide[..., ::2]], -1).flatten(-2)
    return (wide * r1.float() + turned * r2.float()).to(x.dtype)


def npu_dynamic_quant(x: Tensor, *, smooth_scales: Tensor = None) -> tuple[Tensor, Tensor]:
    """Each row as int8, and its scale."""
    wide = x.float() if smooth_scales is None else x.float() * smooth_scales.float()
    scale = wide.abs().amax(-1, keepdim=True) / 127
    return (wide / scale).nan_to_num().round().to(torch.int8), scale.squeeze(-1)


def npu_cross_entropy_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> tuple[Tensor, ...]:
    """The loss and the log-probabilities."""
    options = {"reduction": reduction, "ignore_index": ignore_index, "label_smoothing": label_smoothing}
    loss = F.cross_entropy(x.float(), target.long(), weight, **options)
    return loss.reshape(-1).to(x.dtype), x.float().log_softmax(-1).to(x.dtype), None, None


def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """A row for each choice of an expert, in the experts' order, and the row that each choice went to."""
    _refuse("npu_moe_token_permute", padded_mode=padded_mode)
    order = indices.flatten().argsort(stable=True)
    choices = indices.numel() // len(tokens)
    rows = tokens.float()[order[: num_out_tokens or None] // choices]
    return rows.to(tokens.dtype), order.argsort().to(torch.int32)


def npu_moe_token_unpermute(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor = None, padded_mode: bool = False
) -> Tensor:
    """The rows in their first order. With `probs`, each token's rows are weighted and summed."""
    _refuse("npu_moe_token_unpermute", padded_mode=padded_mode)
    rows = permuted_tokens.float()[sorted_indices.long()]
    if probs is not None:
        rows = (rows.reshape(*probs.shape, -1) * probs.float()[..., None]).sum(1)
    return rows.to(permuted_tokens.dtype)


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor = None,
    padding_mask: Tensor = None,
    atten_mask: Tensor = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _NO_LIMIT,
    next_tockens: int = _NO_LIMIT,
    inner_precise: int = 0,
    sparse_mode: int = 0,
) -> tuple[Any, ...]:
    """The output, and each row's maximum and sum eight times over. `atten_mask` is true where it hides."""
    _refuse(
        "npu_fusion_attention",
        input_layout=input_layout not in ("BNSD", "BSND", "BSH", "SBH"),
        padding_mask=padding_mask is not None,
        keep_prob=keep_prob != 1,
        sparse_mode=sparse_mode not in range(5),
    )
    is_merged, layout = "H" in input_layout, input_layout.replace("H", "ND")
    parts = [
        x.unflatten(-1, (-1, query.shape[-1] // head_num)) if is_merged else x for x in (query, key, value)
    ]
    q, k, v = (torch.einsum(f"{layout}->BNSD", x.float()) for x in parts)
    hidden = None
    if atten_mask is not None:
        hidden = _hidden(atten_mask, q.shape[2], k.shape[2], sparse_mode, pre_tockens, next_tockens)
    shape = (*q.shape[:3], k.shape[2])
    out, top, total = (q.new_zeros(*q.shape[:3], width) for width in (v.shape[-1], 8, 8))

    def attend(head: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        shared = head[0], head[1] * k.shape[1] // head_num
        scores = (q[head] @ k[shared].T + (0 if pse is None else pse.expand(shape)[head])) * scale
        scores = scores if hidden is None else scores.masked_fill(hidden.expand(shape)[head], -math.inf)
        largest = scores.detach().amax(-1, keepdim=True)
        return (
            scores.softmax(-1) @ v[shared],
            largest,
            (scores.detach() - largest).exp().sum(-1, keepdim=True),
        )

    # One head at a time, and a backward pass computes its scores again, to save memory.
    if torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v)):
        attend = functools.partial(checkpoint, attend, use_reentrant=False, preserve_rng_state=False)
    for head in itertools.product(range(len(q)), range(head_num)):
        out[head], top[head], total[head] = attend(head)
    result = torch.einsum(f"BNSD->{layout}", out).to(query.dtype).contiguous()
    return result.flatten(-2) if is_merged else result, top, total, None, 0, 0, 0


def _hidden(mask: Tensor, queries: int, keys: int, sparse_mode: int, before: int, after: int) -> Tensor:
    """Modes 2 to 4 take a mask of a fixed size, which stands for a triangle or a band."""
    ahead = torch.arange(keys, device=mask.device) - torch.arange(queries, device=mask.device)[:, None]
    ahead = ahead - (keys - queries if sparse_mode in (3, 4) else 0)
    if sparse_mode in (2, 3):
        return ahead > 0
    outside = (ahead > after) | (ahead < -before)
    return outside if sparse_mode == 4 else mask.bool() | (outside & (sparse_mode == 0))


def npu_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    scale_value: float,
    *,
    block_table: Tensor,
    actual_seq_lengths_query: Sequence[int],
    actual_seq_lengths_kv: Sequence[int],
    query_rope: Tensor = None,
    key_rope: Tensor = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    attention_mode: int = 0,
) -> tuple[Tensor, ...]:
    """Each query attends to the keys that it lists, in a paged cache of one head."""
    _refuse(
        "npu_sparse_flash_attention",
        layout=(layout_query, layout_kv) != ("TND", "PA_BSND") or key.shape[2] != 1,
        sparse_block_size=sparse_block_size != 1,
        sparse_mode=sparse_mode not in (0, 3),
    )
    if query_rope is not None:
        query, key = torch.cat([query, query_rope], -1), torch.cat([key, key_rope], -1)
    page, rows = key.shape[1], list[Tensor]()
    for batch, end in enumerate(map(int, actual_seq_lengths_query)):  # which are running totals
        for token in range(len(rows), end):
            visible = int(actual_seq_lengths_kv[batch]) - (end - 1 - token if sparse_mode == 3 else 0)
            picks = sparse_indices[token, 0].long()
            picks = picks[(picks >= 0) & (picks < visible)]
            k, v = (
                x[block_table[batch, picks // page].long(), picks % page, 0].float() for x in (key, value)
            )
            rows.append((query[token].float() @ k.T * scale_value).softmax(-1) @ v)
    return torch.stack(rows).to(value.dtype), None, None


OPERATORS = {name: function for name, function in globals().items() if name.startswith("npu_")}
