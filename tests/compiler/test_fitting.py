"""What a kernel gives up to fit on the chip, and the record that it keeps of that."""

import collections
import pickle

import pytest

import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend import fitting, pipeline

pytestmark = pytest.mark.filterwarnings("ignore:(UB is too full|.* stages do not fit|this print is left out)")
f16, f32 = "float16", "float32"
UB, L1 = 192 * 1024, 512 * 1024


def cast(rows):
    @T.prim_func
    def kernel(X: T.Tensor((rows, 4096), f32), Y: T.Tensor((rows, 4096), f16)):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub((rows, 4096), f32), T.alloc_ub((rows, 4096), f16)
            T.copy(X, x)
            T.vcast(x, y)
            T.copy(y, Y)

    return kernel


def transposed():
    @T.prim_func
    def kernel(X: T.Tensor((150, 147), f32), Y: T.Tensor((147, 150), f32)):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub((150, 147), f32), T.alloc_ub((147, 150), f32)
            T.copy(X, x)
            T.transpose(x, y, [1, 0])
            T.copy(y, Y)

    return kernel


def wide_rows():
    @T.prim_func
    def kernel(X: T.Tensor((4, 30000), f32), Y: T.Tensor((4, 30000), f32)):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((30000,), f32)
            for row in T.Pipelined(4, num_stages=2):
                T.copy(X[row, :], x)
                T.copy(x, Y[row, :])

    return kernel


def late_print():
    @T.prim_func
    def kernel(X: T.Tensor((2, 40000), f32), Y: T.Tensor((2, 40000), f32)):
        with T.Kernel(1, is_npu=True):
            first, second = T.alloc_ub((40000,), f32), T.alloc_ub((40000,), f32)
            for row, tile in enumerate((first, second)):
                T.copy(X[row, :], tile)
                T.copy(tile, Y[row, :])
            T.print(first[7] + second[7])

    return kernel


def impossible_print():
    @T.prim_func
    def kernel(A: T.Tensor((32, 32), f16), Y: T.Tensor((32, 32), f32)):
        with T.Kernel(1, is_npu=True):
            a, c = T.alloc_L1((32, 32), f16), T.alloc_L0C((32, 32), f32)
            T.copy(A, a)
            T.gemm(a, a, c, initC=True)
            T.print(T.exp(c[0, 0]))
            T.copy(c, Y)

    return kernel


@pytest.mark.parametrize(
    ("make", "given_up"),
    [
        (lambda: cast(2), []),
        (lambda: cast(10), ["separate casts"]),
        (transposed, ["optimizer", "whole temporaries"]),
        (wide_rows, ["multi-buffering"]),
        (late_print, ["printing from UB"]),
        (impossible_print, ["print"]),
    ],
)
def test_a_kernel_says_what_it_gave_up(make, given_up, monkeypatch, tmp_path):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILELANG_DISABLE_CACHE")
    kernel = tla.compile(make(), out_idx=[-1])
    assert [each.what for each in kernel.given_up] == given_up
    monkeypatch.delattr(fitting, "compile_once")  # the next one must come from the cache
    tla.compile(make(), out_idx=[-1]).save(tmp_path / "k.json")
    assert tla.load(tmp_path / "k.json").given_up == kernel.given_up


def test_a_capacity_error_has_the_memory_and_the_bytes():
    with pytest.raises(tla.CapacityError) as raised:
        tla.lower(cast(13))
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.memory, error.need, error.capacity) == ("UB", 13 * 4096 * 4, UB)
        assert str(error) == str(raised.value)


@pytest.fixture
def runs(monkeypatch):
    """How often each pass runs, by its name."""
    counts = collections.Counter()

    def counted(name, run):
        return lambda func, options: counts.update([name]) or run(func, options)

    for group in ("LEGALIZE", "PLAN"):
        monkeypatch.setattr(pipeline, group, tuple(counted(x.__name__, x) for x in getattr(pipeline, group)))
    return counts


def test_a_retry_runs_only_the_passes_that_it_bears_on(runs):
    tla.lower(cast(10))
    assert {name: count for name, count in runs.items() if count != 1} == {"plan_memory": 2}


def test_the_name_of_a_buffer_does_not_steer_the_retries(runs):
    @T.prim_func
    def kernel(A: T.Tensor((32, 32), f16), Y: T.Tensor((32, 32), f32)):
        with T.Kernel(1, is_npu=True):
            UB_x, c = T.alloc_L1((32, 32), f16), T.alloc_L0C((32, 32), f32)
            T.annotate_address({UB_x: L1})
            T.copy(A, UB_x)
            T.gemm(UB_x, UB_x, c, initC=True)
            T.copy(c, Y)

    with pytest.raises(tla.CapacityError) as raised:
        tla.lower(kernel)
    assert raised.value.message.startswith("UB_x")
    assert (raised.value.memory, raised.value.need, raised.value.capacity) == ("L1", L1 + 32 * 32 * 2, L1)
    assert runs["plan_memory"] <= 2  # with the optimiser and without it: strips would free only UB
