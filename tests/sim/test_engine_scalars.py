"""Scalar arithmetic and control flow, against NumPy's fixed-width types and plain Python."""

import itertools
import math

import numpy as np
import pytest

import ascend_sim


def call(signature, body, *args):
    return ascend_sim.run(f"func.func @f{signature} {{\n{body}\n}}", *args).outputs


def unsigned(function):
    return lambda a, b: function(a.view(np.uint8), b.view(np.uint8)).view(np.int8)


def exact(function):
    return lambda a, b: function(a.astype(np.float64), b).astype(np.int64).astype(np.int8)


INTEGER_OPS = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "divsi": exact(lambda a, b: np.trunc(a / b)),
    "remsi": exact(np.fmod),
    "floordivsi": exact(lambda a, b: np.floor(a / b)),
    "ceildivsi": exact(lambda a, b: np.ceil(a / b)),
    "divui": unsigned(np.floor_divide),
    "remui": unsigned(np.remainder),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "maxui": unsigned(np.maximum),
    "minui": unsigned(np.minimum),
    "shli": unsigned(np.left_shift),
    "shrui": unsigned(np.right_shift),
    "shrsi": np.right_shift,
}


@pytest.mark.parametrize("op", INTEGER_OPS)
def test_integers_have_their_types_width(op):
    edges = [-128, -7, -1, 1, 3, 7, 127]
    a, b = np.array(list(itertools.product([0, *edges], edges)), np.int8).T.copy()
    y = np.zeros_like(a)
    body = f"""affine.for %i = 0 to 56 {{
          %x = affine.load %a[%i] : memref<56xi8>
          %z = affine.load %b[%i] : memref<56xi8>
          %r = arith.{op} %x, %z : i8
          affine.store %r, %y[%i] : memref<56xi8>
        }}
        return"""
    call("(%a: memref<56xi8>, %b: memref<56xi8>, %y: memref<56xi8>)", body, a, b, y)
    np.testing.assert_array_equal(y, INTEGER_OPS[op](a, b))


@pytest.mark.parametrize(
    ("op", "source", "target", "value", "expected"),
    [
        ("arith.extsi", "i1", "i32", True, -1),
        ("arith.extui", "i8", "i32", -1, 255),
        ("arith.trunci", "i32", "i8", 384, -128),
        ("arith.index_cast", "index", "i1", 3, 1),
        ("arith.fptosi", "f32", "i32", -2.9, -2),
        ("arith.uitofp", "i32", "f32", -1, 2.0**32),
        ("arith.sitofp", "i64", "f32", 2**60 + 2**36 + 1, 2.0**60 + 2**37),
        ("arith.sitofp", "i32", "f16", -70000, -math.inf),
        ("arith.truncf", "f32", "f16", 1e6, math.inf),
        ("arith.truncf", "f32", "bf16", 1.01, 1.0078125),
        ("arith.bitcast", "f32", "i32", -2.0, -(2**30)),
    ],
)
def test_conversions(op, source, target, value, expected):
    body = f"%y = {op} %x : {source} to {target}\nreturn %y : {target}"
    assert call(f"(%x: {source}) -> {target}", body, value) == (expected,)


@pytest.mark.parametrize(
    ("op", "a", "b", "expected"),
    [
        ("arith.addf %a, %b", 2048, 1, 2048),
        ("arith.divf %a, %b", -1, 0, -math.inf),
        ("arith.remf %a, %b", -7, 4, -3),
        ("arith.maximumf %a, %b", 1, math.nan, math.nan),
        ("arith.maxnumf %a, %b", 1, math.nan, 1),
        ("math.sqrt %a", -1, 0, math.nan),
        ("math.exp %a", 1, 0, np.float16(math.e)),
        ("math.round %a", 2.5, 0, 3),
        ("math.roundeven %a", 2.5, 0, 2),
        ("math.atan2 %a, %b", 1, -1, np.float16(0.75 * math.pi)),
    ],
)
def test_floats_round_to_their_type_and_never_raise(op, a, b, expected):
    (actual,) = call("(%a: f16, %b: f16) -> f16", f"%y = {op} : f16\nreturn %y : f16", a, b)
    np.testing.assert_equal(actual, float(expected))


def test_comparisons_of_nan_and_of_unsigned_values():
    body = """%0 = arith.cmpf one, %x, %x : f32
        %1 = arith.cmpf ult, %x, %x : f32
        %zero = arith.constant 0 : i32
        %2 = arith.cmpi ult, %n, %zero : i32
        %3 = arith.cmpi slt, %n, %zero : i32
        return %0, %1, %2, %3 : i1, i1, i1, i1"""
    assert call("(%x: f32, %n: i32) -> (i1, i1, i1, i1)", body, math.nan, -1) == (0, 1, 0, 1)


CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(4))
FIBONACCI = {
    "for": """%r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0, %b = %c1) -> (index, index) {
          %s = arith.addi %a, %b : index
          scf.yield %b, %s : index, index
        }
        return %r#0 : index""",
    "while": """%r:3 = scf.while (%i = %n, %a = %c0, %b = %c1)
            : (index, index, index) -> (index, index, index) {
          %more = arith.cmpi sgt, %i, %c0 : index
          scf.condition(%more) %i, %a, %b : index, index, index
        } do {
        ^bb0(%i: index, %a: index, %b: index):
          %s = arith.addi %a, %b : index
          %j = arith.subi %i, %c1 : index
          scf.yield %j, %b, %s : index, index, index
        }
        return %r#1 : index""",
    "branches": """cf.br ^loop(%n, %c0, %c1 : index, index, index)
        ^done(%r: index):
          return %r : index
        ^loop(%i: index, %a: index, %b: index):
          %s = arith.addi %a, %b : index
          %j = arith.subi %i, %c1 : index
          %more = arith.cmpi sgt, %i, %c0 : index
          cf.cond_br %more, ^loop(%j, %b, %s : index, index, index), ^done(%a : index)""",
    "recursion": """%r = scf.index_switch %n -> index
        case 0 { scf.yield %c0 : index }
        case 1 { scf.yield %c1 : index }
        default {
          %i = arith.subi %n, %c1 : index
          %j = arith.subi %n, %c2 : index
          %a = func.call @f(%i) : (index) -> index
          %b = func.call @f(%j) : (index) -> index
          %s = arith.addi %a, %b : index
          scf.yield %s : index
        }
        return %r : index""",
}


@pytest.mark.parametrize("form", FIBONACCI)
def test_every_form_of_control_flow(form):
    text = f"func.func @f(%n: index) -> index {{\n{CONSTANTS}{FIBONACCI[form]}\n}}"
    assert [ascend_sim.run(text, n).outputs[0] for n in (0, 1, 2, 10)] == [0, 1, 1, 55]


def test_parallel_loops_and_affine_conditions():
    body = f"""{CONSTANTS}%sum = scf.parallel (%i, %j) = (%c0, %c1) to (%n, %n) step (%c1, %c2)
            init (%c0) -> index {{
          %v = affine.if affine_set<(i, j) : (i - j >= 0)>(%i, %j) -> index {{
            %p = affine.apply affine_map<(i, j) -> ((i - 7) floordiv 2 + (-j) mod 3)>(%i, %j)
            affine.yield %p : index
          }} else {{
            affine.yield %c3 : index
          }}
          scf.reduce(%v : index) {{
          ^bb0(%x: index, %y: index):
            %s = arith.addi %x, %y : index
            scf.reduce.return %s : index
          }}
        }}
        return %sum : index"""
    expected = sum((i - 7) // 2 + -j % 3 if i >= j else 3 for i in range(6) for j in range(1, 6, 2))
    assert call("(%n: index) -> index", body, 6) == (expected,)


def test_reshapes_of_memrefs_and_pointers_address_the_same_elements():
    a = np.arange(24, dtype=np.int32).reshape(4, 6)
    body = f"""{CONSTANTS}%e = memref.expand_shape %a [[0], [1, 2]] output_shape [4, 2, 3]
            : memref<4x6xi32> into memref<4x2x3xi32>
        %x = memref.load %e[%c3, %c1, %c0] : memref<4x2x3xi32>
        %f = memref.collapse_shape %e [[0, 1], [2]] : memref<4x2x3xi32> into memref<8x3xi32>
        %t = memref.transpose %f (i, j) -> (j, i) : memref<8x3xi32> to memref<3x8xi32, strided<[1, 3]>>
        %y = memref.load %t[%c2, %c3] : memref<3x8xi32, strided<[1, 3]>>
        %base = memref.extract_aligned_pointer_as_index %a : memref<4x6xi32> -> index
        %address = arith.index_cast %base : index to i64
        %p = llvm.inttoptr %address : i64 to !llvm.ptr
        %q = llvm.getelementptr %p[5] : (!llvm.ptr) -> !llvm.ptr, i32
        %z = llvm.load %q : !llvm.ptr -> i32
        return %x, %y, %z : i32, i32, i32"""
    assert call("(%a: memref<4x6xi32>) -> (i32, i32, i32)", body, a) == (21, 11, 5)
