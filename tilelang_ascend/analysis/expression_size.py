"""When an expression is too large to repeat at each of its uses."""

from __future__ import annotations

import tvm_ffi
from tvm import ir

# Above any index. Without a limit, each `h = h ^ (h >> 3)` of a hash would double the expression.
_MOST_NODES = 100


def is_large(expr: ir.Expr) -> bool:
    nodes: list[ir.Expr] = []
    tvm_ffi.structural_walk(expr, (ir.Expr, nodes.append))
    return len(nodes) > _MOST_NODES
