"""The 950 passes tiles between its cube and vector cores on chip, and those accesses are checked too."""

import re

import numpy as np
import pytest

import ascend_sim
from ascend_sim import vendor

CHIP = "Ascend950PR_9589"
CORE = "hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>, hivm.part_of_mix, hivm.func_core_type"


def kernel(split, planned):
    """The vector cores put A into L1, the cube multiplies it by B, and they each store a half of C."""
    rows, columns = (16, 32) if split == "ROW_SPLIT" else (32, 16)

    def shared(name, kind, space, number):
        if planned:
            arena = f"memref<8192xi8, #{space}>"
            view = f"%{name} = memref.view %{space}[%c0][] : {arena} to {kind}"
            return f"%{space} = memref.alloc() : {arena}\n{view}"
        mark = f"hivm.tightly_coupled_buffer = #hivm.tightly_coupled_buffer<{number}>"
        return f"%{name} = memref.alloc() : {kind}\nannotation.mark %{name} {{{mark}}} : {kind}"

    def own(name, kind, space):
        if planned and space != "cc":
            return f"%{name} = memref.view %{space}[%c4096][] : memref<8192xi8, #{space}> to {kind}"
        return shared(name, kind, space, 0) if planned else f"%{name} = memref.alloc() : {kind}"

    def flag(op, source, target, event=0):
        return f"hivm.hir.{op}_flag[<PIPE_{source}>, <PIPE_{target}>, <EVENT_ID{event}>]" * planned

    def sync(source, target):
        return f"{flag('set', source, target)}\n{flag('wait', source, target)}"

    start = "\n".join(
        [
            *(f"%c{n} = arith.constant {n} : index" for n in (0, 16, 32, 4096)),
            shared("a", "!l1", "l1", 0),
            shared("half", "!half", "ub", 1),
        ]
    )
    return f"""
    #gm = #hivm.address_space<gm>
    #ub = #hivm.address_space<ub>
    #l1 = #hivm.address_space<cbuf>
    #cc = #hivm.address_space<cc>
    !fractals = memref<2x2x16x16xf16, #gm>
    !b = memref<32x32xf16, #gm>
    !c = memref<32x32xf32, #gm>
    !l1 = memref<2x2x16x16xf16, #l1>
    !total = memref<2x2x16x16xf32, #cc>
    !half = memref<{rows}x{columns}xf32, #ub>
    !column = memref<1x2x16x16xf16, #ub>
    !from = memref<1x2x16x16xf16, strided<[512, 256, 16, 1], offset: ?>, #gm>
    !to = memref<1x2x16x16xf16, strided<[512, 256, 16, 1], offset: ?>, #l1>
    !out = memref<{rows}x{columns}xf32, strided<[32, 1], offset: ?>, #gm>
    module attributes {{hacc.target = #hacc.target<"{CHIP}">,
        hivm.module_core_type = #hivm.module_core_type<MIX>}} {{
      func.func @k_mix_aic(%A: !fractals, %B: !b, %C: !c) attributes {{{CORE} = #hivm.func_core_type<AIC>}} {{
        {start}
        {own("b", "!l1", "l1")}
        {own("total", "!total", "cc")}
        %true = arith.constant true
        {flag("set", "M", "MTE1", 0)} {flag("set", "M", "MTE1", 1)}
        hivm.hir.nd2nz {{dst_continuous}} ins(%B : !b) outs(%b : !l1)
        {sync("MTE2", "MTE1")}
        hivm.hir.sync_block_wait[<CUBE>, <PIPE_MTE3>, <PIPE_MTE1>] flag = 1
        hivm.hir.mmadL1 ins(%a, %b, %true, %c32, %c32, %c32 : !l1, !l1, i1, index, index, index)
            outs(%total : !total)
        {sync("M", "FIX")}
        hivm.hir.fixpipe {{dma_mode = #hivm.dma_mode<nz2nd>}} ins(%total : !total) outs(%half : !half)
            dual_dst_mode = <{split}>
        hivm.hir.sync_block_set[<CUBE>, <PIPE_FIX>, <PIPE_MTE3>] flag = 0
        {flag("wait", "M", "MTE1", 0)} {flag("wait", "M", "MTE1", 1)}
        return
      }}
      func.func @k_mix_aiv(%A: !fractals, %B: !b, %C: !c) attributes {{{CORE} = #hivm.func_core_type<AIV>}} {{
        {start}
        {own("column", "!column", "ub")}
        %id = hivm.hir.get_sub_block_idx -> i64
        %core = arith.index_cast %id : i64 to index
        %from = memref.subview %A[%core, 0, 0, 0] [1, 2, 16, 16] [1, 1, 1, 1] : !fractals to !from
        %to = memref.subview %a[%core, 0, 0, 0] [1, 2, 16, 16] [1, 1, 1, 1] : !l1 to !to
        hivm.hir.load ins(%from : !from) outs(%column : !column)
        {sync("MTE2", "MTE3")}
        hivm.hir.copy ins(%column : !column) outs(%to : !to)
        hivm.hir.sync_block_set[<VECTOR>, <PIPE_MTE3>, <PIPE_MTE1>] flag = 1
        hivm.hir.sync_block_wait[<VECTOR>, <PIPE_FIX>, <PIPE_MTE3>] flag = 0
        %first = arith.muli %core, %c16 : index
        %out = memref.subview %C[{"%first, 0" if rows == 16 else "0, %first"}]
            [{rows}, {columns}] [1, 1] : !c to !out
        hivm.hir.store ins(%half : !half) outs(%out : !out)
        return
      }}
    }}"""


def check(text):
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32)).astype(np.float16)
    c = np.zeros((32, 32), np.float32)
    fractals = a.reshape(2, 16, 2, 16).transpose(2, 0, 1, 3)
    assert not ascend_sim.run(text, fractals, b, c, chip=CHIP).warnings
    np.testing.assert_allclose(c, a.astype(np.float64) @ b, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("planned", [True, False], ids=["planned", "unplanned"])
@pytest.mark.parametrize("split", ["ROW_SPLIT", "COLUMN_SPLIT"])
def test_tiles_go_from_ub_to_l1_and_from_l0c_to_ub(split, planned):
    text = kernel(split, planned)
    check(text)
    check(vendor.lower_hivm(text, planned=planned, chip=CHIP).hivm)


@pytest.mark.parametrize("planned", [True, False], ids=["planned", "unplanned"])
@pytest.mark.parametrize(("flag", "buffer"), [(0, "UB"), (1, "L1")])
def test_a_missing_flag_is_a_race_in_the_other_cores_memory(flag, buffer, planned):
    with pytest.raises(ascend_sim.KernelFault) as caught:
        check(re.sub(rf"hivm.hir.sync_block.* flag = {flag}", "", kernel("ROW_SPLIT", planned)))
    races = [finding for finding in caught.value.findings if finding.kind == "race"]
    assert [(race.buffer, race.count) for race in races] == [(buffer, 2)]


def test_a_wait_on_another_pipe_does_not_protect_the_tile():
    text = kernel("ROW_SPLIT", planned=True).replace("<PIPE_FIX>, <PIPE_MTE3>", "<PIPE_FIX>, <PIPE_V>")
    with pytest.raises(ascend_sim.KernelFault, match="race"):
        check(text)


def test_the_atlas_a2_has_no_such_paths():
    with pytest.raises((ascend_sim.KernelFault, ascend_sim.UnsupportedError), match="950"):
        arrays = (
            np.ones((2, 2, 16, 16), np.float16),
            np.ones((32, 32), np.float16),
            np.ones((32, 32), np.float32),
        )
        ascend_sim.run(kernel("ROW_SPLIT", planned=True), *arrays, chip="Ascend910B1")


def test_a_fixpipe_can_choose_one_vector_core():
    text = kernel("ROW_SPLIT", planned=True).replace("dual_dst_mode = <ROW_SPLIT>", "")
    text = text.replace("<nz2nd>", "<nz2nd>, sub_block_idx = #hivm.fixpipe_sub_block<sub_block_1>")
    with pytest.raises(ascend_sim.KernelFault) as caught:
        check(text)
    # Only the first vector core finds nothing in its UB.
    assert [(x.kind, x.core, x.count) for x in caught.value.findings] == [
        ("uninitialized", "block 0 AIV0", 1)
    ]
