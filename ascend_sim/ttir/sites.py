"""Where in the author's Python an op stands."""

from __future__ import annotations

from ascend_sim.findings import Site
from ascend_sim.mlir import Op


def python_site(op: Op, role: str = "") -> Site:
    """Ops with no line of their own, such as constants, get that of the nearest op around them."""
    located = op
    while located.loc.position is None and located.parent_op is not None:
        located = located.parent_op
    at = located.loc.position
    # The kernel may call a function in several places.
    if callers := ", from ".join(f"{caller.filename}:{caller.line}" for caller in located.loc.callers):
        role = f"{role} (called from {callers})".strip()
    return Site(op.name.replace("tt.", "tl."), 0, at.filename if at else None, at.line if at else None, role)
