"""Damage, kills and signals are never read as news, and outputs go where they are pointed."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from support import (
    ENDLESS,
    HARMLESS,
    NEW_CPU,
    OLD_CPU,
    ORTFUZZ,
    ROOT,
    folders_in,
    model_of,
    ortfuzz,
    runtime_for,
    saved,
    survivors,
)

from ortfuzz.fuzz.store import reading
from ortfuzz.fuzz.store.merging import merge_stores
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.editing import rename

RUN = (
    "run",
    "--ort",
    OLD_CPU,
    "--generator",
    "padded_window",
    "--seed",
    1,
    "--timeout",
    3,
    "--jobs",
    1,
    "--no-coverage",
)
FILES = ["finding.json", "model.onnx", "inputs.npz", "repro.py", "README.md"]


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(ROOT / "tests/stores/format-1", tmp_path / "store")


def damage(store, name, how):
    (path,) = store.glob(f"Pad-*/{name}")
    if how == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("how", ["missing", "truncated"])
@pytest.mark.parametrize("name", FILES)
def test_any_missing_or_truncated_file_is_damage(store, name, how):
    damage(store, name, how)
    contents = Store(store).read()
    assert [(each.id, each.reason.startswith(f"{name} is {how}")) for each in contents.damaged] == [("d0521bf6", True)]
    assert [each.id for each in contents.crashers] == ["a01bbca6"]


@pytest.mark.parametrize("name", ["nightly-20261226", "20261226"])
def test_a_folder_that_is_only_named_like_a_crasher_is_none(store, name):
    dated = store.rename(store.with_name(name))
    (dated / "README.md").touch()
    assert (len(Store(dated).read().crashers), Store(dated).read().damaged) == (2, [])
    assert Store(dated.parent).read() == reading.Contents()


def test_a_model_cut_anywhere_is_damage(tmp_path):
    folder = shutil.copytree(folders_in(ROOT / "corpus")[0], tmp_path / "x")
    whole = (folder / "model.onnx").read_bytes()
    for size in range(len(whole)):
        (folder / "model.onnx").write_bytes(whole[:size])
        assert reading.read_folder(folder).damaged, size


@pytest.mark.parametrize(("name", "how"), [("inputs.npz", "missing"), ("finding.json", "truncated")])
def test_every_command_reports_damage_and_goes_on_and_a_run_mends_it(store, tmp_path, name, how):
    damage(store, name, how)
    replay = ortfuzz("replay", store, "--ort", OLD_CPU)
    assert (replay.status, replay.data["fixed"], len(replay.findings), len(replay.data["damaged"])) == (2, [], 1, 1)
    assert ortfuzz("report", store, "--junit", tmp_path / "r.xml").status == 2
    assert len(ElementTree.parse(tmp_path / "r.xml").findall("*/testcase/error")) == 1
    merged = ortfuzz("merge", store, "--out", tmp_path / "merged")
    assert (len(merged.findings), len(merged.data["damaged"]), merged.status > 0) == (1, 1, True)
    assert ortfuzz("check", next(store.glob("Pad-*")), "--ort", OLD_CPU).status == 2
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--ort={OLD_CPU}", "."], cwd=store, capture_output=True, text=True
    )
    assert tests.stdout.splitlines()[-1].startswith("1 xfailed, 1 error")
    unrelated = ortfuzz("run", "--ort", OLD_CPU, "--generator", "identity", "--cases", 8, "--seed", 0, "--out", store)
    assert (unrelated.status, unrelated.data["cases"]) == (2, 8)
    run = ortfuzz(*RUN, "--cases", 64, "--out", store)
    assert (run.data["damaged"], {each["id"]: each["state"] for each in run.findings}["d0521bf6"]) == ([], "known")
    assert (
        len(list(store.glob("Pad-Fusion-mismatch-the-consumer-MaxPool-*")))
        == len(list(store.glob(".state/damaged/*")))
        == 1
    )


def test_a_bug_that_reads_unwritten_memory_is_never_taken_for_fixed(tmp_path):
    folder = shutil.copytree(next((ROOT / "crashers").rglob("*c6eb93a3")), tmp_path / "store" / "x-c6eb93a3")
    states = {
        each["state"]
        for _ in range(6)
        for each in ortfuzz("replay", folder, "--ort", NEW_CPU).findings or [{"state": "gone"}]
    }
    assert states == {"known"}


def started(*arguments, **options):
    return subprocess.Popen(
        [*ORTFUZZ, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
    )


@pytest.mark.parametrize(
    "following", [("--cases", 8, "--resume"), ("--cases", 8, "--generator", "identity")], ids=["resumed", "another"]
)
@pytest.mark.usefixtures("all_cores")
def test_what_was_saved_before_a_kill_fails_the_next_run_alone(tmp_path, following):
    process = started(*RUN, "--time", 600, "--out", tmp_path)
    while not any(tmp_path.glob("[!.]*/*/finding.json")):
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.communicate()
    before = {each.id for each in Store(tmp_path).read().crashers}
    first, second = (ortfuzz(*RUN, *following, "--out", tmp_path) for _ in range(2))
    assert first.status == 1
    assert [{each["state"] for each in run.findings if each["id"] in before} for run in (first, second)] == [
        {"new"},
        {"known"},
    ]


def is_a_busy_worker(process):
    """One that was forked, and so has spent no time on imports."""
    with contextlib.suppress(psutil.Error):
        return "fork" in process.parent().cmdline() and sum(process.cpu_times()[:2]) > 0.2
    return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
@pytest.mark.parametrize("command", ["check", "triage", "bisect", "run"])
@pytest.mark.usefixtures("all_cores")
def test_a_signal_stops_a_command_in_the_middle_of_a_session_and_leaves_no_file(tmp_path, command, number):
    """The session would take ten minutes, so ending at all is the proof."""
    (scratch := tmp_path / "tmp").mkdir()
    given = ("--time", 600) if command == "run" else (saved(tmp_path / "m.onnx", ENDLESS), "--timeout", 600)
    out = ("--out", tmp_path / "store") * (command in ("run", "triage"))
    process = started(command, *given, *out, "--ort", NEW_CPU, env={**os.environ, "TMPDIR": str(scratch)})
    while not any(map(is_a_busy_worker, family := psutil.Process(process.pid).children(recursive=True))):
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode in (0, 1, 2)
    assert [*scratch.iterdir(), *tmp_path.rglob(".partial-*")] == []
    assert survivors(family) == []


def test_a_report_goes_through_a_link_and_into_a_pipe_and_keeps_its_mode(store, tmp_path):
    page, target, pipe, summary = (tmp_path / name for name in ("link.html", "real.html", "pipe", "r.md"))
    page.symlink_to(target)
    os.mkfifo(pipe)
    summary.touch(0o640)
    with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE) as reader:
        assert ortfuzz("report", store, "--html", page, "--junit", pipe, "--markdown", summary).status == 0
        assert b"<testsuite" in reader.communicate(timeout=30)[0]
    assert (page.is_symlink(), pipe.is_fifo(), stat.S_IMODE(summary.stat().st_mode)) == (True, True, 0o640)
    assert "Pad_Fusion" in target.read_text() and "Fusion" in summary.read_text()


@pytest.mark.parametrize("odd", [" secret", "\nsecret", "' (secret) is\t"], ids=repr)
def test_odd_names_leave_a_repro_like_any_others(tmp_path, odd):
    model = model_of(
        "g (float[2] x, float[2] w) => (float[2] y) <float one = {1}> { i = Identity(w)  r = Div(one, x)  y = Mul(r, i) }"
    )
    rename(model.graph, {name: name + odd for name in ("x", "w", "i", "r", "y", "one")})
    for node in model.graph.node:
        node.name = node.op_type + odd
    (finding,) = ortfuzz(
        "reduce", saved(tmp_path / "m.onnx", model), "--ort", NEW_CPU, "--out", tmp_path / "s"
    ).findings
    # The fusion needs the constant 1, and no name.
    kept = "The values of c come from the original model or its inputs: the bug needs them."
    assert (finding["kind"], finding["notes"]) == ("load-failure", [kept])
    assert [each.name for each in Path(finding["path"]).iterdir() if b"secret" in each.read_bytes()] == []


def test_a_merge_reads_each_crasher_a_fixed_number_of_times(tmp_path, monkeypatch):
    target, loads, load = Store(shutil.copytree(ROOT / "corpus", tmp_path / "store")), Counter(), reading.load_crasher
    monkeypatch.setattr(reading, "load_crasher", lambda path: loads.update([path]) or load(path))
    entries, _ = merge_stores([Store(ROOT / "crashers")], target)
    assert (len(entries) > 100, max(loads.values())) == (True, 2)


def test_the_documented_options_file_serves_every_command(store, tmp_path):
    example = (ROOT / "docs/reference.md").read_text().split("```toml\n")[1].split("```")[0]
    (tmp_path / "o.toml").write_text(example.replace('"gpu"', f'"{OLD_CPU}"'))
    model, crasher = saved(tmp_path / "m.onnx", HARMLESS), next(store.glob("Pad-*"))
    commands = [("report",), ("replay",), ("merge", store), ("builds",), ("doctor",), ("mark", crasher, "--mute", "x")]
    commands += [(name, model) for name in ("check", "reduce", "triage", "bisect")]
    for command in commands:
        run = ortfuzz(*command, "--config", "o.toml", as_json=False, cwd=tmp_path)
        assert run.status == 0, (command, run.text)
    assert "Pad_Fusion" in (store / "report.html").read_text()


@pytest.mark.parametrize("how", ["truncated", "overwritten", "missing"])
def test_a_damaged_build_is_named_and_fetched_again(tmp_path, how):
    home = runtime_for(NEW_CPU).build.package.parents[1]
    binding = next(shutil.copytree(home, tmp_path / "releases" / home.name).rglob("onnxruntime_pybind11_state*.so"))
    size = binding.stat().st_size
    binding.unlink()
    if how != "missing":
        binding.write_bytes(bytes(size if how == "overwritten" else size // 2))
    check, cache = ("check", saved(tmp_path / "m.onnx", HARMLESS), "--ort", NEW_CPU), {"ORTFUZZ_CACHE": str(tmp_path)}
    run = ortfuzz(*check, env=cache)
    assert (run.status, f"{NEW_CPU} is damaged" in run.text) == (125, True)
    assert ortfuzz("builds", "fetch", NEW_CPU, env=cache).status == 0
    assert ortfuzz(*check, env=cache).status == 0
