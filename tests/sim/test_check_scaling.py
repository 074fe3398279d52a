"""The history of accesses is bounded by the tiles that a kernel touches, and not by how long it runs."""

import pytest
from sim.sync_kernels import END, barrier, findings, load, only, repeat, scalar_read, store, ub, x, y

from ascend_sim.checks import Checker
from ascend_sim.checks.state import USED_RECORDS


@pytest.fixture
def records_used(monkeypatch):
    counts = []
    monkeypatch.setattr(Checker, "finish", lambda self: counts.append(self._state.scalars[USED_RECORDS]))

    def run(statements, **options):
        assert findings(statements, **options) == []
        return counts.pop()

    return run


def test_more_iterations_need_no_more_records(records_used):
    body = [
        load(x(0, 16, 4, stride=64), ub(0, 16, 4)),
        barrier(),
        scalar_read(x(7, 1)),
        store(ub(), y()),
        barrier(),
    ]
    assert records_used([repeat(20000), *body, END]) == records_used([repeat(20), *body, END])


def test_more_blocks_that_read_one_tile_need_no_more_records(records_used):
    assert records_used([load(x(), ub())], block_dim=5000) == records_used([load(x(), ub())], block_dim=50)


def test_a_race_is_still_found_after_the_history_has_grown():
    own = [load(x(0, 1), ub(0, 1)), barrier(), store(ub(0, 1), y(0, 1, per_block=1))]
    assert findings(own, block_dim=4096) == []
    (race,) = findings([*own, only("block", 4095), load(y(0, 1), ub(8, 1)), END], block_dim=4096)
    assert (race.kind, race.byte_range, race.count) == ("race", (0, 4), 1)
