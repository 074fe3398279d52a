import itertools
import random

import numpy as np
import pytest
from sim.sync_kernels import (
    END,
    Tile,
    barrier,
    block_set,
    block_wait,
    fill,
    findings,
    fixpipe,
    load,
    mmad,
    nd2nz,
    only,
    repeat,
    scalar_read,
    scalar_write,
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

from ascend_sim import events
from ascend_sim.checks.footprints import common_bytes, overlap, overlap_scratch

A950 = "Ascend950PR_9589"

# Two accesses that race, and what must stand between them.
HAZARDS = {
    "read after load": (load(x(), ub()), sync("MTE2", "V"), vabs(ub(), ub(64))),
    "load over a vector input": (vabs(ub(), ub(64)), sync("V", "MTE2"), load(x(), ub())),
    "load over a fill": (fill(ub()), sync("V", "MTE2"), load(x(), ub())),
    "store of a result": (fill(ub()), sync("V", "MTE3"), store(ub(), y())),
    "fill under a store": (store(ub(), y()), sync("MTE3", "V"), fill(ub())),
    "reload from GM": (store(ub(), y()), sync("MTE3", "MTE2"), load(y(), ub(64))),
    "dependent vector ops": (fill(ub()), barrier("V"), vabs(ub(), ub(64))),
    "vector write after read": (vabs(ub(), ub(64)), barrier("V"), fill(ub())),
    "overlapping loads": (load(x(), ub()), barrier("MTE2"), load(x(64), ub(32))),
    "overlapping stores": (store(ub(), y()), barrier("MTE3"), store(ub(), y(63))),
    "scalar read of a result": (fill(ub()), sync("V", "S"), scalar_read(ub(63, 1))),
    "store of a scalar write": (scalar_write(ub(5, 1)), sync("S", "MTE3"), store(ub(), y())),
    "by a barrier on all pipes": (load(x(), ub()), barrier(), store(ub(), y())),
    "through a third pipe": (load(x(), ub()), f"{sync('MTE2', 'V')} {sync('V', 'MTE3')}", store(ub(), y())),
    "through the scalar pipe": (load(x(), ub()), sync("MTE2", "S"), store(ub(), y())),
    "there and back": (fill(ub()), f"{sync('V', 'MTE3')} {sync('MTE3', 'V')}", fill(ub())),
}
DEFINED = [fill(ub(0, 4096)), barrier()]


@pytest.mark.parametrize("name", HAZARDS)
def test_a_hazard_needs_its_synchronisation(name):
    first, between, second = HAZARDS[name]
    assert summary([*DEFINED, first, between, second]) == set()
    assert summary([*DEFINED, first, second]) == {("race", 3, 4)}


@pytest.mark.parametrize(
    "between",
    [sync("MTE3", "MTE2"), sync("MTE2", "V"), barrier("MTE2"), f"{sync('V', 'MTE3')} {sync('MTE2', 'V')}"],
    ids=["backwards", "to another pipe", "barrier of one pipe", "chain in the wrong order"],
)
def test_the_wrong_synchronisation_does_not_help(between):
    assert summary([load(x(), ub()), between, store(ub(), y())]) == {("race", 1, 3)}


def test_a_flag_covers_only_work_before_its_set():
    early = [set_flag("MTE2", "MTE3"), load(x(), ub()), wait_flag("MTE2", "MTE3"), store(ub(), y())]
    assert summary(early) == {("race", 2, 4)}


def test_the_950_orders_its_vector_pipe():
    assert summary([fill(ub()), vabs(ub(), ub(64))], chip=A950) == set()


def test_a_race_says_what_where_and_how_often():
    body = [
        repeat(5),
        load(x(), ub(8)),
        sync("MTE2", "MTE3"),
        store(ub(16, 32), y(0, 32)),
        barrier("MTE3"),
        barrier("MTE2"),
        END,
    ]
    (race,) = findings(body)
    assert (race.kind, race.lines, race.count) == ("race", (4, 2), 4)
    assert (race.core, race.pipes) == ("block 0 AIV0", ("MTE3", "MTE2"))
    assert (race.buffer, race.byte_range) == ("UB", (64, 192))
    assert "set_flag[<PIPE_MTE3>, <PIPE_MTE2>" in race.fix
    assert "k.py:4" in str(race) and "k.py:2" in str(race)


def test_interleaved_tiles_do_not_race():
    left, right = ub(0, 16, 8, stride=32), ub(16, 16, 8, stride=32)
    assert summary([load(x(0, 16, 8), left), fill(right)]) == set()
    assert summary([load(x(0, 16, 8), left), fill(ub(8, 16, 8, stride=32))]) == {("race", 1, 2)}


def test_the_cube_needs_flags_around_its_mmad():
    steps = [
        nd2nz(),
        sync("MTE2", "MTE1"),
        mmad(),
        sync("M", "FIX"),
        fixpipe(),
        sync("MTE1", "MTE2"),
        nd2nz(),
        sync("MTE2", "MTE1"),
        sync("FIX", "M"),
        mmad(),
        mmad(),
    ]
    assert summary(cube=steps) == set()
    for index, race in {1: (1, 3), 3: (3, 5), 5: (3, 7), 8: (5, 10)}.items():
        assert ("race", *race) in summary(cube=[*steps[:index], barrier("MTE3"), *steps[index + 1 :]])


def test_unit_flags_order_mmad_and_fixpipe():
    unit = "unit_flag_mode([#hivm.unit_flag<ENABLED_WITH_UPDATE>])"
    start = [nd2nz(), sync("MTE2", "MTE1")]
    assert summary(cube=[*start, repeat(2), mmad(unit), fixpipe(suffix=unit), barrier("FIX"), END]) == set()
    assert summary(cube=[*start, mmad(unit), fixpipe()]) == {("race", 3, 4), ("flag-misuse", 3)}
    assert summary(cube=[*start, mmad(), fixpipe(suffix=unit)]) == {("race", 3, 4), ("deadlock", 4)}
    assert summary(cube=[*start, mmad(unit), mmad(unit), fixpipe(suffix=unit)]) == {("deadlock", 4, 3)}
    keep = unit.replace("WITH", "WITHOUT")
    assert summary(cube=[*start, mmad(keep), mmad(unit), fixpipe(suffix=unit)]) == set()


def write_block_number(target, **options):
    return [fill(ub(), "%block_number"), sync("V", "MTE3"), store(ub(), target, **options)]


def test_blocks_may_not_write_different_values_to_one_place():
    assert summary(write_block_number(y(per_block=64)), block_dim=60) == set()
    (race,) = findings(write_block_number(y(per_block=63)), block_dim=60)
    assert (race.kind, race.lines, race.count, race.byte_range) == ("race", (3, 3), 59, (252, 256))


def test_equal_values_are_a_warning_and_atomics_are_clean():
    same = [fill(ub()), sync("V", "MTE3"), store(ub(), y())]
    assert summary(same, block_dim=5) == {("race?", 3, 3)}
    assert summary([*same, sync("MTE3", "MTE2"), load(y(), ub())], block_dim=5) == {("race?", 3, 3)}
    assert summary(write_block_number(y(), atomic=True), block_dim=5) == set()


@pytest.mark.parametrize("writer", [0, 3, 6])
def test_a_write_races_with_the_reads_of_any_other_block(writer):
    body = [load(y(), ub()), barrier(), only("block", writer), store(ub(), y()), END]
    assert {frozenset(found) for found in summary(body, block_dim=7)} == {frozenset(("race", 1, 4))}


def test_an_all_core_barrier_orders_blocks():
    write = write_block_number(y(per_block=64))
    read = load(y(0, 256), ub(64, 256))
    meet = [block_set("MTE3", 3, "INTER_BLOCK"), block_wait(3)]
    assert summary([*write, *meet, read], block_dim=4) == set()
    assert ("race", 5, 3) in summary([*write, barrier(), read], block_dim=4)
    # The set reports only its own pipe.
    assert ("race", 3, 6) in summary([*write, block_set("V", 3, "INTER_BLOCK"), meet[1], read], block_dim=4)


CUBE_PRODUCES = [nd2nz(), sync("MTE2", "MTE1"), mmad(), sync("M", "FIX")]


def test_a_cross_core_flag_orders_cube_and_vector():
    cube = [*CUBE_PRODUCES, fixpipe(), block_set("FIX", 0)]
    assert summary([block_wait(0), load(y(per_core=64), ub())], cube) == set()
    late = summary([load(y(per_core=64), ub()), block_wait(0)], cube)
    assert {frozenset(found) for found in late} == {frozenset(("race", 1, 105))}


@pytest.mark.parametrize("pipe, races", [("FIX", False), ("MTE2", True)])
def test_a_signal_keeps_its_order_until_a_much_later_wait(pipe, races):
    # The wait is in a later chunk of events than the set, and after the clocks have widened for a barrier.
    cube = [*CUBE_PRODUCES, fixpipe(), block_set(pipe, 0)]
    pause = [repeat(9000), barrier(), END, block_set("MTE3", 3, "INTER_BLOCK"), block_wait(3)]
    found = summary([*pause, block_wait(0), load(y(per_core=64), ub())], cube)
    assert found == ({("race", 105, 7)} if races else set())


def test_a_missing_return_flag_is_a_race_even_with_equal_values():
    def run(returned):
        cube = [*CUBE_PRODUCES, repeat(3), fixpipe(), block_set("FIX", 0), barrier("FIX")]
        vector = [repeat(3), block_wait(0), load(y(per_core=64), ub()), barrier()]
        return summary(
            [*vector, *[block_set("MTE2", 1)] * returned, END], [*cube, *[block_wait(1)] * returned, END]
        )

    assert run(returned=True) == set()
    assert {frozenset(found) for found in run(returned=False)} == {frozenset(("race", 3, 106))}


def test_a_cross_core_wait_holds_only_its_pipe_on_the_950():
    cube = [*CUBE_PRODUCES, fixpipe(), block_set("FIX", 0)]
    vector = [block_wait(0, "V"), load(y(per_core=64), ub())]
    assert summary(vector, cube) == set()
    sets, waits = ([op("M", "MTE1", id) for id in (0, 1)] for op in (set_flag, wait_flag))
    assert summary(vector, [*sets, *cube, *waits], chip=A950) == {("race", 107, 2)}


@pytest.mark.parametrize(
    ("first", "between", "is_fault"),
    [("V", [], True), ("MTE2", [], False), ("S", [], False), ("V", [sync("V", "MTE2")], False)],
)
def test_two_pipes_of_a_950_can_take_each_others_cross_core_signal(first, between, is_fault):
    cube, vector = [block_set("FIX", 0)] * 2, [block_wait(0, first), *between, block_wait(0, "MTE2")]
    assert summary(vector, cube) == set()
    assert summary(vector, cube, chip=A950) == ({("flag-misuse", 1, 2)} if is_fault else set())


def test_the_two_vector_cores_race_with_each_other():
    def body(target):
        return [load(x(per_core=64), ub()), sync("MTE2", "MTE3"), store(ub(), target)]

    assert summary(body(y(per_core=64)), [barrier()]) == set()
    assert summary(body(y()), [barrier()]) == {("race", 3, 3)}


def test_live_buffers_that_overlap_get_a_warning():
    def body(offset):
        a, b = ub(name="a"), ub(offset, name="b")
        return [fill(a), barrier(), load(x(), b), barrier(), store(a, y())]

    assert summary(body(64)) == set()
    assert summary(body(32)) == {("overlap?", 3, 5)}


def test_a_result_may_trail_its_input_but_not_lead_it():
    assert summary([*DEFINED, vabs(ub(0, 512), ub(0, 512))]) == set()
    assert summary([*DEFINED, vabs(ub(0, 512), ub(128, 512))]) == {("overlap", 3, 3)}


def random_footprint(rng):
    strides = sorted(rng.sample([3, 4, 6, 8, 12, 16, 24, 50], rng.randrange(4)), reverse=True)
    dims = tuple((rng.randint(2, 4), stride) for stride in strides)
    return events.Operand("src", "", events.UB, events.READ, "i8", (), (), rng.randint(1, 3), dims)


def test_overlap_is_exact():
    rng = random.Random(0)
    for _ in range(3000):
        tiles, starts = [random_footprint(rng) for _ in "ab"], [rng.randrange(40) for _ in "ab"]
        table = np.zeros((2, events.ACCESS_COLUMNS), np.int64)
        touched = []
        for row, tile, start in zip(table, tiles, starts, strict=True):
            row[events.A_RUN], row[events.A_RANK] = tile.run, len(tile.dims)
            row[events.A_DIMS : events.A_DIMS + 2 * len(tile.dims)] = np.ravel(tile.dims)
            steps = [range(0, count * stride, stride) for count, stride in tile.dims]
            touched.append({start + sum(parts) for parts in itertools.product(range(tile.run), *steps)})
        shared = touched[0] & touched[1]
        assert overlap(table, 0, 1, starts[1] - starts[0], overlap_scratch()) == bool(shared)
        if shared:
            assert common_bytes(tiles[0], starts[0], tiles[1], starts[1]) == (min(shared), max(shared) + 1)


def random_program(rng):
    """Statements, and the pairs of lines that race, from a search of the happens-before graph."""
    pipes = ["V", "MTE2", "MTE3"]
    statements, accesses = list(DEFINED), []
    done = {pipe: set() for pipe in pipes}  # The lines that are complete before a pipe's next starts.
    issued = {pipe: set() for pipe in pipes}
    for line in range(3, 25):
        source, target = rng.sample(pipes, 2)
        if rng.random() < 0.4:
            size, rows = rng.choice([8, 16, 128]), rng.choice([1, 1, 4])
            local, far = (
                Tile(m, 8 * rng.randrange(150), size, rows, size * rng.choice([1, 3])) for m in ("ub", "y")
            )
            text, touched = {
                "V": (fill(local), [(local, True)]),
                "MTE2": (load(far, local), [(far, False), (local, True)]),
                "MTE3": (store(local, far), [(local, False), (far, True)]),
            }[source]
            accesses += [(line, tile, writes, set(done[source])) for tile, writes in touched]
            issued[source].add(line)
        else:
            target = source if rng.random() < 0.2 else target
            text = barrier(source) if source == target else sync(source, target)
            done[target] |= done[source] | issued[source]
        statements.append(text)
    races = {
        ("race", first, second)
        for (first, a, a_writes, _), (second, b, b_writes, before) in itertools.combinations(accesses, 2)
        if (a_writes or b_writes)
        and a.memory == b.memory
        and first not in before
        and a.elements() & b.elements()
    }
    return statements, races


def test_random_programs_race_exactly_when_the_graph_says_so():
    rng = random.Random(1)
    clean = 0
    for _ in range(60):
        statements, races = random_program(rng)
        found = summary(statements)
        # A later access may stand in for an earlier one of the same bytes, but no racing line is missed.
        assert found <= races
        assert {race[2] for race in found} == {race[2] for race in races}
        clean += not races
    assert 10 < clean < 50


def test_only_the_shared_bytes_of_two_writes_need_to_be_equal():
    # Each block also overwrites bytes of its own, which the other never touches.
    own = [fill(ub(0, 128), "%five"), barrier(), store(ub(), y(per_block=128)), barrier()]
    shared = [fill(ub(0, 128)), barrier(), store(ub(0, 128), y(0, 128, per_block=64))]
    assert summary(["%five = arith.constant 5.0 : f32", *own, *shared], block_dim=2) == {("race?", 8, 8)}
