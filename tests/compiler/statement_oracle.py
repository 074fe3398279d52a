"""What each tile of a generated kernel holds after each line, as NumPy runs its text."""

import ast
import re
import sys
from collections import defaultdict

import numpy as np


def tiles_of(case):
    return re.findall(r"(\w+) = T\.alloc_(?!var)", case.source)


def held_after_each_line(case):
    """(tile, line, block) -> for each run: the integer variables, the values, and if they changed."""
    held, names, lines = defaultdict(list), set(tiles_of(case)), case.source.splitlines()
    simple = {
        node.lineno for node in ast.walk(ast.parse(case.source)) if isinstance(node, ast.Assign | ast.Expr)
    }
    named = {line: names & set(re.findall(r"\w+", lines[line - 1])) for line in simple}
    running = []

    def on_line(frame, event, _):
        own = frame.f_locals
        for line, before in running:
            integers = {name: x for name, x in own.items() if type(x) is int}
            for name, old in before.items():
                changed = not np.array_equal(old, own[name], equal_nan=True)
                held[name, line, own["cid"]].append((integers, own[name].copy(), changed))
        touched = (
            named.get(frame.f_lineno, ())
            if event == "line" and "alloc_" not in lines[frame.f_lineno - 1]
            else ()
        )
        running[:] = [(frame.f_lineno, {name: own[name].copy() for name in touched})]
        return on_line

    outer = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_qualname == "kernel" else None)
    try:
        case.expected()
    finally:
        sys.settrace(outer)
    return held


def check_trace(trace, held):
    """Returns how many snapshots had values, and how many said that they had none."""
    counts, seen = [0, 0], set()
    for name, snapshots in trace.items():
        for snapshot in snapshots:
            seen.add(key := (name, snapshot.line, snapshot.block))
            loops = {x: at for x, at in snapshot.loops.items() if not x.startswith("turn")}
            runs = [values for own, values, _ in held[key] if loops.items() <= own.items()]
            is_absent = "never holds" in snapshot.note
            counts[is_absent] += 1
            if not is_absent:
                ours = np.where(snapshot.undefined, np.nan, snapshot.data)
                assert any(np.array_equal(ours, values, equal_nan=True) for values in runs), repr(snapshot)
    for key, runs in held.items():
        if any(changed for *_, changed in runs):
            assert key in seen or f"line {key[1]} has no snapshot of {key[0]}" in str(trace.notes), key
    return counts
