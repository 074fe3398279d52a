"""The parser against the vendor's generic printer, on untidy text, and on text that is wrong."""

import random
import re
from pathlib import Path

import pytest

from ascend_sim import vendor
from ascend_sim.errors import ParseError, UnsupportedError
from ascend_sim.files import MAX_TEXT_SIZE
from ascend_sim.mlir import AffineMap, DialectAttr, Loc, Position, parse
from ascend_sim.mlir.lexer import MAX_NESTING
from tools.vendor_checks import generic_form

SAMPLES = {path.stem: path.read_text() for path in (Path(__file__).parent / "syntax").glob("*.mlir")}


def comparable(attribute):
    if isinstance(attribute, AffineMap):  # MLIR simplifies maps as it reads them.
        return attribute(*range(37, 37 + 5 * (attribute.num_dims + attribute.num_symbols), 5))
    if isinstance(attribute, DialectAttr):
        return attribute.name, attribute.params or attribute.replace(" ", "")
    return attribute


def outline(module):
    """Everything about a module but its names and positions."""
    numbers, rows = {}, []
    for op in module.walk():
        blocks = [block for region in op.regions for block in region]
        for item in [*op.results, *blocks, *(value for block in blocks for value in block.args)]:
            numbers[item] = len(numbers)
    for op in module.walk():
        attrs = {name: comparable(value) for name, value in op.attrs.items()}
        types = [[value.type for value in block.args] for region in op.regions for block in region]
        uses = [numbers[item] for item in op.operands + op.successors]
        rows.append((op.name, uses, [value.type for value in op.results], attrs, types))
    return rows


@pytest.mark.parametrize("name", SAMPLES)
def test_custom_syntax_gives_the_vendors_generic_form(name):
    assert outline(parse(SAMPLES[name])) == outline(parse(generic_form(SAMPLES[name])))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_vendors_own_spelling_reads_the_same(name):
    with vendor.Workspace(SAMPLES[name], "k.mlir") as work:
        reprinted = work.opt(vendor.DEFAULT_CHIP, ["--mlir-print-debuginfo"])[0]
    assert [row[:3] for row in outline(parse(reprinted)) if "fixpipe" not in row[0]] == [
        row[:3] for row in outline(parse(SAMPLES[name])) if "fixpipe" not in row[0]
    ]


def test_the_sample_has_all_94_hivm_ops():
    assert len({op.name for op in parse(SAMPLES["hivm"]).walk() if op.name.startswith("hivm.")}) == 94


UNTIDY = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "colours": lambda text: text.replace("func.func", "\x1b[1;32mfunc.func\x1b[0m"),
    "tabs": lambda text: text.replace("  ", "\t"),
    "chinese comments": lambda text: text.replace("\n", ' // 搬运数据 {"<\n'),
    "banner": lambda text: (
        "// -----// IR Dump Before ConvertHIVMToStandard (convert-hivm-to-std) //----- //\n" + text
    ),
    "no last newline": lambda text: text + "// the end",
}


@pytest.mark.parametrize("change", UNTIDY)
def test_untidy_text_reads_like_clean_text(change):
    for text in SAMPLES.values():
        assert outline(parse(UNTIDY[change](text))) == outline(parse(text))


def test_operands_are_found_by_group():
    ops = {op.name: op for op in parse(SAMPLES["hivm"]).walk()}
    reduce, pad = ops["hivm.hir.vreduce"], ops["hivm.hir.vpad"]
    assert [value.name for value in reduce.group("dst")] == ["%col", "%icol"]
    assert reduce.operand("indices").name == "%i"
    assert ops["hivm.hir.vexp"].operand("temp_buffer") is None
    assert pad.mixed("low") == [0, pad.operand("low")]


def test_locations_keep_names_and_positions():
    text = """#file = loc("k.py":3:1)
    func.func @k(%a: i32 loc("a"(#file))) {
      %0 = arith.addi %a, %a : i32 loc("sum"("k.py":12:4))
      %1 = arith.addi %a, %a : i32 loc(callsite(#late at fused[unknown, #file]))
      return loc(#late)
    }
    #late = loc("inner.py":7:2)"""
    for form in (
        text,
        generic_form(text.replace("callsite(#late", 'callsite("inner.py":7:2'), locations=True),
    ):
        body = parse(form).body.ops[0].body
        assert body.args[0].loc == Loc(Position("k.py", 3, 1), "a")
        assert [op.loc for op in body.ops] == [
            Loc(Position("k.py", 12, 4), "sum"),
            Loc(Position("inner.py", 7, 2)),
            Loc(Position("inner.py", 7, 2)),
        ]
    assert parse(text, "k.mlir").body.ops[0].body.ops[1].position == Position("k.mlir", 4, 12)


def test_a_device_spec_becomes_a_dictionary():
    entries = '#dlti.dl_entry<"UB_SIZE", 1572864 : i32>, #dlti.dl_entry<"ARCH", "dav-c220">'
    spec = f'#dlti.target_system_spec<"NPU" : #hacc.target_device_spec<{entries}>>'
    text = f"module attributes {{s = {spec}}} {{}}"
    assert parse(text).attrs["s"].params["NPU"].params == {"UB_SIZE": 1572864, "ARCH": "dav-c220"}


def test_constants_come_from_resources():
    text = """func.func @k() { %0 = arith.constant dense_resource<w> : tensor<2xf32>  return }
    {-# dialect_resources: { builtin: { w: "0x040000000000803F000000C0" } } #-}"""
    assert parse(text).body.ops[0].body.ops[0].attrs["value"].values == (1.0, -2.0)


# One line of a function's body, with a ¦ where the caret belongs, and words of the message.
MISTAKES = [
    ("%0 = arith.addf %x, ¦%i : f32", "has the type i32, but is used as f32"),
    ("%0 = arith.addf %x, ¦%nobody : f32", "not defined"),
    ("%0 = arith.addf %x, ¦%0 : f32", "used before it is defined"),
    ("¦%x = arith.addf %x, %x : f32", "defined twice"),
    ("%0 = ¦arith.addi %x, %x : f32", "takes integers"),
    ("%0 = ¦arith.extf %x : f32 to f16", "cannot convert"),
    ("%0 = arith.constant ¦1 : f32", "decimal point"),
    ("%0 = arith.constant ¦300 : i8", "does not fit"),
    ("%0 = arith.cmpi ¦less, %i, %i : i32", "expected one of eq"),
    ("¦%0:2 = arith.negf %x : f32", "1 results here, but 2"),
    ("%0 = memref.alloc() : ¦!nothing", "alias !nothing is not defined"),
    ("%0 = ¦memref.alloc() : memref<?xf32>", "1 dynamic sizes"),
    ("%0 = ¦memref.load %m[%n] : memref<4x8xf32>", "needs 2 indices"),
    ("%0 = ¦memref.subview %m[0, 0] [2, 8] [1, 1] : memref<4x8xf32> to memref<4x8xf32>", "do not give"),
    ("hivm.hir.pipe_barrier[¦<PIPE_Q>]", "it takes PIPE_S"),
    ("hivm.hir.set_flag[<PIPE_V>, <PIPE_S>, ¦<EVENT_ID8>]", "EVENT_ID7"),
    ("hivm.hir.vexp ins(%m : memref<4x8xf32>) ¦out(%m : memref<4x8xf32>)", "expected 'outs'"),
    ("¦hivm.hir.vadd ins(%m : memref<4x8xf32>) outs(%m : memref<4x8xf32>)", "takes 2 inputs"),
    ("¦hivm.hir.vadd ins(%m, %i : memref<4x8xf32>, i32) outs(%m : memref<4x8xf32>)", "element types"),
    ("¦hivm.hir.vexp ins(%col : memref<4x1xf32>) outs(%m : memref<4x8xf32>)", "broadcast = [...]"),
    (
        "¦hivm.hir.vreduce <sum> ins(%m : memref<4x8xf32>) outs(%col : memref<4x1xf32>) reduce_dims = [0]",
        "size 1",
    ),
    ('¦"hivm.hir.pipe_barrier"() : () -> ()', "needs the attribute 'pipe'"),
    ('%0 = ¦"arith.addf"(%x) : (f32) -> f32', "lhs, rhs"),
    ("%0 = ¦scf.if %c -> f32 { scf.yield %x : f32 }", "needs an 'else'"),
    ("scf.for %k = %n to %n step %n { ¦scf.yield %x : f32 }", "yields (f32), but ()"),
    ("scf.if %c { ¦func.return }", "last op"),
    ("¦func.call @nowhere() : () -> ()", "no function @nowhere"),
    ("cf.br ¦^nowhere ^next:", "not defined"),
    (
        "cf.cond_br %c, ^a, ^b ^a: %0 = arith.negf %x : f32 cf.br ^b ^b: %1 = ¦arith.negf %0 : f32",
        "every path",
    ),
    ("¦return %x : f32 ^next:", "returns (f32)"),
    ("%0 = arith.negf %x ¦\uff1a f32", "expected ':'"),
]


@pytest.mark.parametrize(("line", "words"), MISTAKES)
def test_a_mistake_is_reported_at_its_place(line, words):
    header = "func.func @k(%x: f32, %i: i32, %n: index, %c: i1, %m: memref<4x8xf32>, %col: memref<4x1xf32>) {"
    text = f"{header}\n{line.replace('¦', '')}\nreturn\n}}"
    with pytest.raises(ParseError, match=re.escape(words)) as caught:
        parse(text, "k.mlir")
    assert str(caught.value).startswith(f"k.mlir:2:{line.index('¦') + 1}: ")
    assert str(caught.value).endswith("^")
    with pytest.raises(vendor.VendorError):
        generic_form(text)


def test_an_unknown_op_is_refused_with_a_suggestion():
    with pytest.raises(UnsupportedError, match=r"2:3: .*did you mean hivm.hir.set_flag"):
        parse("func.func @k() {\n  hivm.hir.setflag[]\n}")


def test_text_cut_off_anywhere_is_a_parse_error():
    text = SAMPLES["upstream"].rstrip()
    for end in range(text.index("{", text.index("module")), len(text), 41):
        with pytest.raises(ParseError) as caught:
            parse(text[:end])
        assert 0 < caught.value.line <= text[:end].count("\n") + 1


@pytest.mark.parametrize(
    "text",
    [
        "module {" * 5000,
        "#a = " + "[" * 5000,
        "#a = " + "{a = " * 5000,
        "#a = " + "#a.b<c = " * 200 + "1" + ">" * 200,
        "!a = " + "(" * 5000,
        "!a = " + "tensor<" * 5000,
        "#a = loc(" + '"a"(' * 5000,
        "#a = affine_map<(d) -> (" + "-(" * 5000,
        "#a = affine_map<(d) -> (" + "d + " * 5000,
        "#a = dense<" + "[" * 5000,
    ],
    ids=lambda text: text[:30],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(ParseError, match=f"{MAX_NESTING} levels|operators"):
        parse(text)


def test_huge_text_is_refused():
    with pytest.raises(ParseError, match="64 MiB"):
        parse(" " * (MAX_TEXT_SIZE + 1))


def mutants(text, rng):
    """Copies of `text` with a few tokens dropped, doubled, swapped or replaced by odd ones."""
    tokens = re.findall(r"[%#!@^]?[\w.]+|\s+|.", text)
    odd = [
        "9" * 30,
        "-1",
        "0",
        "?",
        '"',
        "\0",
        "é",
        "1.5",
        "[]",
        "{}",
        "()",
        "unit",
        "f32",
        "index",
        "%",
        "0x",
    ]
    while True:
        changed = list(tokens)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(changed))
            alike = [token for token in rng.sample(tokens, 40) if token[:1] == changed[at][:1]]
            changed[at] = rng.choice(["", changed[at] * 2, rng.choice(tokens), rng.choice(odd), *alike[:3]])
        yield "".join(changed)


def functions(text):
    """Each function of a sample on its own, with the aliases."""
    aliases = "".join(re.findall(r"^[#!].*\n", text, re.M))
    return [
        aliases + found[0] for found in re.finditer(r'^( *)"?func\.func.*\{\n(?s:.*?)^\1\}.*', text, re.M)
    ]


@pytest.mark.parametrize("name", SAMPLES)
def test_fuzzed_text_raises_only_located_errors(name):
    rng = random.Random(name)
    refused = 0
    for text in functions(SAMPLES[name]) + functions(generic_form(SAMPLES[name])):
        for _, mutant in zip(range(60), mutants(text, rng), strict=False):
            try:
                parse(mutant)
            except (ParseError, UnsupportedError) as error:
                assert error.line > 0 and error.column > 0
                refused += 1
    assert refused > 100
