"""Flags that the library uses inside its calls."""

import pytest
from sim.sync_kernels import (
    barrier,
    fill,
    load,
    mmad,
    nd2nz,
    row_sums,
    set_flag,
    store,
    summary,
    sync,
    ub,
    vabs,
    wait_flag,
    x,
    y,
)

A2, A950 = "Ascend910B1", "Ascend950PR_9589"


def across(flag, call):
    return [fill(ub(0, 1024)), barrier(), set_flag(*flag), call, wait_flag(*flag)]


@pytest.mark.parametrize(
    ("pipes", "with_scalar_code", "without"),
    [
        (("V", "S"), row_sums(ub(0, 512), ub(512, 1)), vabs(ub(), ub(64))),
        (("S", "V"), vabs(ub(1), ub(129)), fill(ub())),
        (("MTE2", "S"), load(x(), ub(1)), load(x(1), ub())),
        (("S", "MTE2"), load(x(0, 5, 2, 8), ub(0, 5, 2, 6)), load(x(0, 5, 2, 6), ub(0, 5, 2, 8))),
        (("MTE3", "S"), store(ub(1), y()), store(ub(), y(1))),
    ],
)
def test_id_7_may_not_be_held_across_scalar_code_of_the_library(pipes, with_scalar_code, without):
    assert summary(across((*pipes, 7), with_scalar_code)) == {("flag-misuse", 3, 4)}
    assert summary(across((*pipes, 6), with_scalar_code)) == set()
    assert summary(across((*pipes, 7), without)) == set()
    *start, call, wait = across((*pipes, 7), with_scalar_code)
    assert summary([*start, wait, call]) == set()


@pytest.mark.parametrize(
    ("chip", "flag", "is_clean"),
    [
        (A2, ("M", "MTE1", 0), False),
        (A2, ("M", "MTE1", 1), False),
        (A2, ("M", "MTE1", 2), True),
        (A2, ("MTE1", "M", 0), False),
        (A2, ("MTE1", "M", 2), True),
        (A950, ("MTE1", "M", 0), False),
        (A950, ("MTE1", "M", 1), True),
    ],
)
def test_an_mmad_takes_its_own_flags_for_l0(chip, flag, is_clean):
    ids = (0, 1) if chip == A950 else ()
    sets, waits = ([op("M", "MTE1", id) for id in ids] for op in (set_flag, wait_flag))
    body = [*sets, nd2nz(), sync("MTE2", "MTE1"), set_flag(*flag), mmad(), wait_flag(*flag), *waits]
    lines = (len(ids) + 3, len(ids) + 4)
    assert summary(cube=body, chip=chip) == (set() if is_clean else {("flag-misuse", *lines)})
