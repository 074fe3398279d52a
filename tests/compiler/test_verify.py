"""Malformed tile IR is refused at the boundary, by name and at its line. Its well-formed twin compiles."""

from dataclasses import fields, replace

import numpy as np
import pytest
from tvm import ir, tirx

import tilelang_ascend as tla
from tilelang_ascend import pipeline, tile_ir
from tilelang_ascend.tile_ir import OPS, Launch, Region, Space, TileOp, as_expr, debug_ops, named_op, sync_ops
from tilelang_ascend.tile_ir import signatures as s
from tilelang_ascend.tile_ir.vector_function import call
from tilelang_ascend.tile_ir.verify import verify

ELSEWHERE, HERE = (ir.Span(ir.SourceName("dialect.py"), line, line, 1, 1) for line in (3, 7))
ONE, ZERO = tirx.FloatImm("float32", 1), as_expr(0)


def tile(name, shape=(16, 32), dtype="float32", space=Space.UB):
    return Region.of(tile_ir.new_buffer(name, shape, dtype, space, ELSEWHERE))


GM = tile("G", space=Space.GM)
X, Y, HALF, MASK = tile("x"), tile("y"), tile("half", dtype="float16"), tile("mask", dtype="bool")
WORDS, TURNED = tile("words", dtype="int32"), tile("turned", (32, 16))
COLUMN, FLAT = tile("column", (16, 1)), tile("flat", (512,))
A, B = tile("a", space=Space.L1), tile("b", (32, 32), space=Space.L1)
C = tile("c", space=Space.L0C)
TILES = (X, Y, HALF, MASK, WORDS, TURNED, COLUMN, FLAT, A, B, C)


def kernel(*pieces):
    located = (replace(x, span=HERE) if isinstance(x, TileOp) else x for x in pieces)
    body = [*(tirx.AllocBuffer(x.buffer, span=ELSEWHERE) for x in TILES), *located]
    launch = Launch(ir.Var("block", "int32"), as_expr(1), ir.Var("core", "int32"), tile_ir.seq(body), HERE)
    func = tirx.PrimFunc([GM.buffer], launch.to_stmt(), span=HERE)
    return func.with_attr({"global_symbol": "main", "ascend.tile_level": True})


def refusal(make):
    with pytest.raises(tla.CompileError) as error:
        tla.lower(make())
    assert (error.value.location.file, error.value.location.line) == ("dialect.py", 7)
    return error.value.message


# A well-formed op, the fields that spoil it, and what the message then says.
OPS_TO_SPOIL = [
    (s.Copy(GM, X), {"source": ONE}, "`source` must be a region, not"),
    (s.Copy(GM, X), {"out": None}, "`out` must be a region, not None"),
    (s.Copy(GM, X), {"relu": "yes"}, "`relu` must be of type bool, not 'yes'"),
    (s.Copy(GM, X), {"out": TURNED}, "G (16, 32) does not match turned (32, 16)"),
    (s.Copy(GM, X), {"out": FLAT}, "its regions must have 1 axes, but that of G has 2"),
    (s.Copy(GM, X), {"source": replace(GM, axes=(1, 0))}, "its region of G does not follow"),
    (s.Copy(GM, X), {"source": replace(GM, axes=(None, 1))}, "leaves out an axis that is longer than 1"),
    (s.Atomic(X, GM, "add"), {"kind": "sub"}, "`kind` must be one of add, max, min, not 'sub'"),
    (s.Atomic(X, GM, "add"), {"out": Y}, "it updates GM, and y is on the chip"),
    (s.Copy(GM, X), {"relu": True}, "only a copy of an accumulator can apply a ReLU"),
    (s.Shift("shr", WORDS, as_expr(1), WORDS, round=True), {"name": "shl"}, "only a right shift rounds"),
    (s.Concat((X,), Y, dim=0), {"parts": ()}, "too few parts"),
    (
        s.Deinterleave(X, Y.narrowed(1, 0, 16), 2, "CHANNEL_0"),
        {"index_mode": "ALL_CHANNELS"},
        "it has 1 outputs",
    ),
    (s.BinaryOp("add", X, COLUMN, Y), {"y": HALF}, "one dtype, not float32 and float16"),
    (s.BinaryOp("add", X, ONE, Y), {"y": as_expr(1)}, "one dtype, not float32 and int32"),
    (s.BinaryOp("add", X, ONE, Y), {"y": 1.0}, "`y` must be a region or a scalar, not 1.0"),
    (s.BinaryOp("add", X, ONE, Y), {"y": X.buffer}, "is not a scalar"),
    (s.BinaryOp("add", X, X, Y), {"out": COLUMN}, "x (16, 32) does not match column (16, 1)"),
    (s.BinaryOp("add", X, X, Y), {"name": "plus"}, "the op table has no such op"),
    (s.BinaryOp("add", X, X, Y), {"name": "exp"}, "its signature is UnaryOp, not BinaryOp"),
    (s.Cast(X, HALF), {"round_mode": "nearest"}, "`round_mode` must be one of rint, round"),
    (s.Bitcast(X, WORDS), {"out": HALF}, "float32 and float16 differ in width"),
    (s.Compare(X, ONE, MASK, "lt"), {"out": Y}, "`out` must be bool, not float32"),
    (s.Select(MASK, X, ONE, Y), {"mask": X}, "`mask` must be bool, not float32"),
    (s.Gather(X, WORDS, Y), {"indices": X}, "`indices` must be of integers, not float32"),
    (s.Reduce(X, COLUMN, (1,), "sum"), {"dims": (2,)}, "it works along [2], but has only 2 axes"),
    (s.Reduce(X, COLUMN, (1,), "sum"), {"dims": [1]}, "`dims` must be a tuple, each of type int"),
    (s.Reduce(X, COLUMN, (1,), "sum"), {"out": Y}, "y must have extent 1 on the reduced axes"),
    (s.Reduce(X, COLUMN, (1,), "max"), {"indices": WORDS}, "the mode max gives no indices"),
    (s.Flip(X, Y, dim=np.int64(1)), {"dim": 1.0}, "`dim` must be of type int, not 1.0"),
    (s.Scan("cumsum", X, Y, dim=0), {"dim": -1}, "it works along [-1]"),
    (s.Arange(X, 0, (32, 1)), {"steps": (1,)}, "it has 1 parameters for 2 axes"),
    (s.Transpose(X, TURNED, (1, 0)), {"permutation": (1, 1)}, "(1, 1) is not a permutation"),
    (s.Transpose(X, TURNED, (1, 0)), {"out": Y}, "x (16, 32) does not match y (16, 32)"),
    (s.Reshape(X, FLAT), {"out": COLUMN}, "x has 512 elements, but column has 16"),
    (s.Gemm(A, B, C, True, 16, 32, 32), {"init": 1}, "`init` must be bool, not int32"),
    (s.Gemm(A, B, C, True, 16, 32, 32), {"k": ONE}, "`k` must be of integers, not float32"),
    (s.Gemm(A, B, C, True, 16, 32, 32), {"m": A}, "`m` must be a scalar, not the region of a"),
    (s.Gemm(A, B, C, True, 16, 32, 32), {"b": FLAT}, "must have 2 axes, but that of flat has 1"),
    (sync_ops.PipeBarrier("PIPE_V"), {"pipe": "V"}, "`pipe` must be one of PIPE_S, PIPE_V"),
    (debug_ops.Print((X,), ("x is ", ""), ("",)), {"texts": ("x",)}, "each format needs a value"),
    (debug_ops.Assert(True, "never"), {"shown": (ZERO,)}, "each value that it shows needs a label"),
]


@pytest.mark.parametrize(("op", "spoilt", "problem"), OPS_TO_SPOIL, ids=lambda x: getattr(x, "name", ""))
def test_a_malformed_op_is_refused(op, spoilt, problem):
    assert "func.func @main" in tla.lower(kernel(op))
    bad = replace(op, **spoilt)
    message = refusal(lambda: kernel(bad))
    assert message.startswith(f"malformed op `{bad.name}`: ") and problem in message


def raw_barrier(args=(), **attrs):
    attrs = {"_operands": "[0, 0, []]", **attrs}
    return tirx.Evaluate(ir.Call("tirx.ascend.pipe_barrier", list(args), attrs=attrs, ret_ty="void"), HERE)


def bind(var, value=ZERO):
    return tirx.Bind(var, value, HERE)


def loop(var, *body, kind=tirx.ForKind.SERIAL, **notes):
    return tirx.For(var, ZERO, as_expr(4), kind, tile_ir.seq(body), None, notes, span=HERE)


def store(index, span=HERE):
    return tirx.BufferStore(FLAT.buffer, ONE, [index], span)


def allocation(shape=(8,), space=Space.UB, **notes):
    return tirx.AllocBuffer(tile_ir.new_buffer("t", shape, "float32", space), notes, HERE)


def in_registers(dtype):
    memory, register = tile("memory", (64,)), tile("register", (64,), dtype)
    body = [tirx.AllocBuffer(register.buffer), s.UnaryOp("abs", register, memory, span=HERE)]
    return call(tile_ir.seq(body), 64, [], [(memory.buffer, FLAT)], HERE)


VAR = ir.Var("i", "int32")
BARRIER = raw_barrier(pipe="PIPE_ALL")
# Well-formed statements, their malformed twins, and what the message says.
STATEMENTS = [
    ([BARRIER], [raw_barrier(pipee="PIPE_V")], "op `pipe_barrier`: it has no attribute `pipee`"),
    ([BARRIER], [raw_barrier()], "op `pipe_barrier`: the attribute `pipe` is missing"),
    ([BARRIER], [raw_barrier(pipe=1)], "op `pipe_barrier`: `pipe` must be one of"),
    ([BARRIER], [raw_barrier([ZERO], pipe="PIPE_V")], "its parameters are (), but it has 1"),
    ([BARRIER], [raw_barrier(_operands="")], "op `pipe_barrier`: this call is not what TileOp.to_stmt gives"),
    ([bind(VAR), store(VAR)], [store(VAR), bind(VAR)], "`i` has no value here"),
    ([loop(VAR, store(VAR))], [loop(VAR, BARRIER), store(VAR)], "`i` has no value here"),
    ([bind(VAR)], [bind(VAR, VAR + 1)], "`i` has no value here"),
    ([s.Copy(X, Y)], [s.Copy(X, tile("stray"))], "`stray` has no value here"),
    ([bind(VAR)], [loop(VAR, BARRIER), bind(VAR)], "`i` is bound twice"),
    ([loop(VAR, BARRIER)], [loop(VAR, BARRIER, kind=tirx.ForKind.UNROLLED)], "must be serial or parallel"),
    ([allocation()], [allocation(space=Space.GM)], "t cannot be allocated in 'global'"),
    ([allocation(address=0)], [allocation(adress=0)], "BufferNotes has no `adress`"),
    ([allocation(address=0)], [allocation(address="0")], "`address` must be of type int, not '0'"),
    ([loop(VAR, BARRIER, num_stages=2)], [loop(VAR, BARRIER, stages=2)], "LoopNotes has no `stages`"),
    ([bind(VAR), allocation()], [bind(VAR), allocation([VAR])], "a shape that is not static"),
    ([BARRIER], [tirx.While(VAR < 0, BARRIER, HERE)], "is not a statement of the tile IR"),
    ([BARRIER], [tirx.Evaluate(tirx.exp(ONE), HERE)], "is not a statement of the tile IR"),
    ([in_registers("float32")], [in_registers("int32")], "op `abs`: its operands must have one dtype"),
]


@pytest.mark.parametrize(
    ("good", "bad", "problem"), STATEMENTS, ids=lambda x: x if isinstance(x, str) else ""
)
def test_a_malformed_statement_is_refused(good, bad, problem):
    assert "func.func @main" in tla.lower(kernel(*good), chip="Ascend950PR")
    assert problem in refusal(lambda: kernel(*bad))


def test_a_let_binds_its_own_variable():
    verify(kernel(store(tirx.Let(VAR, ZERO, VAR + 1))))
    with pytest.raises(tla.CompileError, match="`i` has no value here"):
        verify(kernel(store(tirx.Let(ir.Var("j", "int32"), ZERO, VAR + 1))))


def test_a_kernel_is_a_launch_on_tensors_in_gm():
    func = kernel(BARRIER)
    assert "its body is not a Launch" in refusal(lambda: func.with_body(BARRIER, HERE))
    on_chip = tirx.PrimFunc(
        [tile_ir.new_buffer("u", [8], "int32", Space.UB, HERE)], func.body, attrs=func.attrs
    )
    assert "`ascend.swizzle` must be of type int" in refusal(lambda: func.with_attr("ascend.swizzle", "8"))
    assert "the parameter u is not in GM" in refusal(lambda: on_chip)


@pytest.mark.parametrize("stmt", [store(ZERO, None), s.Copy(X, Y).to_stmt()], ids=["store", "op"])
def test_work_needs_a_span(stmt):
    with pytest.raises(tla.CompileError, match="has no span"):
        verify(kernel(stmt))


def test_an_op_made_by_name_is_held_to_its_signature():
    assert isinstance(named_op("add", [X, X], [Y]), s.BinaryOp)
    assert "its inputs are (x, y), but it has 1" in refusal(lambda: named_op("add", [X], [Y], span=HERE))
    assert "no attribute `axis`" in refusal(lambda: named_op("flip", [X], [Y], span=HERE, axis=0))


def test_an_op_keeps_its_fields_through_tir():
    events = tuple(map(as_expr, range(7)))
    ops = [op for op, _, _ in OPS_TO_SPOIL] + [
        s.GemmMx(A, B, C, True, 1, 2, 3, a_scales=X, b_scales=Y, unit_flag="keep", events=events),
        s.Deinterleave(X, Y, 3, "ALL_CHANNELS", (HALF, MASK)),
        sync_ops.CoreWait(3, "PIPE_S", channel="ring", awaits="tile", if_stuck="stuck"),
    ]

    def described(value):
        if isinstance(value, tuple):
            return [described(each) for each in value]
        if isinstance(value, Region):
            return value.name, value.static_shape
        return value.value if isinstance(value, tirx.IntImm | tirx.FloatImm) else value

    for op in ops:
        again = TileOp.of(op.to_stmt())
        assert type(again) is type(op)
        for field in fields(op):
            assert described(getattr(again, field.name)) == described(getattr(op, field.name)), field.name


def test_every_signature_has_its_row():
    classes = [each for each in vars(s).values() if isinstance(each, type) and issubclass(each, TileOp)]
    for signature in classes:
        assert any(issubclass(info.signature, signature) for info in OPS.values())
        if "name" in vars(signature):
            assert OPS[signature.name].signature is signature


def test_the_suite_verifies_what_each_pass_returns():
    broken = kernel(store(VAR), s.Copy(GM, X))
    run = next(each for each in pipeline.LEGALIZE if each.__name__ == "place_buffers")
    with pytest.raises(AssertionError, match="place_buffers broke the tile IR"):
        run(broken, tla.options.make_options())
