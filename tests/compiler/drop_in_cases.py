"""Tests as a user of a real device writes them. test_compat.py runs them under `run --chip 910b4`."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import tilelang
import tilelang.language as T
import torch
import torch_npu
from tilelang import carver
from tilelang.profiler import do_bench
from tilelang.utils.npu_arch import AscendArch
from tilelang.utils.npu_utils import NPUUtils

import ascend_sim
import tilelang_ascend as tla


def scale(n, factor):
    @T.prim_func
    def scaled(A: T.Tensor((n,), "float16"), B: T.Tensor((n,), "float16")):
        with T.Kernel(T.ceildiv(n, 256), is_npu=True) as (cid, _):
            a = T.alloc_shared((256,), "float16")
            T.copy(A[cid * 256], a)
            T.npuir_mul(a, factor, a)
            T.copy(a, B[cid * 256])

    return scaled


jitted = tilelang.jit(out_idx=[-1], target="npuir", verbose=False)(scale)


def default_device_tensor():
    with torch.device("npu"):
        return torch.ones(2)


def loaded_tensor():
    file = io.BytesIO()
    torch.save({"x": torch.ones(2)}, file)
    file.seek(0)
    return torch.load(file, map_location=torch.device("npu"))["x"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2).npu(),
        lambda: torch.ones(2).to("npu:0", torch.float16),
        lambda: torch.zeros_like(torch.ones(2), device=torch.npu.current_device()),
        lambda: torch.randn(2, device="npu", generator=torch.Generator("npu")),
        lambda: torch.cat([torch.ones(2, 2).npu().T * 2]).max(0).values,
        lambda: torch.nn.Linear(2, 2).npu().weight,
        lambda: ThreadPoolExecutor().submit(lambda: torch.ones(2, device="npu")).result(),
        lambda: jitted(512, 2.0)(torch.ones(512).half().npu()),
        default_device_tensor,
        loaded_tensor,
    ],
)
def test_tensor_reports_npu_until_it_moves_back(make):
    tensor = make()
    assert tensor.device.type == "npu" and tensor.is_npu
    assert tensor.cpu().device.type == "cpu" and tensor.device.type == "npu"


def test_moves_copy_and_host_tensors_stay_on_the_host():
    host = torch.zeros(4)
    device = host.npu()
    device += 1
    device.cpu().fill_(5)
    assert (host.sum(), device.sum()) == (0, 4)
    assert device.npu() is device
    assert host.copy_(device).device.type == "cpu"


def test_16_bit_products_sum_in_32_bits():
    a = torch.full((1, 4096), 1.0, dtype=torch.bfloat16).npu()
    assert (a @ a.T).dtype == torch.bfloat16 and (a @ a.T).item() == 4096


def test_kernel_serves_in_a_custom_backward():
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return jitted(512, 3.0)(x)

        @staticmethod
        def backward(ctx, gradient):
            assert gradient.device.type == "npu"
            return jitted(512, 3.0)(gradient) + torch.zeros(512, dtype=torch.float16, device="npu")

    x = torch.ones(512, dtype=torch.float16, device="npu", requires_grad=True)
    Triple.apply(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 3.0))


def test_none_stands_only_for_a_tensor_that_is_never_touched():
    @T.prim_func
    def first(A: T.Tensor((4,)), Spare: T.Tensor((4,)), B: T.Tensor((1,))):
        with T.Kernel(1, is_npu=True):
            B[0] = A[0]

    kernel = tilelang.compile(first, out_idx=[2])
    assert kernel(torch.ones(4).npu(), None).item() == 1
    with pytest.raises(tla.ArgumentError, match="A: float32"):
        kernel(None, None)


def test_chip_option_reaches_this_worker():
    assert NPUUtils.get().get_aicore_num() == 20
    assert torch_npu.npu.get_device_name(0) == "Ascend910B4"
    assert "Ascend910B4" in tilelang.lower(scale(512, 2.0))
    assert "Ascend910B4" in tla.lower(scale(512, 2.0))


def test_every_timer_gives_the_predicted_time():
    kernel, x = jitted(512, 2.0), torch.ones(512).half().npu()
    predicted = pytest.approx(kernel.profile(x).time_us / 1000)
    assert do_bench(lambda: kernel(x), warmup=5, rep=10) == predicted
    assert kernel.get_profiler(tilelang.TensorSupplyType.Normal).do_bench() == predicted
    assert kernel.benchmark() == predicted
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    start.record()
    kernel(x)
    end.record()
    assert start.elapsed_time(end) == predicted


def test_torch_ops_get_no_made_up_time():
    with pytest.warns(tla.KernelWarning, match="launches no kernel"):
        assert torch.tensor(do_bench(lambda: torch.ones(2).npu() + 1)).isnan()


def test_profiler_compares_with_a_reference():
    profiler = jitted(512, 2.0).get_profiler()
    profiler.assert_allclose(lambda x: x * 2)
    with pytest.raises(AssertionError, match="of 512 elements differ"):
        profiler.assert_allclose(lambda x: x * 3)


def test_carver_suggests_tiles_that_divide_the_shape_and_fit():
    arch = AscendArch()
    hints = carver.MatmulTemplate(M=1024, N=768, K=512).with_arch(arch).recommend_hints(topk=8)
    assert len(hints) == 8
    for m, n, k in (hint.block + hint.rstep for hint in hints):
        assert 1024 % m == 768 % n == 512 % k == 0 and m * n * 4 <= arch.l0c_cap
    hints = carver.GeneralReductionTemplate("SR", [64, 100000], "float32").recommend_hints()
    assert hints and all(hint.block[0] * hint.rstep[0] * 4 <= arch.ub_cap for hint in hints)


def test_cache_can_be_moved_and_cleared(tmp_path):
    tilelang.cache.set_cache_dir(str(tmp_path))
    tilelang.enable_cache()
    tilelang.compile(scale(256, 4.0))
    assert list(tmp_path.rglob("*.json"))
    tilelang.cache.clear_cache()
    assert not list(tmp_path.rglob("*.json"))


def test_unknown_pass_config_warns():
    with pytest.warns(tla.KernelWarning, match="tl.enable_fast_math"):
        tilelang.compile(scale(256, 2.0), pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})


def test_other_targets_are_refused():
    with pytest.raises(tla.CompileError, match="cannot be simulated"):
        tilelang.compile(scale(256, 2.0), target="cuda")


def tripled(x: torch.Tensor) -> torch.Tensor:
    assert x.device.type == "npu"
    return jitted(256, 3.0)(x + torch.zeros(256, dtype=x.dtype, device="npu"))


@pytest.mark.parametrize("device_types", [None, "npu"])
def test_custom_op_sees_npu_tensors(device_types):
    op = torch.library.custom_op(
        f"shop::triple_{device_types}", tripled, mutates_args=(), device_types=device_types
    )
    op.register_fake(torch.empty_like)
    x = torch.arange(256).half().npu()
    assert op(x).is_npu and torch.equal(op(x), 3 * x)
    assert torch.equal(torch.compile(lambda x: op(x) - x, backend="eager", fullgraph=True)(x), 2 * x)


def test_library_dispatches_by_device():
    library = torch.library.Library("stall", "DEF")
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", tripled, "PrivateUse1")
    library.impl("scale", lambda x: -x, "CPU")
    x = torch.arange(256).half()
    assert torch.equal(torch.ops.stall.scale(x.npu()).cpu(), 3 * x)
    assert torch.equal(torch.ops.stall.scale(x), -x)


def test_helpers_of_a_gpu_port():
    from tvm import tir

    @T.macro
    def negate(tile: T.FragmentBuffer([256], "float16")):
        T.vmul(tile, tir.const(-1, "float16"), tile)

    @T.prim_func
    def negated(A: T.Tensor((256,), "float16"), B: T.Tensor((256,), "float16")):
        with T.Kernel(1, is_npu=True):
            a = T.alloc_fragment((256,), "float16")
            T.copy(A, a)
            negate(a)
            T.copy(a, B)

    x = torch.ones(256, dtype=torch.float16, pin_memory=True).pin_memory().npu()
    assert x.get_device() == 0 and torch.equal(tilelang.compile(negated, out_idx=1)(x), -x)


def partial_fill(dtype, count, call="T.copy"):
    write = {"T.copy": T.copy, "T.atomic_add": lambda tile, out: T.atomic_add(out, tile)}[call]

    @T.prim_func
    def ones(Y: T.Tensor((64,), dtype)):
        with T.Kernel(1, is_npu=True):
            y = T.alloc_ub((64,), dtype)
            T.fill(y, 1)
            write(y[0:count], Y[0:count])

    return tilelang.compile(ones)


@pytest.mark.filterwarnings("error:uninitialized")
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "int32"])
def test_a_kernel_that_reads_empty_memory_faults(dtype):
    add, kind = partial_fill(dtype, 64, "T.atomic_add"), getattr(torch, dtype)
    half = torch.empty(64, dtype=kind, device="npu")
    half[:32] = 0
    for blank in (half, torch.empty(64, dtype=kind).npu(), torch.empty(64).double().npu().to(kind)):
        with pytest.raises(ascend_sim.KernelFault, match="uninitialized"):
            add(blank)
    zeroed, filled = torch.empty_like(half).zero_(), torch.empty_like(half)
    partial_fill(dtype, 64)(filled)
    add(zeroed)
    add(filled)
    assert (zeroed.sum(), filled.sum()) == (64, 128)


def test_torch_warns_only_of_the_empty_elements_that_it_reads(recwarn):
    y = torch.empty(64, dtype=torch.int32, device="npu")
    partial_fill("int32", 61)(y)
    assert y.cpu()[:61].sum() == 61 and not any("torch.empty" in str(w.message) for w in recwarn)
    with pytest.warns(tla.KernelWarning, match=r"sum reads .* 3 of 64 elements, the first at \[61\]"):
        y.cpu().sum()


def test_an_empty_tensor_can_still_be_resized():
    assert torch.empty(2, device="npu").resize_(100).fill_(1).sum() == 100


def test_transfer_to_npu_takes_over_cuda():  # last, because it lasts
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    assert torch.cuda.is_available()
    assert torch.ones(2, device="cuda:0").is_npu and torch.ones(2).cuda().is_npu
