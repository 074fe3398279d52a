"""The stand-ins for Huawei's operators, and graphs. test_compat.py runs these under `run`."""

import pytest
import tilelang
import tilelang.language as T
import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).npu()


@pytest.mark.parametrize(
    ("forward", "backward"), [("npu_gelu", "npu_gelu_backward"), ("npu_swiglu", "npu_swiglu_backward")]
)
def test_backward_operator_is_the_gradient(forward, backward):
    x = randn(3, 8).requires_grad_()
    y = getattr(torch_npu, forward)(x)
    grad = randn(*y.shape) + 1
    y.backward(grad)
    assert_close(getattr(torch.ops.npu, backward)(grad, x.detach()), x.grad)


def test_row_operators():
    x, gamma, angle = randn(3, 8), randn(8), randn(3, 4)
    assert_close(torch_npu.npu_add_rms_norm(x, x, gamma)[0], F.rms_norm(2 * x, [8], gamma, 1e-6))
    turned = torch.view_as_real(torch.view_as_complex(x.reshape(3, 4, 2)) * torch.polar(angle**0, angle))
    cos, sin = (f(angle).repeat_interleave(2, -1) for f in (torch.cos, torch.sin))
    assert_close(torch_npu.npu_rotary_mul(x, cos, sin, "interleave"), turned.flatten(1))
    codes, scale = torch_npu.npu_dynamic_quant(x)
    assert codes.is_npu and ((codes * scale[:, None] - x).abs() <= scale[:, None] / 2).all()
    loss, log_prob, *_ = torch_npu.npu_cross_entropy_loss(x, torch.arange(3).npu(), reduction="none")
    assert_close(loss, -log_prob.diagonal())


def test_tokens_are_grouped_by_expert_and_come_back():
    tokens, experts = randn(3, 4), torch.tensor([[2, 0], [1, 2], [0, 1]]).npu()
    rows, places = torch_npu.npu_moe_token_permute(tokens, experts)
    assert_close(rows, tokens[[0, 2, 1, 2, 0, 1]])
    assert_close(torch_npu.npu_moe_token_unpermute(rows, places, torch.full((3, 2), 0.5)), tokens)


@pytest.mark.parametrize("sparse_mode", [0, 2])
def test_attention_agrees_with_torchs(sparse_mode):
    q, k, v, mask = (
        randn(2, 4, 5, 8),
        randn(2, 2, 5, 8),
        randn(2, 2, 5, 8) + 1,
        torch.ones(5, 5).triu(1).bool(),
    )
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3, enable_gqa=True)
    merged = [x.transpose(1, 2).flatten(2) for x in (q, k, v, expected)]
    options = {"atten_mask": mask, "scale": 0.3, "sparse_mode": sparse_mode}
    assert_close(torch_npu.npu_fusion_attention(q, k, v, 4, "BNSD", **options)[0], expected)
    assert_close(torch_npu.npu_fusion_attention(*merged[:3], 4, "BSH", **options)[0], merged[3])
    with pytest.raises(NotImplementedError, match="keep_prob"):
        torch_npu.npu_fusion_attention(q, k, v, 4, "BNSD", keep_prob=0.9)


def test_attention_has_torchs_gradients():
    inputs = [randn(2, 2, 5, 8).requires_grad_() for _ in range(3)]
    results = (
        torch_npu.npu_fusion_attention(*inputs, 2, "BNSD", scale=0.3)[0],
        F.scaled_dot_product_attention(*inputs, scale=0.3),
    )
    assert_close(*(torch.autograd.grad(result.square().sum(), inputs) for result in results))


def test_sparse_attention_reads_the_listed_keys_through_the_page_table():
    q, cache = randn(1, 3, 8), randn(2, 4, 1, 8)
    lengths = {"actual_seq_lengths_query": [1], "actual_seq_lengths_kv": [7]}
    options = {
        "block_table": torch.tensor([[1, 0]]),
        "layout_query": "TND",
        "layout_kv": "PA_BSND",
        **lengths,
    }
    out, *_ = torch_npu.npu_sparse_flash_attention(
        q, cache, cache, torch.tensor([[[5, 0, -1]]]), 0.5, **options
    )
    keys = cache[[0, 1], [1, 0], 0]
    assert_close(out[0], F.scaled_dot_product_attention(q[0], keys, keys, scale=0.5))


def test_graph_runs_at_each_replay_and_not_when_it_is_captured():
    @T.prim_func
    def double(A: T.Tensor((8,)), B: T.Tensor((8,))):
        with T.Kernel(1, is_npu=True):
            a = T.alloc_ub((8,), "float32")
            T.copy(A, a)
            T.vadd(a, a, a)
            T.copy(a, B)

    torch_npu.npu.utils.set_device(0)
    kernel, x, graph = tilelang.compile(double, [1]), torch.zeros(8).npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        x += 1
        y = kernel(x * 3)
    assert x.sum() == 0
    graph.replay()
    graph.replay()
    assert (x.tolist(), y.tolist()) == ([2] * 8, [12] * 8)
