"""The 950's vector functions, as written and as the vendor lowers them to `ave.hir`."""

import ml_dtypes
import numpy as np
import pytest
from sim.engine_kernels import ALIASES, INDICES, fault, kernel, memref, random

import ascend_sim
from ascend_sim import vendor

CHIP = "Ascend950PR_9589"
BOTH = pytest.mark.parametrize("lowered", [False, True], ids=["written", "lowered"])
V, MASK, ALL = "vector<64xf32>", "vector<64xi1>", "hivm.hir.pipe_barrier[<PIPE_ALL>]"
MEMBAR = 'annotation.mark %c0 {SYNC_IN_VF = "VV_ALL"} : index'


def on_950(text):
    body = text.removeprefix(ALIASES)
    return f'{ALIASES}module attributes {{hacc.target = #hacc.target<"{CHIP}">}} {{\n{body}}}'


def with_function(body, x, y, load=True, before_store=ALL):
    """A planned kernel that calls a vector function (%x, %y, %n, %s) on copies of x and y in UB."""
    ux, uy = memref(x, "ub"), memref(y, "ub")
    callee = f"""func.func @vf(%x: {ux}, %y: {uy}, %n: index, %s: f32) attributes {{
          hivm.func_core_type = #hivm.func_core_type<AIV>, hivm.vector_function, no_inline}} {{
        {INDICES}%zero = arith.constant 0.0 : f32
        {body.replace("!x", ux).replace("!y", uy)}
        return
    }}\n"""
    caller = f"""%arena = memref.alloc() : memref<16384xi8, #ub>
        %at = arith.constant 8192 : index
        %ux = memref.view %arena[%c0][] : !arena to {ux}
        %uy = memref.view %arena[%at][] : !arena to {uy}
        {"hivm.hir.load ins(%x!) outs(%ux!)" if load else ""}
        hivm.hir.load ins(%y!) outs(%uy!)
        {ALL}
        func.call @vf(%ux, %uy, %n, %s) {{hivm.vector_function, no_inline}} : (!ux, !uy, index, f32) -> ()
        {before_store}
        hivm.hir.store ins(%uy!) outs(%y!)"""
    return on_950(kernel(caller, scalars="%n: index, %s: f32", x=x, y=y) + callee)


def streaming(compute, result=V):
    """y[:n] = %r, where `compute` makes %r from a register %a of x."""
    return f"""scf.for %i = %c0 to %n step %c64 {{
          %left = arith.subi %n, %i : index
          %m = vector.create_mask %left : {MASK}
          %a = vector.transfer_read %x[%i], %zero, %m {{in_bounds = [true]}} : !x, {V}
          {compute}
          vector.transfer_write %r, %y[%i], %m {{in_bounds = [true]}} : {result}, !y
        }}"""


def run(text, *args, lowered=False):
    assert not ascend_sim.run(
        vendor.lower_hivm(text, planned=True, chip=CHIP).hivm if lowered else text, *args
    ).warnings


SCALED = f"%b = vector.broadcast %s : f32 to {V}\n"
CASES = {
    "native": (f"{SCALED}%p = arith.mulf %a, %b : {V}\n%r = math.exp %p : {V}", lambda x: np.exp(x * 0.5)),
    "numpy": (
        f"%p = math.absf %a : {V}\n%q = math.sqrt %p : {V}\n%r = arith.addf %q, %a : {V}",
        lambda x: abs(x) ** 0.5 + x,
    ),
    "select": (
        f"{SCALED}%p = arith.cmpf ogt, %a, %b : {V}\n%r = arith.select %p, %b, %a : {MASK}, {V}",
        lambda x: np.minimum(x, 0.5),
    ),
}


@BOTH
@pytest.mark.parametrize("case", CASES)
def test_a_masked_tail_leaves_the_rest_alone(case, lowered):
    x, y = random(200), np.full(200, 7, np.float32)
    run(with_function(streaming(CASES[case][0]), x, y), x, y, 150, 0.5, lowered=lowered)
    np.testing.assert_allclose(y[:150], CASES[case][1](x[:150].astype(np.float64)), rtol=1e-6, atol=1e-6)
    assert (y[150:] == 7).all()


@BOTH
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrowing_rounds_to_nearest(name, dtype, lowered):
    x, y = random(256), np.zeros(256, dtype)
    cast = f"%r = arith.truncf %a {{round_mode = #hfusion.round_mode<rint>}} : {V} to vector<64x{name}>"
    run(with_function(streaming(cast, f"vector<64x{name}>"), x, y), x, y, 256, 0, lowered=lowered)
    np.testing.assert_array_equal(y, x.astype(dtype))


def test_ops_on_constants_fold():
    x, y = random(64), np.zeros(64, np.float32)
    body = f"""%ones = arith.constant dense<1.0> : {V}
        %zeros = arith.constant dense<0.0> : {V}
        %b = arith.select %m, %ones, %zeros : {MASK}, {V}
        %r = arith.addf %a, %b : {V}"""
    run(with_function(streaming(body), x, y), x, y, 50, 0)
    np.testing.assert_array_equal(y[:50], x[:50] + 1)


def test_a_scalar_that_is_only_data_may_change_from_call_to_call():
    x, y = random(64), np.zeros(64, np.float32)
    text = with_function(streaming(f"{SCALED}%r = arith.addf %a, %b : {V}"), x, y)
    for scalar in (1.0, -3.0):
        run(text, x, y, 64, scalar)
        np.testing.assert_array_equal(y, x + np.float32(scalar))


def test_each_iteration_sees_what_the_one_before_stored():
    x, y = np.zeros(1, np.float32), abs(random(64))
    body = f"""scf.for %i = %c0 to %n step %c1 {{
          %a = vector.load %y[%c0] : !y, {V}
          %r = math.sqrt %a : {V}
          vector.store %r, %y[%c0] : !y, {V}
          {MEMBAR}
        }}"""
    expected = y.astype(np.float64) ** (1 / 8)
    run(with_function(body, x, y), x, y, 3, 0)
    np.testing.assert_allclose(y, expected, rtol=1e-6)


def summing(keep):
    return f"""%zeros = arith.constant dense<0.0> : {V}
        %sums = scf.for %i = %c0 to %n step %c64 iter_args(%sum = %zeros) -> {V} {{
          %left = arith.subi %n, %i : index
          %m = vector.create_mask %left : {MASK}
          %a = vector.transfer_read %x[%i], %zero, %m {{in_bounds = [true]}} : !x, {V}
          %kept = arith.select %m, %a, %zeros : {MASK}, {V}
          %next = arith.addf %sum, {keep} : {V}
          scf.yield %next : {V}
        }}
        %total = vector.reduction <add>, %sums : {V} into f32
        %scaled = arith.mulf %total, %s : f32
        memref.store %scaled, %y[%c0] : !y"""


def test_a_sum_must_not_count_on_the_padding_of_a_masked_read():
    x, y = random(100), np.zeros(1, np.float32)
    run(with_function(summing("%kept"), x, y), x, y, 100, 2.0)
    np.testing.assert_allclose(y, 2 * x.astype(np.float64).sum(), rtol=1e-5)
    assert "masked-off lanes" in fault(with_function(summing("%a"), x, y), x, y, 100, 2.0).message


def test_a_vector_function_is_checked_like_any_instruction():
    x, y = random(200), np.zeros(200, np.float32)
    body = streaming(CASES["numpy"][0])
    assert fault(with_function(body, x, y), x, y, 201, 0).kind == "out-of-bounds"
    assert fault(with_function(body, x, y, load=False), x, y, 70, 0).message.startswith("70 of the 200")
    race = fault(with_function(body, x, y, before_store=""), x, y, 70, 0)
    assert (race.kind, race.byte_range) == ("race", (8192, 8192 + 280))
    assert ascend_sim.estimate(with_function(body, x, y), 200, 0).flops == 600


def test_masks_pass_through_memory_as_bits():
    x, y = random(64), np.zeros(8, np.int8)
    body = f"""%bits = memref.view %y[%c0][] : !y to memref<64xi1, #ub>
        %zeros = arith.constant dense<0.0> : {V}
        %a = vector.load %x[%c0] : !x, {V}
        %p = arith.cmpf ogt, %a, %zeros : {V}
        vector.store %p, %bits[%c0] : memref<64xi1, #ub>, {MASK}
        {MEMBAR}
        %q = vector.load %bits[%c0] : memref<64xi1, #ub>, {MASK}
        %ones = arith.constant dense<true> : {MASK}
        %r = arith.xori %q, %ones : {MASK}
        vector.store %r, %bits[%c0] : memref<64xi1, #ub>, {MASK}"""
    run(with_function(body, x, y), x, y, 0, 0)
    assert y.tobytes() == np.packbits(x <= 0, bitorder="little").tobytes()


def test_a_gather_by_data_checks_its_indices():
    x, y = random(40), np.zeros(64, np.float32)
    body = f"""%m = vector.constant_mask [64] : {MASK}
        %a = vector.load %y[%c0] : !y, {V}
        %at = arith.fptosi %a : {V} to vector<64xi32>
        %r = vector.gather %x[%c0] [%at], %m, %a : !x, vector<64xi32>, {MASK}, {V} into {V}
        vector.store %r, %y[%c0] : !y, {V}"""
    order = y[:] = random(64, np.int32, low=0, high=40)
    run(with_function(body, x, y), x, y, 0, 0)
    np.testing.assert_array_equal(y, x[order])
    assert fault(with_function(body, x, y), x, np.full_like(y, 40), 0, 0).kind == "out-of-bounds"


@pytest.mark.parametrize("op", ["vector.scatter", "ave.hir.vscatter"])
def test_a_scatter_writes_its_active_lanes(op):
    x, y = random(64), np.zeros(64, np.float32)
    order = np.arange(64) * 5 % 63
    body = f"""%m = vector.constant_mask [40] : {MASK}
        %a = vector.load %x[%c0] : !x, {V}
        %at = arith.constant dense<{order.tolist()}> : vector<64xi32>
        {op} %y[%c1] [%at], %m, %a : !y, vector<64xi32>, {MASK}, {V}"""
    expected = y.copy()
    expected[1 + order[:40]] = x[:40]
    run(with_function(body, x, y), x, y, 0, 0)
    np.testing.assert_array_equal(y, expected)


@BOTH
@pytest.mark.parametrize(
    "signs, source, target", [("si2si", "i4", "i2"), ("si2ui", "i4", "u2"), ("ui2ui", "u4", "u2")]
)
def test_a_saturating_truncation_follows_its_signs(signs, source, target, lowered):
    x, y = random(64, np.int32, low=-90000, high=90000), np.zeros(64, np.int16)
    body = f"""%a = vector.load %x[%c0] : !x, vector<64xi32>
        %r = arith.trunci %a {{enable_saturate = true, unsigned_mode = #hfusion.unsigned_mode<{signs}>}}
            : vector<64xi32> to vector<64xi16>
        vector.store %r, %y[%c0] : !y, vector<64xi16>"""
    run(with_function(body, x, y), x, y, 0, 0, lowered=lowered)
    limits = np.iinfo(target)
    np.testing.assert_array_equal(
        y.view(target), x.view(source).astype(np.int64).clip(limits.min, limits.max)
    )


@BOTH
def test_an_unsigned_division_stays_unsigned(lowered):
    x, y = random(64, np.int32), random(64, np.int32, seed=1, low=1)
    body = """%a = vector.load %x[%c0] : !x, vector<64xi32>
        %b = vector.load %y[%c0] : !y, vector<64xi32>
        %r = arith.divui %a, %b : vector<64xi32>
        vector.store %r, %y[%c0] : !y, vector<64xi32>"""
    expected = x.view(np.uint32) // y.view(np.uint32)
    run(with_function(body, x, y), x, y, 0, 0, lowered=lowered)
    np.testing.assert_array_equal(y.view(np.uint32), expected)


def test_lanes_that_a_shuffle_drops_may_lie_past_the_end():
    x, y = random(32), np.zeros(64, np.float32)
    body = f"""%all = ave.hir.pge <ALL> : {MASK}
        %a = ave.hir.vload <NORM> %x[%c0] : !x into {V}
        %b = ave.hir.vneg %a, %all : {V}, {MASK}
        %low, %high = ave.hir.vintlv %a, %b : {V}, {V}
        ave.hir.masked_store <NORM_B32> %y[%c0], %all, HALF : !y, {MASK}, {V}"""
    run(with_function(body.replace("HALF", "%low"), x, y), x, y, 0, 0)
    np.testing.assert_array_equal(y, np.stack([x, -x], axis=1).ravel())
    assert fault(with_function(body.replace("HALF", "%high"), x, y), x, y, 0, 0).kind == "out-of-bounds"


def _access(name, memory, value):
    if name == "load":
        return f"{value} = vector.transfer_read %{memory}[%c0], %zero {{in_bounds = [true]}} : !{memory}, {V}"
    return f"vector.transfer_write {value}, %{memory}[%c0] {{in_bounds = [true]}} : {V}, !{memory}"


@BOTH
@pytest.mark.parametrize(
    ("earlier", "later", "needed"),
    [
        (_access("store", "x", "%b"), _access("load", "x", "%a"), "VST_VLD"),
        (_access("load", "x", "%a"), _access("store", "x", "%b"), "VLD_VST"),
    ],
    ids=["store then load", "load then store"],
)
def test_accesses_to_the_same_bytes_need_a_memory_barrier(earlier, later, needed, lowered):
    x, y = random(64), np.zeros(64, np.float32)

    def text(kind):
        mark = f'%o = arith.constant 0 : i64\nannotation.mark %o {{SYNC_IN_VF = "{kind}"}} : i64'
        return with_function(f"{SCALED}{earlier}\n{mark}\n{later}\n{_access('store', 'y', '%a')}", x, y)

    for kind in (needed, "VV_ALL"):
        run(text(kind), x, y, 64, 0.5, lowered=lowered)
        np.testing.assert_array_equal(y, 0.5 if needed == "VST_VLD" else x)
    with pytest.raises(ascend_sim.KernelFault, match=rf"(?s)race.*{needed}"):
        run(text("VST_VST"), x, y, 64, 0.5, lowered=lowered)


def test_barriers_between_buffers_that_the_vendor_laid_over_each_other_are_left_to_it():
    x, y = random(64), np.zeros(64, np.float32)
    accesses = [_access("load", "x", "%a"), _access("store", "y", "%b"), MEMBAR, _access("store", "y", "%a")]
    ours = with_function(SCALED + "\n".join(accesses), x, y, load=False).replace("[%at][]", "[%c0][]")
    assert fault(ours, x, y, 64, 0.5).kind == "race"
    cast = "%origin = arith.constant 0 : i64\n%arena = hivm.hir.pointer_cast(%origin)"
    run(ours.replace("%arena = memref.alloc()", cast), x, y, 64, 0.5)
