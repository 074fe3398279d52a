"""Give the prints in a `T.Parallel` nest a nest of their own, so that the rest stays vector code."""

from __future__ import annotations

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.indices import map_loads, same
from tilelang_ascend.analysis.prints import is_print, needed_without
from tilelang_ascend.analysis.uses import is_scalar_definition, own_uses, slice_for, uses
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import TileOp
from tilelang_ascend.tile_ir.restructure import keep_only, with_children, with_fresh_variables
from tilelang_ascend.tile_ir.walk import Piece


def peel_prints(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not any(map(is_print, tile_ir.walk(func.body))):
        return func
    return func.with_body(_peeled(func.body), func.span)


def _peeled(stmt: tirx.Stmt) -> tirx.Stmt:
    if not (isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL):
        return with_children(stmt, [_peeled(child) for child in tile_ir.children(stmt)])
    inside = list(tile_ir.walk(stmt))
    local = {s.buffer for s in inside if isinstance(s, tirx.AllocBuffer)}
    stores = [s for s in inside if isinstance(s, tirx.BufferStore)]
    # Such a nest runs in order anyway, or sets a scalar that must not be set twice.
    if any(TileOp.of(s) and not is_print(s) for s in inside) or not any(map(is_print, inside)):
        return stmt
    if any(is_scalar_definition(s) and s.buffer not in local for s in stores):
        return stmt
    work, printing = keep_only(stmt, needed_without(stmt)), slice_for(stmt, is_print)
    written_later: set[ir.Var] = set()
    for each in reversed(inside):
        if each in printing and own_uses(each).reads & written_later:
            break
        if isinstance(each, tirx.BufferStore) and not is_scalar_definition(each):
            written_later.add(each.buffer)
    else:
        return tile_ir.seq([work, with_fresh_variables(keep_only(stmt, printing))])
    ahead = _Forwarding(stores).run(stmt)
    if ahead is None:
        return stmt
    return tile_ir.seq([with_fresh_variables(keep_only(ahead, slice_for(ahead, is_print))), work])


class _Forwarding:
    """Prints that run before the nest, since it overwrites what they show. Its stores go to scalars."""

    def __init__(self, stores: list[tirx.BufferStore]) -> None:
        self.stores = [store for store in stores if not is_scalar_definition(store)]

    def run(self, loop: tirx.For) -> tirx.Stmt | None:
        *before, last = tile_ir.statements(loop.body)
        if isinstance(last, tirx.For) and not uses(tile_ir.seq(before)).writes & {
            s.buffer for s in self.stores
        }:
            inner = self.run(last)
            return inner and tile_ir.with_body(loop, tile_ir.seq([*before, inner]))
        places: dict[ir.Var, tirx.BufferStore] = {}
        for store in self.stores:
            if not same(places.setdefault(store.buffer, store).indices, store.indices):
                return None
        binds = {s.var: s.value for s in tile_ir.walk(loop.body) if isinstance(s, tirx.Bind)}
        counters = {s.loop_var for s in tile_ir.walk(loop.body) if isinstance(s, tirx.For)}
        held = {
            b: tile_ir.new_buffer(str(b.name), [1], tile_ir.dtype_of(b), tile_ir.Space.SCALAR) for b in places
        }
        zero, start = [tile_ir.as_expr(0)], list[Piece]()
        for buffer, store in places.items():
            indices = list(store.indices)
            for var in reversed(binds):
                indices = [tile_ir.substitute(index, {var: binds[var]}) for index in indices]
            old = tirx.BufferStore(held[buffer], tirx.BufferLoad(buffer, indices), zero, store.span)
            if own_uses(old).reads & counters:
                return None
            start += [tirx.AllocBuffer(held[buffer]), old]

        def load(old: ir.TensorLoad) -> ir.Expr:
            is_held = old.source in held and same(old.indices, places[old.source].indices)
            return tirx.BufferLoad(held[old.source], zero) if is_held else old

        def store_to_scalar(stmt: tirx.Stmt) -> list[Piece] | None:
            if not (isinstance(stmt, tirx.BufferStore) and stmt.buffer in held):
                return None
            return [tirx.BufferStore(held[stmt.buffer], stmt.value, zero, stmt.span)]

        body = tile_ir.rewrite(map_loads(loop.body, load), store_to_scalar)
        return tile_ir.with_body(loop, tile_ir.seq([*start, body]))
