"""How a kernel's source is laid out changes the locations in its HIVM, and nothing else."""

import re
import textwrap

import numpy as np
import pytest
from kernel_text import execute, kernel_from
from plans import MANUAL_SYNC, Plan
from tvm import ir, tirx

import tilelang_ascend as tla
from tilelang_ascend.build import as_prim_func
from tilelang_ascend.options import make_options
from tilelang_ascend.probes import examples
from tilelang_ascend.schedule.to_tile_level import to_tile_level
from tilelang_ascend.tile_ir import changed, rewrite, walk
from tilelang_ascend.tracing.source import FunctionSource

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")
both_syncs = pytest.mark.parametrize("configs", [None, MANUAL_SYNC], ids=["auto", "manual"])
TENSORS = {"A": ((8, 250), "float32"), "I": ((8,), "int32"), "B": ((8, 256), "float32")}
PLACE = r'"[^"]*":\d+:\d+'
LOC = re.compile(rf' loc\(({PLACE}|"[^"]*"(\({PLACE}\))?)\)')
ONE_SPAN = ir.Span(ir.SourceName("one.py"), 1, 1, 1, 1)
ALLOCATE = 'x = T.alloc_ub((256,), "float32")'


def code(func, configs):
    return LOC.sub("", tla.lower(func, pass_configs=configs))


# What comes before, two lines to move, and what comes after.
PAIRS = {
    "a buffer that stays inside": (
        "",
        "a, b = T.alloc_ub((8,), 'int32'), T.alloc_ub((8,), 'int32')",
        "T.copy(I, a); T.vabs(a, b); T.copy(b, I)",
        "",
    ),
    "allocate and load": ("", ALLOCATE, "T.copy(A[0, 0], x)", "T.vexp(x, x)\nT.copy(x, B[0, :])"),
    "load and compute": (ALLOCATE, "T.copy(A[k, 0], x)", "T.vsigmoid(x, x)", "T.copy(x, B[k, :])"),
    "compute and store": (
        f"{ALLOCATE}\nT.copy(B[k, :], x)",
        "T.vclamp(x, x, 0, 1)",
        "T.copy(x, B[k, :])",
        "",
    ),
    "index and load": (ALLOCATE, "row = I[k]", "T.copy(A[row, 0], x)", "T.copy(x, B[k, :])"),
    "two products": (
        f"{ALLOCATE}\nw = T.alloc_ub((256,), 'float32')\nT.copy(A[k, 0], x)\nT.copy(A[0, 0], w)",
        "T.vmul(x, w, x)",
        "T.vmul(x, w, x)",
        "T.copy(x, B[k, :])",
    ),
}


@both_syncs
@pytest.mark.parametrize("pair", PAIRS)
def test_two_lines_may_move_into_a_helper_or_a_macro_or_onto_one_line(pair, configs):
    before, first, second, after = PAIRS[pair]
    given = ", ".join(["A", "I", "B", "k", *re.findall(r"^(\w+) =", before, re.MULTILINE)])
    call, result = (f"x = moved({given})", "x") if first == ALLOCATE else (f"moved({given})", "")
    helper = f"def moved({given}):\n    {first}\n    {second}\n    return {result}\n"

    def lowered(middle, **names):
        body = textwrap.indent("\n".join([before, middle, after]), "    ")
        return code(kernel_from(f"for k in T.Pipelined(8, num_stages=3):\n{body}", TENSORS, **names), configs)

    expected = lowered(f"{first}\n{second}")
    assert lowered(f"{first}; {second}") == expected
    assert lowered(call, moved=execute(helper)["moved"]) == expected
    assert lowered(call, moved=execute(f"@T.macro\n{helper}")["moved"]) == expected


# The kernels of a workload are traced only once. And manual sync refuses the prefill's dynamic grid.
TRACED = [name for name in examples.names("Ascend910B1") if not re.search(r"schedule|\.|varlen", name)]


@both_syncs
@pytest.mark.parametrize("name", TRACED)
def test_an_example_compiles_the_same_with_one_span_for_all_its_statements(name, configs, monkeypatch):
    expected = code(examples.case(name, "Ascend910B1").function(name), configs)
    monkeypatch.setattr(FunctionSource, "span", lambda *_: ONE_SPAN)
    func = examples.case(name, "Ascend910B1").function(name)
    assert func.span.source_name.name == "one.py"
    assert code(func, configs) == expected


@both_syncs
@pytest.mark.parametrize("name", [name for name in examples.names("Ascend910B1") if "schedule" in name])
def test_a_schedule_compiles_the_same_with_one_span_for_all_its_statements(name, configs):
    func = to_tile_level(as_prim_func(examples.case(name, "Ascend910B1").function(name)), make_options())
    body = rewrite(func.body, lambda stmt: [changed(stmt, span=ONE_SPAN)])
    assert code(func.with_body(body, ONE_SPAN), configs) == code(func, configs)


def test_with_manual_sync_the_compiler_adds_no_flag_between_the_authors_statements():
    helper = execute(f"def load(B):\n    {ALLOCATE}\n    T.copy(B[0, :], x)\n    return x\n")["load"]
    body = "x = load(B)\nfor k in T.unroll(2):\n    T.vexp(x, x)\nT.copy(x, B[1, :])"
    plan = Plan(kernel_from(body, TENSORS, load=helper), MANUAL_SYNC)
    assert plan.named("set_flag") == []
    assert [op for op in plan.named("pipe_barrier") if "PIPE_V" in str(op.to_stmt())] == []


@pytest.mark.parametrize(
    ("statement", "reference"),
    [
        ("T.vclamp(x, x, -1, 1)", lambda x: np.clip(x, -1, 1)),
        ("T.vcmp(x, 0, x, 'gt')", lambda x: x > 0),
        ("for i in T.Parallel(64):\n    x[i] = x[i] + 1\n    x[i] = x[i] * x[i]", lambda x: (x + 1) ** 2),
    ],
    ids=["clamp", "compare", "parallel"],
)
def test_with_manual_sync_the_compiler_orders_the_steps_of_one_statement(statement, reference):
    barrier = 'T.pipe_barrier("PIPE_ALL")'
    body = f"x = T.alloc_ub((64,), 'float32')\nT.copy(A, x)\n{barrier}\n{statement}\n{barrier}\nT.copy(x, B)"
    x = np.arange(-32, 32, dtype=np.float32)
    kernel = tla.compile(kernel_from(body, {"A": x, "B": x}), out_idx=[-1], pass_configs=MANUAL_SYNC)
    np.testing.assert_array_equal(kernel(x), reference(x))


def test_a_helper_never_gets_a_later_value_of_an_element_than_the_one_it_took():
    source = "def first(B, x):\n    old = x[0] + 1\n    T.copy(B[1, :], x)\n    T.fill(x, old)\n"
    body = f"{ALLOCATE}\nT.copy(B[0, :], x)\nfirst(B, x)\nT.copy(x, Out)"
    b = np.arange(512, dtype=np.float32).reshape(2, 256) + 7
    tensors = {"B": b, "Out": b[0]}
    with pytest.raises(tla.CompileError, match="takes an element of x, and uses it after a write"):
        kernel_from(body, tensors, first=execute(source)["first"])
    func = kernel_from(body, tensors, first=execute(f"@T.macro\n{source}")["first"])
    assert (tla.compile(func, out_idx=[-1])(b) == b[0, 0] + 1).all()


def test_the_function_that_defines_a_kernel_names_none_of_its_buffers():
    func = kernel_from("total: T.int32\nfor k in range(8):\n    total += I[k]\nI[0] = total", TENSORS)
    allocs = [stmt for stmt in walk(func.body) if isinstance(stmt, tirx.AllocBuffer)]
    assert [alloc.buffer.name for alloc in allocs] == ["total"]
