"""The scalar unit's data cache. A line is 64 bytes, which is 16 elements here."""

import re

import pytest
from sim.sync_kernels import (
    END,
    barrier,
    block_set,
    block_wait,
    dcci,
    fill,
    findings,
    kernel,
    load,
    only,
    repeat,
    scalar_read,
    scalar_write,
    store,
    summary,
    sync,
    ub,
    x,
    y,
)

from ascend_sim import vendor
from ascend_sim.mlir import parse
from ascend_sim.ops.data_cache import is_cached

A950 = "Ascend950PR_9589"
FILLED = [fill(ub(0, 1024)), barrier()]


def kinds(*halves, **options):
    return {found[0] for found in summary(*halves, **options)}


@pytest.mark.parametrize("chip", ["Ascend910B1", A950])
def test_blocks_may_not_store_to_one_line(chip):
    assert summary([scalar_write(y(per_block=15))], block_dim=2, chip=chip) == {("cache", 1, 1)}
    assert summary([scalar_write(y(per_block=15)), dcci()], block_dim=2, chip=chip) == {("cache", 1, 1)}
    assert summary([scalar_write(y(per_block=16))], block_dim=8, chip=chip) == set()


def test_equal_stores_to_the_same_bytes_stay_a_warning():
    assert summary([scalar_write(y()), scalar_write(y(1))], block_dim=3) == {("race?", 1, 1), ("race?", 2, 2)}


def test_cores_may_take_turns_at_a_line_if_they_flush_it():
    def run(*flush):
        cube = [scalar_write(y(0)), *flush, sync("S", "FIX"), block_set("FIX", 0)]
        return summary([block_wait(0), only("core", 0), scalar_write(y(1)), END], cube)

    assert run(dcci()) == set()
    assert run() == {("cache", 101, 3)}


@pytest.mark.parametrize("scalar_block", [0, 1])
def test_a_scalar_store_may_not_share_a_line_with_another_blocks_dma(scalar_block):
    def run(offset):
        dma = [only("block", 1 - scalar_block), store(ub(0, 8), y(offset, 8)), END]
        return kinds([*FILLED, only("block", scalar_block), scalar_write(y()), END, *dma], block_dim=2)

    assert run(8) == {"cache"}
    assert run(16) == set()


def test_a_dma_from_long_before_the_first_scalar_access_counts():
    def run(offset):
        idle = [repeat(10_000), barrier("V"), END]
        first = [only("block", 0), store(ub(0, 8), y(offset, 8)), END]
        return summary([*FILLED, *first, *idle, only("block", 1), scalar_write(y()), END], block_dim=2)

    assert run(8) == {("cache", 4, 10)}
    assert run(16) == set()


@pytest.mark.parametrize(
    ("between", "is_clean"),
    [
        ([sync("S", "MTE2")], False),
        ([barrier()], False),
        ([dcci(), sync("S", "MTE2")], True),
        ([dcci(y(1)), sync("S", "MTE2")], True),
        ([dcci(y(16)), sync("S", "MTE2")], False),
        ([dcci(kind="ub"), sync("S", "MTE2")], False),
        ([sync("S", "MTE2"), dcci()], False),
    ],
)
def test_a_dma_reads_a_scalar_store_only_after_a_dcci(between, is_clean):
    assert kinds([scalar_write(y(3)), *between, load(y(), ub())]) == (set() if is_clean else {"cache"})


def test_a_dma_may_read_the_rest_of_a_dirty_line_but_not_write_it():
    assert summary([scalar_write(y()), load(y(8, 8), ub(0, 8))]) == set()
    (found,) = findings([*FILLED, scalar_write(y()), barrier(), store(ub(0, 8), y(8, 8))])
    assert (found.kind, found.lines, found.byte_range) == ("cache", (3, 5), (32, 64))
    assert summary([*FILLED, store(ub(0, 8), y(8, 8)), sync("MTE3", "S"), scalar_write(y())]) == set()
    assert kinds([*FILLED, store(ub(0, 8), y(8, 8)), scalar_write(y())]) == {"cache"}


def handed_over(first_read, *flush):
    """The cube reads y, a vector core writes y[0:8], and the cube reads y[0]."""
    cube = [scalar_read(first_read), sync("S", "FIX"), block_set("FIX", 0), block_wait(1), *flush]
    vector = [*FILLED, block_wait(0), only("core", 0), store(ub(0, 8), y(0, 8)), END, block_set("MTE3", 1)]
    return summary(vector, [*cube, scalar_read(y())])


def test_a_load_is_stale_if_its_line_was_cached_before_another_core_wrote():
    assert handed_over(y(0)) == handed_over(y(15)) == {("cache", 101, 5, 105)}
    assert handed_over(y(16)) == handed_over(y(0), dcci()) == set()


def test_the_vendor_takes_loads_of_a_written_argument_past_the_cache():
    body = [*FILLED, scalar_read(y()), barrier(), store(ub(), y()), barrier(), scalar_read(y())]
    assert summary(body) == set()
    cached = body[-1].replace("[%c0, %c0]", "[%c0, %c0] {markDCacheInvalidatePatternVisited = 0 : i32}")
    twice = [*body[:2], repeat(2), cached, *body[3:6], END]
    assert kinds(twice) == {"cache"}
    assert kinds([line.replace("{markD", "{disableDCache = 0 : i32, markD") for line in twice]) == set()


@pytest.mark.parametrize(
    "other", [store(ub(), y(64)), load(y(64), ub()), scalar_write(y(64)), load(x(), ub())]
)
def test_which_loads_are_cached_is_what_the_vendors_pass_says(other):
    read = scalar_read(y())
    value = re.search(r"(%\w+) = memref.load", read)[1]
    text = kernel([*FILLED, read, other, fill(ub(128), value), barrier(), store(ub(128), x(128))])
    (ours,) = (is_cached(op) for op in parse(text).walk() if op.name == "memref.load")
    assert ours == ("disableDCache" not in vendor.lower_hivm(text, planned=True).hivm)


def test_a_load_past_the_cache_misses_its_own_cores_store():
    assert summary([scalar_write(y()), scalar_read(y())]) == {("cache", 1, 2)}
    assert summary([scalar_write(y()), dcci(), scalar_read(y())]) == set()
    assert summary([scalar_write(y()), scalar_read(y(1))]) == set()


@pytest.mark.parametrize(
    ("source", "per_block", "is_clean"),
    [
        (ub(8, 20), 20, True),  # All by DMA.
        (ub(1, 20), 20, False),  # Its first 7 elements go by scalar code.
        (ub(1, 20), 32, True),  # So do these, into lines that no other block writes.
        (ub(0, 4, rows=2, stride=8), 8, True),
        (ub(0, 4, rows=2, stride=5), 8, False),  # Rows that are not on blocks go by scalar code.
    ],
)
def test_the_librarys_scalar_stores_go_through_the_cache(source, per_block, is_clean):
    body = [*FILLED, store(source, y(0, source.size, source.rows, per_block=per_block))]
    assert summary(body, block_dim=4) == (set() if is_clean else {("cache", 3, 3)})
    assert summary(body, block_dim=4, chip=A950) == set()  # Its library stores past the cache.


def test_the_library_flushes_its_own_scalar_stores():
    copies = [store(ub(1, 20), y(0, 20)), store(ub(1, 20), y(20, 20)), sync("MTE3", "MTE2")]
    assert summary([*FILLED, *copies, load(y(), ub(64))]) == set()


def test_the_librarys_scalar_loads_go_stale():
    def run(offset):
        copy = load(x(0, 20), ub(offset, 20))
        return kinds([*FILLED, repeat(2), copy, barrier(), store(ub(64), x()), barrier(), END])

    assert run(1) == {"cache"}
    assert run(8) == set()


def test_the_library_has_no_atomic_store_for_rows_that_need_scalar_code():
    def run(stride):
        return kinds([*FILLED, store(ub(0, 4, 2, stride), y(0, 4, 2), atomic=True)])

    assert run(5) == {"misaligned"}
    assert run(8) == set()


def test_the_a2s_library_stores_a_column_from_one_block_each():
    def run(stride, **options):
        return kinds([*FILLED, store(ub(0, 1, 4, stride), y(0, 1, 4, 64))], **options)

    assert run(1) == {"layout"}
    assert run(8) == run(1, chip=A950) == set()
