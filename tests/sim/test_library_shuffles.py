"""`varange`, `vsort` and `vdeinterleave` on slices of a planned tile, as the A2's library does them."""

import numpy as np
import pytest
from sim.engine_kernels import fault, kernel, random

import ascend_sim

X = random((4, 64))
BARRIER = "hivm.hir.pipe_barrier[<PIPE_ALL>]"


def text(op, before=BARRIER, **views):
    """`op` on views of a tile that holds X, each given as its offset, sizes and strides."""
    body = """%arena = memref.alloc() : memref<1024xi8, #ub>
        %u = memref.view %arena[%c0][] : !arena to memref<4x64xf32, #ub>"""
    for name, (offset, sizes, strides) in views.items():
        kind = f"memref<{'x'.join(map(str, sizes))}xf32, strided<{strides}, offset: {offset}>, #ub>"
        place = f"offset: [{offset}], sizes: {sizes}, strides: {strides}"
        body += f"\n%{name} = memref.reinterpret_cast %u to {place} : !u to {kind}"
        op = op.replace(f"%{name}!", f"%{name} : {kind}")
    body += f"""
        hivm.hir.load ins(%x!) outs(%u!)
        {before}
        hivm.hir.{op}
        {BARRIER}
        hivm.hir.store ins(%u!) outs(%x!)"""
    return kernel(body, x=X)


def result(op, **options):
    x = X.copy()
    assert not ascend_sim.run(text(op, **options), x).warnings
    return x


def failure(op, **options):
    return fault(text(op, **options), X.copy())


def arange(steps):
    return f"varange offset[%c0] strides[{', '.join(f'%c{step}' for step in steps)}] outs(%y!)"


def test_an_arange_whose_values_follow_each_other_also_writes_them_as_one_run():
    rows = {"y": (0, [4, 8], [64, 1])}
    assert "24 of the 256" in failure(arange([8, 1]), **rows).message
    expected = np.hstack([16 * np.arange(4)[:, None] + np.arange(8), X[:, 8:]])
    np.testing.assert_array_equal(result(arange([16, 1]), **rows), expected)


def test_an_arange_with_several_axes_divides_by_its_last_step():
    assert failure(arange([1, 0]), y=(0, [4, 64], [64, 1])).kind == "division-by-zero"
    assert (result(arange([0, 1]), y=(0, [4, 64], [64, 1])) == np.arange(64)).all()


def test_an_arange_with_several_axes_waits_for_no_pipe():
    flag = "".join(f"hivm.hir.{op}_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID0>]\n" for op in ("set", "wait"))
    assert failure(arange([64, 1]), before=flag, y=(0, [4, 64], [64, 1])).pipes == ("MTE2", "S")
    assert result(arange([1]), before=flag, y=(0, [256], [1])).ravel().tolist() == list(range(256))


def test_a_sort_pads_its_source_to_32_elements():
    op = "vsort ins(%a!) outs(%y!) descending = false sort_axis = 0"
    assert "12 of the 256" in failure(op, a=(0, [20], [1]), y=(64, [20], [1])).message
    assert failure(op, a=(232, [20], [1]), y=(64, [20], [1])).kind == "out-of-bounds"
    assert result(op, a=(0, [32], [1]), y=(64, [32], [1]))[1, :32].tolist() == sorted(X[0, :32])


@pytest.mark.parametrize(("source", "is_clean"), [((0, [16], [8]), True), ((0, [128], [1]), False)])
def test_one_of_many_channels_must_be_passed_with_its_stride(source, is_clean):
    op = "vdeinterleave ins(%a!) outs(%y!) channel_num = 8 index_mode = <CHANNEL_0>"
    views = {"a": source, "y": (192, [16], [1])}
    if is_clean:
        np.testing.assert_array_equal(result(op, **views)[3, :16], X.ravel()[:128:8])
    else:
        assert failure(op, **views).kind == "layout"


def test_a_wrap_to_bytes_is_a_fault_in_a_view_that_is_shifted():
    def wrapped(shift):
        body = f"""%arena = memref.alloc() : memref<256xi8, #ub>
            %shift = arith.constant {shift} : index
            %wide = memref.view %arena[%shift][] : !arena to memref<32xi16, #ub>
            %narrow = memref.view %arena[%shift][] : !arena to memref<32xi8, #ub>
            hivm.hir.load ins(%x!) outs(%wide!)
            {BARRIER}
            hivm.hir.vcast ins(%wide!) outs(%narrow!) round_mode = <truncwithoverflow>
            {BARRIER}
            hivm.hir.store ins(%narrow!) outs(%y!)"""
        return kernel(body, x=x, y=y)

    x, y = np.arange(32, dtype=np.int16) * 50, np.zeros(32, np.int8)
    assert "byte shift" in fault(wrapped(64), x, y).message
    ascend_sim.run(wrapped(0), x, y)
    np.testing.assert_array_equal(y, x.astype(np.int8))
