"""Fuse a Relax module's ops into the largest groups that the auto-scheduler makes one kernel of.

Relax's own FuseOps goes by op patterns made for GPUs: it cuts a softmax at each reduction, and joins
ops that cannot share a tiling here. So the groups are grown by asking the scheduler.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial

import tvm
import tvm_ffi
from tvm import ir, relax, s_tir, tirx

from ascend_sim.chips import Chip
from tilelang_ascend.frontends.fusion import grow_groups, just_in_time
from tilelang_ascend.frontends.relax.legalize import legalize
from tilelang_ascend.schedule import why_not_one_kernel
from tilelang_ascend.schedule.auto.read import SOURCE_LINE
from tilelang_ascend.tile_ir import substitute
from tilelang_ascend.tile_ir.exprs import nodes_of

_Group = list[relax.VarBinding]
_MOST_OPS = 48  # asking costs time in proportion to the group, once for each op that joins it
_LONGEST_NAME = 60


def fuse_ops(mod: tvm.IRModule, chip: Chip) -> tvm.IRModule:
    """`mod` legalised, with each `call_tir` a kernel and each reshape between kernels a view."""
    mod = legalize(relax.transform.DecomposeOpsForInference()(relax.transform.ConvertToDataflow(1)(mod)))
    mod = relax.transform.DeadCodeElimination()(relax.transform.CanonicalizeBindings()(mod))
    fuser = _Fuser(mod, chip)
    for name, func in mod.functions.items():
        if isinstance(func, relax.Function):
            blocks = [fuser.fused(b) if isinstance(b, relax.DataflowBlock) else b for b in func.body.blocks]
            body = relax.SeqExpr(blocks, func.body.body)
            fuser.builder.update_func(
                name, relax.Function(func.params, body, func.ret_ty, func.is_pure, func.attrs)
            )
    finish = [relax.transform.Normalize(), relax.transform.FuseTIR(), relax.transform.DeadCodeElimination()]
    return relax.transform.RewriteDataflowReshape()(tvm.transform.Sequential(finish)(fuser.builder.get()))


def is_call_to(expr: relax.Expr, op: str) -> bool:
    return isinstance(expr, ir.Call) and isinstance(expr.op, ir.Op) and expr.op.name == op


def _operands(binding: relax.VarBinding) -> list[relax.Var]:
    return list(relax.analysis.free_vars(binding.value))


def _is_kernel(binding: relax.Binding) -> bool:
    return is_call_to(binding.value, "relax.call_tir") and isinstance(binding.var.ty, relax.TensorType)


def _reads_from(binding: relax.Binding, group: _Group) -> bool:
    are_kernels = _is_kernel(binding) and _is_kernel(group[0])
    return are_kernels and not {each.var for each in group}.isdisjoint(_operands(binding))


def _reduces(func: tirx.PrimFunc) -> bool:
    return any(block.init is not None for block in nodes_of(s_tir.SBlock, func.body))


def _source_lines(func: tirx.PrimFunc) -> list[tuple[str, int]]:
    notes = func.body.block.annotations if isinstance(func.body, s_tir.SBlockRealize) else {}
    return [tuple(notes[SOURCE_LINE])] if SOURCE_LINE in notes else []


class _Fuser:
    def __init__(self, mod: tvm.IRModule, chip: Chip) -> None:
        self.builder = relax.BlockBuilder(mod)
        self._mod = mod
        self._chip = chip
        self._users: dict[relax.Var, set[relax.Var]] = defaultdict(set)
        self._verdicts: dict[int, bool] = {}

    def fused(self, block: relax.DataflowBlock) -> relax.DataflowBlock:
        constants, bindings = _with_named_constants(list(block.bindings))
        for binding in bindings:
            for operand in _operands(binding):
                self._users[operand].add(binding.var)
        if all(isinstance(binding, relax.VarBinding) for binding in bindings):
            bindings = _producers_just_in_time(bindings)
        # Asking after each op takes quadratic time, and ops that reduce nothing nearly always fuse.
        groups = grow_groups(bindings, _reads_from, partial(self._is_one_kernel, trusting=True))
        if not all(self._is_one_kernel(group) for group in groups if len(group) > 1):
            groups = grow_groups(bindings, _reads_from, self._is_one_kernel)
        return relax.DataflowBlock([*constants, *(b for group in groups for b in self._as_one_call(group))])

    def _is_view(self, binding: relax.VarBinding) -> bool:
        return relax.analysis.has_reshape_pattern(self._mod[binding.value.args[0]])

    def _is_one_kernel(self, group: _Group, trusting: bool = False) -> bool:
        if len(group) > _MOST_OPS:
            return False
        functions = [self._mod[binding.value.args[0]] for binding in group]
        if len({line for func in functions for line in _source_lines(func)}) > 1:
            return False  # a fault could name only one of them
        if (trusting and not any(map(_reduces, functions))) or all(map(self._is_view, group)):
            return True
        function, inputs, _ = self._outline(group)
        if relax.analysis.free_symbolic_vars(function):  # a size that no input's axis gives
            return False
        key = tvm_ffi.structural_hash(function)
        if key not in self._verdicts:
            builder = relax.BlockBuilder(
                tvm.IRModule({b.value.args[0]: self._mod[b.value.args[0]] for b in group})
            )
            name = builder.add_func(function, "group")
            params = [relax.Var(var.name, var.ty) for var in inputs]
            with builder.function("main", params):
                builder.emit_func_output(builder.emit(name(*params)))
            self._verdicts[key] = (
                why_not_one_kernel(relax.transform.FuseTIR()(builder.get())["group"], self._chip) is None
            )
        return self._verdicts[key]

    def _outline(self, group: _Group) -> tuple[relax.Function, list[relax.Var], list[relax.Var]]:
        """The group as a function, with the variables that it takes and gives."""
        defined = {binding.var for binding in group}
        inputs = list(
            dict.fromkeys(var for binding in group for var in _operands(binding) if var not in defined)
        )
        outputs = [
            b.var for b in group if not isinstance(b.var, relax.DataflowVar) or self._users[b.var] - defined
        ]
        builder = relax.BlockBuilder(self._mod)
        renamed = {var: relax.Var(var.name, var.ty) for var in inputs}
        with builder.function("group", list(renamed.values()), {"Primitive": True}, private=True):
            with builder.dataflow():
                for binding in group:
                    renamed[binding.var] = builder.emit(substitute(binding.value, renamed))
                results = [renamed[var] for var in outputs]
                result = builder.emit_output(results[0] if len(results) == 1 else results)
            name = builder.emit_func_output(result)
        return builder.get()[name], inputs, outputs

    def _as_one_call(self, group: _Group) -> _Group:
        """Reshapes at the group's ends stay outside it, where they cost nothing."""
        start, end = 0, len(group)
        while end > 1 and self._is_view(group[end - 1]):
            end -= 1
        while start < end - 1 and self._is_view(group[start]):
            start += 1
        if end - start == 1 or not self._is_one_kernel(group[start:end]):
            start, end = (0, end) if end - start > 1 else (0, 0)
        if end - start < 2:
            return group
        function, inputs, outputs = self._outline(group[start:end])
        ops = dict.fromkeys(b.value.args[0].name_hint.rstrip("0123456789") for b in group[start:end])
        name = self.builder.add_func(
            function, "_".join(op.removeprefix("tir_") for op in ops)[:_LONGEST_NAME]
        )
        call = self.builder.normalize(name(*inputs))
        if len(outputs) == 1:
            calls = [relax.VarBinding(outputs[0], call)]
        else:
            results = relax.DataflowVar("results", call.ty)
            calls = [relax.VarBinding(results, call)]
            calls += [relax.VarBinding(var, relax.TupleGetItem(results, i)) for i, var in enumerate(outputs)]
        return [*group[:start], *calls, *group[end:]]


def _with_named_constants(bindings: list[relax.Binding]) -> tuple[_Group, list[relax.Binding]]:
    """Bindings for the constants that kernels take, which FuseTIR needs as parameters, and the rest."""
    constants: _Group = []

    def named(operand: relax.Expr) -> relax.Expr:
        if isinstance(operand, relax.Var) or not isinstance(operand.ty, relax.TensorType):
            return operand
        constants.append(relax.VarBinding(relax.DataflowVar("constant", operand.ty), operand))
        return constants[-1].var

    def rebound(binding: relax.Binding) -> relax.Binding:
        if not is_call_to(call := binding.value, "relax.call_tir"):
            return binding
        args = [call.args[0], relax.Tuple([named(x) for x in call.args[1].fields]), *list(call.args)[2:]]
        return relax.VarBinding(binding.var, ir.Call(call.op, args, call.attrs, call.ty_args, ret_ty=call.ty))

    rest = [rebound(binding) for binding in bindings]
    return constants, rest


def _producers_just_in_time(bindings: list[relax.VarBinding]) -> list[relax.VarBinding]:
    producer = {binding.var: binding for binding in bindings}
    operands = {b.var: [var for var in _operands(b) if var in producer] for b in bindings}
    used = {var for found in operands.values() for var in found}
    return [producer[var] for var in just_in_time(operands, [var for var in producer if var not in used])]
