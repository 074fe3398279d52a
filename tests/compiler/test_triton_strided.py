"""A Triton kernel's run as written, on evenly spaced offsets, against NumPy on every lane."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from triton_support import tl, triton

from ascend_sim import KernelFault
from ascend_sim.chips import get_chip
from ascend_sim.ttir.source import SourceKernel
from ascend_sim.ttir.tensors import HostTensor
from tilelang_ascend.triton_driver import backend

PROGRAMS, SIZE = 3, 256


@triton.jit
def spread(x, y, start, jump, down, across, slope, floor, ceiling, period):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    at = start + tl.program_id(0) * jump + rows * down - (columns % period) * across
    mask = (rows * slope >= floor) & (columns * slope < ceiling)
    values = tl.load(tl.trans(x + at), mask=tl.trans(mask), other=-1)
    tl.store(y + at.to(tl.int64), tl.trans(values) * 10 + tl.program_id(0) // 2, mask=mask)


@triton.jit
def window(x, y, top, left, down, across):
    block = tl.make_block_ptr(x, (6, 10), (down, across), (top, left), (4, 8), (1, 0))
    values = tl.load(block, boundary_check=(0, 1), padding_option="zero")
    tl.store(y + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :], values)


def source_of(kernel):
    """Only Triton's front end runs, since Huawei's adapter refuses a transposed block of pointers."""
    ir = triton._C.libtriton.ir
    compiler, context = (
        backend.SimulatorBackend(triton.runtime.driver.active.get_current_target()),
        ir.context(),
    )
    ir.load_dialects(context)
    options, types = compiler.parse_options({}), dict.fromkeys(kernel.arg_names, "i32")
    source = triton.compiler.ASTSource(kernel, types | {"x": "*i32", "y": "*i32"})
    module = source.make_ir(
        options, compiler.get_codegen_implementation(), compiler.get_module_map(), context
    )
    ttir = str(backend.ascend.make_ttir(module, {}, options))
    context.disable_multithreading()
    return SourceKernel(backend.generic_form(ttir), get_chip())


@pytest.fixture(scope="module")
def as_written():
    sources = {kernel: source_of(kernel) for kernel in (spread, window)}

    def run(kernel, programs, x, *numbers):
        y = np.zeros(SIZE, np.int32)
        tensors = [HostTensor(n, a.view("u1"), 0, 4, (SIZE,), (1,)) for n, a in (("x", x), ("y", y))]
        done = sources[kernel].run([*tensors, *numbers], (programs, 1, 1), lambda address: None)
        return done.storages[tensors[1].storage_address].data.view(np.int32)

    return run


def spread_by_numpy(x, start, jump, down, across, slope, floor, ceiling, period):
    """The result, or the kind of the first fault."""
    rows, columns = np.indices((4, 8), np.int32)
    mask = (rows * slope >= floor) & (columns * slope < ceiling)
    y, owners = np.zeros(SIZE, np.int32), np.full(SIZE, -1)
    for program in range(PROGRAMS):
        at = (rows * down - columns % period * across + (start + program * jump))[mask]
        if ((at < 0) | (at >= SIZE)).any():
            return "out-of-bounds"
        new = x[at] * 10 + program // 2
        if ((owners[at] >= 0) & (y[at] != new)).any():
            return "race"
        y[at], owners[at] = new, program
    return y


steps = st.sampled_from([0, 1, -1, 2, -3, 4, 8, -8, 9, 16, 32, 64])
wrapping = st.sampled_from([2**30, -(2**30), 2**31 - 1])


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    st.tuples(
        st.sampled_from([0, 3, 64, 100, 200]),
        steps,
        steps | st.just(2**31 - 1),
        steps,
        st.integers(-3, 3) | wrapping,
        st.integers(-7, 4),
        st.integers(-4, 22),
        st.sampled_from([8, 8, 9, 7, 3]),
    )
)
@example((0, 32, 8, -1, 1, 0, 8, 8))
@example((0, 64, 16, -1, 1, 1, 5, 8))
def test_loads_and_stores_give_numpys_values_or_its_fault(as_written, numbers):
    x = np.arange(1, SIZE + 1, dtype=np.int32)
    wanted = spread_by_numpy(x, *numbers)
    if isinstance(wanted, str):
        with pytest.raises(KernelFault, match=f"^{wanted}"):
            as_written(spread, PROGRAMS, x, *numbers)
    else:
        np.testing.assert_array_equal(as_written(spread, PROGRAMS, x, *numbers), wanted)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(-5, 7), st.integers(-9, 11), st.sampled_from([(10, 1), (1, 6), (20, 2), (0, 1)]))
def test_block_pointer_is_padded_on_every_side(as_written, top, left, strides):
    x = np.arange(1, SIZE + 1, dtype=np.int32)
    padded = np.pad(x[np.tensordot(strides, np.indices((6, 10)), 1)], 16)
    found = as_written(window, 1, x, top, left, *strides)
    np.testing.assert_array_equal(found[:32].reshape(4, 8), padded[16 + top :, 16 + left :][:4, :8])
