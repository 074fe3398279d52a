"""Compare Liger-Kernel's RMSNorm, SwiGLU, RoPE and cross entropy with PyTorch, forward and backward.

    pip install --no-deps liger-kernel
    tilelang-ascend run -m tools.triton_liger

The references are computed in float64. Each row gives the largest error, as a share of the largest value.
"""

import sys
import warnings

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

LIMITS = {torch.float32: 1e-5, torch.bfloat16: 2e-2}


def rms_norm():
    def reference(x, weight):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight

    inputs = [torch.randn(2, 37, 2048), torch.randn(2048)]
    return (lambda x, weight: liger.liger_rms_norm(x, weight, 1e-6)), reference, inputs


def swiglu():
    return liger.liger_swiglu, lambda a, b: F.silu(a) * b, [torch.randn(2, 37, 3000) for _ in range(2)]


def rope():
    angles = torch.outer(torch.arange(37), 10000 ** -torch.linspace(0, 1, 64)).repeat(1, 2)[None]

    def ours(q, k):
        return liger.liger_rope(q, k, angles.cos().to(q), angles.sin().to(q))

    def reference(*both):
        return [x * angles.cos() + torch.cat([-x[..., 64:], x[..., :64]], -1) * angles.sin() for x in both]

    return ours, reference, [torch.randn(2, 12, 37, 128), torch.randn(2, 4, 37, 128)]


def cross_entropy():
    targets = torch.randint(32000, (24,)).index_fill(0, torch.tensor([3, 17]), -100)
    return (
        lambda logits: liger.liger_cross_entropy(logits, targets.npu(), label_smoothing=0.1),
        lambda logits: F.cross_entropy(logits, targets, label_smoothing=0.1),
        [torch.randn(24, 32000)],
    )


def outputs_and_gradients(function, inputs):
    leaves = [each.requires_grad_() for each in inputs]
    outputs = function(*(leaf.clone() for leaf in leaves))  # Liger works in place.
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    values = [each.detach().cpu().double().clone() for each in outputs]
    weights = [
        torch.arange(each.numel()).cos().reshape(each.shape).bfloat16().to(each) / 2 for each in outputs
    ]
    torch.autograd.backward(outputs, weights)
    return values, [leaf.grad.cpu().double() for leaf in leaves]


def main():
    torch.manual_seed(0)
    rows, is_right = [], True
    for case in (rms_norm, swiglu, rope, cross_entropy):
        for dtype, limit in LIMITS.items():
            ours, reference, inputs = case()
            with warnings.catch_warnings(record=True) as notes:
                found = outputs_and_gradients(ours, [each.to(dtype).npu() for each in inputs])
            wanted = outputs_and_gradients(reference, [each.to(dtype).double() for each in inputs])
            errors = [
                max(float((a - b).abs().max() / b.abs().max()) for a, b in zip(*pair, strict=True))
                for pair in zip(found, wanted, strict=True)
            ]
            is_right &= all(error <= limit for error in errors)
            rows.append(f"| {case.__name__} | {dtype} | {errors[0]:.1e} | {errors[1]:.1e} | {len(notes)} |")
            print(*(note.message for note in notes), sep="\n", end="", file=sys.stderr)
    print("| Op | Type | Forward | Backward | Warnings |", "|---" * 5 + "|", *rows, sep="\n")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
