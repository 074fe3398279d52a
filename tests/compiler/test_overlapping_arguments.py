"""Arguments that share memory give what the source says, or are refused and keep their contents."""

import numpy as np
import pytest
import tvm
from kernel_text import kernel_from
from tvm import te

import ascend_sim
import tilelang_ascend as tla

TILES = "a, b = T.alloc_ub((64,), 'float32'), T.alloc_ub((64,), 'float32')\n"
ROWS = (
    TILES
    + "for i in T.Pipelined({}, num_stages=2):\n T.copy(A[{}, :], a)\n T.vadd(a, 1, b)\n T.copy(b, B[{}, :])"
)
REFUSED = (tla.ArgumentError, ascend_sim.KernelFault)


def func(body, blocks=1):
    return kernel_from(body, dict.fromkeys("AB", ((4, 64), "float32")), blocks)


def ramp(rows=4):
    return np.arange(rows * 64, dtype=np.float32).reshape(rows, 64)


def saved_and_loaded(source, folder):
    tla.compile(source).save(folder / "k.json")
    return tla.load(folder / "k.json")


ROUTES = [lambda f, _: tla.compile(f), lambda f, _: tvm.compile(f, "ascend"), saved_and_loaded]


@pytest.mark.parametrize("route", ROUTES)
def test_an_update_in_place_works_and_is_recorded_once(route, tmp_path):
    x = ramp()
    with ascend_sim.record() as launches:
        route(func(ROWS.format(4, "i", "i")), tmp_path)(x, x)
    np.testing.assert_array_equal(x, ramp() + 1)
    assert len(launches) == 1


@pytest.mark.parametrize("route", ROUTES)
def test_a_load_that_was_hoisted_past_a_store_is_refused(route, tmp_path):
    x = ramp()
    with pytest.raises(tla.ArgumentError, match="A and B overlap"):
        route(func(ROWS.format(4, 0, 0)), tmp_path)(x, x)
    np.testing.assert_array_equal(x, ramp())


def test_a_value_that_was_named_before_a_store_is_not_read_after_it():
    body = "for j in T.Parallel(64):\n old = A[0, j]\n B[0, j] = 0\n B[1, j] = old"
    x, expected = ramp(), ramp()
    try:
        tla.compile(func(body))(x, x)
        expected[:2] = [np.zeros(64), ramp()[0]]
    except REFUSED:
        pass
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("step", [1, 2])
def test_shifted_rows_are_refused_in_any_strides(step):
    x = ramp(10)
    with pytest.raises(REFUSED):
        tla.compile(func(ROWS.format(4, "i", "i")))(x[::step][:4], x[::step][1:5])
    np.testing.assert_array_equal(x, ramp(10))


@pytest.mark.parametrize("order", "CF")
def test_a_race_through_two_arguments_is_found_in_any_strides(order):
    x = ramp().copy(order)
    with pytest.raises(ascend_sim.KernelFault, match="race"):
        tla.compile(func(ROWS.format(1, "cid", "3 - cid"), blocks=4))(x, x)


def test_interleaved_views_share_nothing():
    x = ramp(8)
    tla.compile(func(ROWS.format(4, "i", "i")))(x[::2], x[1::2])
    np.testing.assert_array_equal(x[1::2], ramp(8)[::2] + 1)


def test_a_scheduled_function_in_place_gives_what_it_gives_apart():
    a = te.placeholder((4, 64), "float32")
    x = ramp()
    tla.compile(te.create_prim_func([a, te.compute(a.shape, lambda i, j: a[i, j] * 2)]))(x, x)
    np.testing.assert_array_equal(x, 2 * ramp())
