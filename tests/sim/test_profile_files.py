import csv
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from matplotlib.image import imread
from timing_kernels import cube_then_vector, gemm

import ascend_sim
from ascend_sim import estimate
from ascend_sim.report import roofline
from tools.calibration.hand_kernels import add, read_only
from tools.calibration.hivm_text import Kernel

FILES = {
    "roofline.png",
    "occupancy.png",
    "report.html",
    "trace.json",
    "OpBasicInfo.csv",
    "PipeUtilization.csv",
}
ATTACK = "=</script><script>console.error(1)</script><img src=x>$\\\\oops$"  # as MLIR spells it

# Uses every control of the page, as a reader would.
DRIVER = """<script>
const before = $("span").textContent, canvas = $("timeline"), at = canvas.getBoundingClientRect();
$("in").click(); $("in").click(); $("out").click();
const zoomed = $("span").textContent !== before;
for (const target of [canvas, $("memory")]) {
  target.dispatchEvent(new WheelEvent("wheel", {deltaY: -200, clientX: at.left + 400, cancelable: true}));
  target.dispatchEvent(new PointerEvent("pointermove", {buttons: 1, movementX: 40}));
}
$("core").selectedIndex = data.cores.length - 1; $("core").dispatchEvent(new Event("change"));
$("all").click();
const row = core.lanes.findIndex((lane) => lane.start.length), lane = core.lanes[row];
const tip = describeBar(lane.start[0] + lane.length[0] / 2, AXIS + row * LANE + 1);
const pixels = (c) => c.getContext("2d").getImageData(LEFT, AXIS, c.width - LEFT, 99).data.buffer;
document.title = JSON.stringify({zoomed, tip: tip.includes("line"), images: document.images.length,
  drawn: [canvas, $("memory")].every((c) => new Set(new Uint32Array(pixels(c))).size > 2)});
</script>"""


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    profile = estimate(cube_then_vector(2, tiles=4, blocks=2))
    return profile, profile.save(tmp_path_factory.mktemp("mixed") / "new" / "folder")


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The kernel, its file and its buffers all have a name that tries to be code."""
    text = add(1 << 16, 4, 1024).replace("@kernel", f'@"{ATTACK}"')
    text = re.sub(r"(pointer_cast.*)", lambda match: f'{match[1]} loc("{ATTACK}")', text)
    text = re.sub(r"(hivm.hir.load.*)", lambda match: f'{match[1]} loc("{ATTACK}.py":7:1)', text)
    profile = estimate(text)
    return profile, profile.save(tmp_path_factory.mktemp("hostile"))


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    profile = estimate(add(1 << 24, 1, 512, stages=2))  # 400,000 instructions, all on one core
    return profile, profile.save(tmp_path_factory.mktemp("long"))


def test_save_writes_every_file(mixed):
    _, folder = mixed
    assert {path.name for path in folder.iterdir()} == FILES
    for name in ("roofline.png", "occupancy.png"):
        assert 0.02 < (imread(folder / name)[..., :3].mean(axis=2) < 0.9).mean() < 0.5


def test_the_files_of_a_long_kernel_stay_small(long):
    assert sum(path.stat().st_size for path in long[1].iterdir()) < 10e6


@pytest.mark.parametrize(
    "text", [Kernel("AIV", 1).text(), read_only("L1", 2, (128, 256), (64, 64))], ids=["empty", "copy"]
)
def test_a_kernel_without_arithmetic_is_saved_too(text, tmp_path):
    assert {path.name for path in estimate(text).save(tmp_path).iterdir()} == FILES


def test_the_table_gives_the_time_the_pipes_the_bound_and_the_models_error(mixed):
    profile, _ = mixed
    text = " ".join(str(profile).split())
    assert f"{profile.time_us:.2f} us predicted" in text
    assert re.search(rf"aiv_vec .*? {profile.utilization['aiv_vec']:.0%}", text)
    assert profile.verdict.split(". ")[0] in text
    assert re.search(r"nothing ran on a device. Its mean error is [1-9]\d?% on the \d{3} published", text)


def test_an_unvalidated_chip_is_said_to_be_so():
    assert "No published timing" in " ".join(str(estimate(gemm(), chip="950DT_9591")).split())


def test_the_csvs_have_a_row_for_each_core_and_agree_with_the_profile(mixed):
    profile, folder = mixed
    [basic], rows = read_csv(folder / "OpBasicInfo.csv"), read_csv(folder / "PipeUtilization.csv")
    assert float(basic["Task Duration(us)"]) == pytest.approx(profile.time_us)
    assert (basic["Op Type"], basic["Block Dim"], basic["Mix Block Dim"], basic["Pid"]) == (
        "mix",
        "2",
        "4",
        "",
    )
    assert [row["sub_block_id"] for row in rows] == ["cube0", "vector0", "vector1"] * 2
    assert len(rows[0]) == 48
    cubes = rows[::3]
    busy = sum(float(r["aic_cube_time(us)"]) for r in cubes) / sum(float(r["aic_time(us)"]) for r in cubes)
    assert busy == pytest.approx(profile.utilization["aic_cube"], rel=1e-4)
    assert rows[0]["aiv_vec_ratio"] == rows[0]["aic_icache_miss_rate"] == ""


def test_the_trace_has_an_arrow_from_each_set_to_its_wait(mixed):
    events = json.loads((mixed[1] / "trace.json").read_text())["traceEvents"]
    starts, ends = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
    slices = [e for e in events if e["ph"] == "X"]
    assert starts.keys() == ends.keys()
    assert all(starts[i]["ts"] <= ends[i]["ts"] for i in starts)
    # 2 blocks of 4 tiles. Between cores each flag has two arrows, one for each vector core.
    across = sum(starts[i]["pid"] != ends[i]["pid"] for i in starts)
    assert (across, len(starts) - across) == (2 * 4 * 4, 2 * 4 * 6)
    for arrows, op in ((starts, "set"), (ends, "wait")):
        for arrow in arrows.values():
            own = (s for s in slices if (s["pid"], s["tid"]) == (arrow["pid"], arrow["tid"]))
            [around] = [s for s in own if s["ts"] - 1e-6 < arrow["ts"] < s["ts"] + s["dur"] + 1e-6]
            assert op in around["name"] and around["dur"] < 0.003
    assert Counter(s["name"] for s in slices)["vexp"] == 2 * 2 * 4 * 16


def test_no_slices_of_a_thread_overlap_since_perfetto_would_drop_them(long):
    events = json.loads((long[1] / "trace.json").read_text())["traceEvents"]
    slices = sorted(
        (e["pid"], e["tid"], round(e["ts"] * 1000), round(e["dur"] * 1000)) for e in events if "dur" in e
    )
    assert len(slices) > 10_000
    assert all(a[:2] != b[:2] or a[2] + a[3] <= b[2] for a, b in pairwise(slices))


def test_names_stay_text(hostile):
    profile, folder = hostile
    assert profile.name.startswith("=</script>")
    assert read_csv(folder / "OpBasicInfo.csv")[0]["Op Name"] == f"'{profile.name}"
    page = (folder / "report.html").read_text()
    assert (page.count("<script"), page.count("</script"), page.count("<img")) == (2, 2, 1)
    assert "&lt;script&gt;" in page
    for html in (profile._repr_html_(), ascend_sim.report.Launches([profile])._repr_html_()):
        assert "<script" not in html and "&lt;script&gt;" in html


@pytest.mark.parametrize(("name", "quoted"), [("kernel.py", True), ("notes.txt", False)])
def test_the_page_quotes_python_source_and_no_other_file(tmp_path, name, quoted):
    (tmp_path / name).write_text("first\nT.copy(A < B)\n")
    text = re.sub(r"(hivm.hir.load.*)", rf'\1 loc("{tmp_path / name}":2:1)', add(1 << 16, 1, 1024))
    page = (estimate(text).save(tmp_path / "out") / "report.html").read_text()
    assert (
        bool(re.search(r"<td>2</td><td class=share[^>]*>\d\d\.\d%.*?MTE2.*?T.copy\(A &lt; B\)", page))
        == quoted
    )


@pytest.mark.parametrize("case", ["mixed", "hostile", "long"])
def test_the_page_works_in_chromium(case, request, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    assert browser, "CI needs Chromium on the PATH"
    page = tmp_path / "report.html"
    page.write_text((request.getfixturevalue(case)[1] / "report.html").read_text() + DRIVER)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update enable-logging=stderr window-size=1200,900 dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)  # It refuses root otherwise.
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'user'}"]
    done = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=180, check=True)
    assert [line for line in done.stderr.splitlines() if "CONSOLE" in line] == []
    state = json.loads(re.search(r"<title>(.*?)</title>", done.stdout)[1])
    assert state == {"zoomed": True, "tip": True, "images": 1, "drawn": True}


def test_profiles_share_a_roofline():
    before, after = estimate(gemm(stages=1)), estimate(gemm())
    [axes] = roofline.draw([("before", before), ("after", after)]).axes
    points = {tuple(line.get_xydata()[0]) for line in axes.lines if len(line.get_xydata()) == 1}
    assert {(p.flops / p.hbm_bytes, p.flops / p.time_us / 1e6) for p in (before, after)} <= points
    assert [text.get_text().split(":")[0] for text in axes.get_legend().get_texts()[2:]] == [
        "before",
        "after",
    ]
    # 24 cores x 4096 multiply-adds x 1.85 GHz
    assert {"cube 364 TFLOP/s", "HBM 1.8 TB/s", "L2 8 TB/s"} <= {text.get_text() for text in axes.texts}


def test_recorded_launches_print_as_a_table(tmp_path):
    x = np.ones(1 << 14, np.float16)
    with ascend_sim.record() as launches:
        for blocks in (1, 4):
            ascend_sim.run(add(len(x), blocks, 1024), x, x, x.copy())
    header, first, second, total, *_ = str(launches).splitlines()
    assert "predicted" in header
    assert (first.split()[:3], second.split()[:3]) == (["1", "kernel", "1"], ["2", "kernel", "4"])
    assert f"{launches[0].time_us + launches[1].time_us:.2f} us" in total
    assert {path.name for path in launches.save(tmp_path).iterdir()} == {"1", "2", "roofline.png"}
