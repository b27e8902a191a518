"""`ortfuzz run`, end to end."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import BrokenExecutor
from pathlib import Path

import psutil
import pytest
from support import (
    HARMLESS,
    INTEGER_RECIPROCAL,
    NEW,
    NEW_CPU,
    OLD,
    OLD_CPU,
    ORTFUZZ,
    ROOT,
    case_of,
    folders_in,
    ortfuzz,
    run_repro,
    runtime_for,
    saved,
    survivors,
)

from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import LocalPool, closing
from ortfuzz.fuzz.examine.opening import open_matrix
from ortfuzz.fuzz.store.reading import read_folder

GQA = ("--generator", "gqa_rotary_block", "--cuda", "dry", "--seed", 1, "--no-catalogue", "--no-coverage")
REPORTED = ("'__n < this->size()'", "sum of input arg count")
MIXED = (
    "--ort",
    OLD_CPU,
    "--seed",
    5,
    "--generator",
    "arithmetic",
    "--generator",
    "where_with_scalar",
    "--no-catalogue",
    "--no-coverage",
)


def reported(findings):
    return [each for each in findings if any(words in each["message"] for words in REPORTED)]


def ids(run):
    return sorted(each["id"] for each in run.findings)


def groups(run):
    return {frozenset([each["id"], *(variant["id"] for variant in each["variants"])]) for each in run.findings}


@pytest.mark.xdist_group("nights")
def test_nights_on_two_releases(tmp_path):
    first = ortfuzz("run", "--ort", OLD, *GQA, "--cases", 64, "--out", tmp_path)
    bugs = reported(first.findings)
    assert first.status == 1
    assert sorted(each["kind"] for each in bugs) == ["crash", "load-failure"]
    for bug in bugs:
        assert (bug["optimizers"], bug["level"], bug["provider"], bug["cuda"]) == (
            ["GroupQueryAttentionFusion"],
            "extended",
            "cuda",
            "dry",
        )
        assert Path(bug["path"], "model.onnx").stat().st_size <= 748
        assert "--ort gpu@1.27.0 --cuda dry" in Path(bug["path"], "README.md").read_text()
    assert len(first.findings) >= 8
    assert first.data["valid_cases"] >= 0.98 * first.data["cases"]
    two = {bug["id"] for bug in bugs}

    def states(run):
        return {each["state"] for each in [*run.findings, *run.data["fixed"]] if each["id"] in two}

    again = ortfuzz("run", "--ort", OLD, *GQA, "--cases", 64, "--out", tmp_path)
    assert (again.status, states(again)) == (0, {"known"})
    assert again.data["cases_digest"] == first.data["cases_digest"]
    brief = "--generator", "identity", *GQA[2:], "--cases", 8, "--out", tmp_path
    newer = ortfuzz("run", "--ort", NEW, *brief)
    assert (states(newer), reported(newer.findings)) == ({"fixed"}, [])
    back = ortfuzz("run", "--ort", OLD, *brief)
    assert (back.status, states(back)) == (1, {"regressed"})


def test_the_newest_release_has_three_live_gqa_bugs_and_not_the_reported_ones(tmp_path):
    run = ortfuzz("run", "--ort", NEW, *GQA, "--cases", 64, "--seed", 6, "--out", tmp_path)
    kinds = {each["kind"] for each in run.findings if each["optimizers"] == ["GroupQueryAttentionFusion"]}
    assert kinds >= {"crash", "load-failure", "mismatch"}
    assert reported(run.findings) == []


@pytest.mark.usefixtures("all_cores")
def test_jobs_change_nothing_and_every_script_shows_its_bug(tmp_path):
    one, three = (
        ortfuzz("run", *MIXED, "--cases", 96, "--jobs", jobs, "--out", tmp_path / str(jobs), env={}) for jobs in (1, 3)
    )
    assert one.data["cases_digest"] == three.data["cases_digest"]
    assert ids(one) == ids(three)
    models = [[each.case.serialized for each in read_folder(tmp_path / jobs).crashers] for jobs in "13"]
    assert models[0] == models[1]
    assert {each["kind"] for each in one.findings} >= {"crash", "mismatch", "load-failure"}
    for finding in one.findings:
        assert run_repro(runtime_for(OLD_CPU), Path(finding["path"])).returncode not in (0, 2, 125)
        assert (
            not finding["optimizers"]
            or run_repro(runtime_for(OLD_CPU), Path(finding["path"]), "--disable").returncode == 0
        )


def test_a_campaign_finds_a_hang_and_its_script_ends(tmp_path):
    """This release never returns from a padded Conv that has no input channels."""
    (tmp_path / "mine.py").write_text(
        "from ortfuzz.generators.patterns import pattern\n"
        "@pattern()\n"
        "def no_channels(g):\n"
        "    return g.Conv(g.input('x', 1, 0, 3, 3), g.weight('w', 2, 0, 2, 2), pads=[1, 1, 1, 1])\n"
    )
    options = (
        "--patterns",
        tmp_path / "mine.py",
        "--generator",
        "no_channels",
        "--cases",
        3,
        "--seed",
        0,
        "--no-catalogue",
    )
    run = ortfuzz("run", "--ort", OLD_CPU, *options, "--timeout", 1, "--no-coverage", "--out", tmp_path / "store")
    (hang,) = (each for each in run.findings if each["kind"] == "hang")
    assert (run.status, hang["operator"]) == (1, "Conv")
    assert run_repro(runtime_for(OLD_CPU), Path(hang["path"])).returncode not in (0, 2, 125)


@pytest.mark.usefixtures("all_cores")
def test_a_repeat_that_feedback_steers_tries_the_same_cases_with_other_jobs(tmp_path):
    options = (
        "--ort",
        OLD_CPU,
        "--generator",
        "where_with_scalar",
        "--seed",
        3,
        "--cases",
        416,
        "--no-coverage",
        "--no-catalogue",
    )
    first, again = (ortfuzz("run", *options, "--jobs", jobs, "--out", tmp_path) for jobs in (1, 2))
    assert (first.status, again.status) == (1, 0)
    assert again.data["cases_digest"] == first.data["cases_digest"]


def test_merged_shards_equal_one_run(tmp_path):
    options = (*MIXED, "--cases", 96, "--no-feedback")
    whole = ortfuzz("run", *options, "--out", tmp_path / "whole")
    for shard in range(1, 5):
        ortfuzz("run", *options, "--shard", f"{shard}/4", "--out", tmp_path / str(shard))
    merged = ortfuzz("merge", *(tmp_path / str(shard) for shard in range(1, 5)), "--out", tmp_path / "merged")
    (run,) = json.loads((tmp_path / "merged/.state/history.json").read_text())["runs"]
    assert (run["cases"], run["cases_digest"]) == (96, whole.data["cases_digest"])
    # Each shard saves its own first repro of a cause. One run needs no second.
    saved_by_one = set().union(*groups(whole))
    assert (merged.status, {group & saved_by_one for group in groups(merged)}) == (1, groups(whole))


def started(store, mark):
    """A campaign that has saved a crasher and goes on."""
    command = [*ORTFUZZ, "run", *map(str, MIXED), "--time", "600", "--resume", "--out", store, "--json"]
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "MARK": mark},
        start_new_session=True,
    )
    while not folders_in(store):
        assert process.poll() is None
        time.sleep(0.05)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
@pytest.mark.usefixtures("all_cores")
def test_a_stopped_campaign_keeps_its_findings_leaves_no_process_and_resumes(tmp_path, number):
    mark = uuid.uuid4().hex
    process = started(tmp_path, mark)
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    output = process.communicate(timeout=60)[0]
    before = {each.id for each in read_folder(tmp_path).crashers}
    if number != signal.SIGKILL:
        assert process.returncode == 1
        assert {each["id"] for each in json.loads(output)["findings"]} == before
    marked = [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("MARK") == mark]
    assert survivors(marked) == []
    resumed = ortfuzz("run", *MIXED, "--cases", 128, "--resume", "--out", tmp_path)
    assert "resuming" in resumed.text
    assert resumed.status == 1
    assert before <= {each["id"] for each in resumed.findings if each["state"] == "new"}
    assert all(each.record.minimized for each in read_folder(tmp_path).crashers)


@pytest.mark.usefixtures("all_cores")
def test_two_runs_share_a_store(tmp_path):
    command = [*ORTFUZZ, "run", *map(str, MIXED), "--cases", "64", "--out", tmp_path, "--json"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(2)]
    found = {each["id"] for process in processes for each in json.loads(process.communicate()[0])["findings"]}
    assert found
    assert sorted(found) == sorted(each.id for each in read_folder(tmp_path).crashers)


def test_a_baseline_leaves_only_what_is_new(tmp_path):
    run = ortfuzz("run", *MIXED, "--cases", 112, "--seed", 10, "--baseline", "cpu@1.23.2", "--out", tmp_path)
    found = {(each["kind"], *each["optimizers"][:1]) for each in run.findings}
    assert ("crash", "WhereDummyDq") in found
    assert not any("DivMulFusion" in each for each in found)
    assert run.data["discarded"]["the baseline build has it too"]


def test_optimizer_aims_the_run_and_the_rest_are_named_as_missed(tmp_path):
    run = ortfuzz(
        "run",
        "--ort",
        NEW_CPU,
        "--optimizer",
        "QuickGeluFusion",
        "--cases",
        16,
        "--seed",
        0,
        "--out",
        tmp_path,
        "--verbose",
        as_json=False,
    )
    missed = next(line for line in run.text.splitlines() if line.startswith("Never fired"))
    assert "AttentionFusion" in missed
    assert "QuickGeluFusion" not in missed


def test_the_documented_pattern_runs_from_outside_the_package(tmp_path):
    example = (ROOT / "docs/extending.md").read_text().split("```python\n")[1].split("```")[0]
    (tmp_path / "mine.py").write_text(example)
    run = ortfuzz(
        "run",
        "--ort",
        NEW_CPU,
        "--patterns",
        tmp_path / "mine.py",
        "--generator",
        "mine",
        "--cases",
        32,
        "--out",
        tmp_path / "store",
    )
    assert "GemmActivationFusion" in run.data["optimizers_fired"]


def test_patterns_are_extracted_from_a_model(tmp_path):
    model = saved(tmp_path / "m.onnx", "g (float[2,3] x) => (float[2,3] y) { s = Sigmoid(x)  y = Mul(x, s) }")
    run = ortfuzz("run", "--ort", NEW_CPU, "--from", model, "--cases", 48, "--seed", 0, "--out", tmp_path / "store")
    assert "QuickGeluFusion" in run.data["optimizers_fired"]
    assert run.data["valid_cases"] >= 45


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--cases", 0), "no valid case"),
        (("--generator", "nope"), "there is no generator 'nope'"),
        (("--optimizer", "Nope"), "there is no optimizer 'Nope'"),
        (("--shard", "0/4"), "I from 1 to N"),
        (("--generator", "rotary", "--out", ROOT / "Makefile"), "is a file"),
    ],
)
def test_a_run_that_tests_nothing_exits_with_2(tmp_path, options, words):
    run = ortfuzz("run", "--ort", NEW_CPU, "--out", tmp_path, *options)
    assert run.status == 2
    assert words in run.text


def test_options_come_from_toml_and_unknown_keys_are_refused(tmp_path):
    config = tmp_path / "ortfuzz.toml"
    config.write_text(
        f'ort = "{NEW_CPU}"\n[run]\ncases = 5\nseed = 4\nfeedback = false\ngenerator = ["identity"]\nout = "{tmp_path}"\n'
    )
    run = ortfuzz("run", "--config", config, "--cases", 3)
    assert (run.data["cases"], run.data["seed"], run.data["build"]) == (3, 4, NEW_CPU)
    assert ortfuzz("check", saved(tmp_path / "m.onnx", HARMLESS), "--config", config).data["build"] == NEW_CPU
    config.write_text("[run]\ncasse = 5\n")
    assert "unknown key 'run.casse'; did you mean 'cases'?" in ortfuzz("run", "--config", config).text


def test_one_session_stands_for_every_level_only_where_no_optimizer_fired_and_the_result_is_right(examiner):
    on = examiner(NEW_CPU)

    def sessions(text):
        evidence, before = on.evidence(case_of(text)), on.harness.sessions
        open_matrix(on, [evidence], lambda: False)
        assert evidence.baselines["cpu"].outputs
        return on.harness.sessions - before

    wrong = "g (float x) => (int64[?,?] y) { a = Exp(x)  y = NonZero(a) }"
    assert [sessions(HARMLESS), sessions(INTEGER_RECIPROCAL), sessions(wrong)] == [1, 2, 2]


DYING_ONCE = """
import contextlib, os, pathlib, runpy, sys
from ortfuzz.fuzz.campaign.driver import Driver
task, died = sys.argv.pop(1), pathlib.Path(sys.argv.pop(1))
method = getattr(Driver, task)
def dying_once(*arguments):
    with contextlib.suppress(FileExistsError):
        died.touch(exist_ok=False)
        os._exit(9)
    return method(*arguments)
setattr(Driver, task, dying_once)
runpy.run_module("ortfuzz.fuzz", run_name="__main__")
"""


@pytest.mark.parametrize("task", ["menus", "recheck", "explore"])
@pytest.mark.usefixtures("all_cores")
def test_a_campaign_goes_on_when_a_driver_dies_and_counts_that(task, tmp_path):
    options = "--ort", NEW_CPU, "--operator", "Relu", "--cases", 400, "--jobs", 2, "--out", tmp_path / "out", "--json"
    command = sys.executable, "-c", DYING_ONCE, task, tmp_path / "died", "run", *options, "--no-catalogue"
    run = subprocess.run([*map(str, command)], capture_output=True, timeout=120)
    data = json.loads(run.stdout)
    assert (run.returncode, data["internal_errors"]) == (0, 1) and data["cases"] > 100


class Mortal(Driver):
    def die(self):
        os._exit(9)

    def wait_for(self, path):
        while not path.exists():
            time.sleep(0.01)
        return os.getpid()


@pytest.mark.usefixtures("all_cores")
def test_a_drivers_death_costs_no_other_task_and_it_is_replaced(tmp_path):
    with closing(LocalPool(Plan(runtime_for(NEW_CPU), 0), 2, Mortal)) as pool:
        waiting = pool.submit("wait_for", tmp_path / "go")
        assert isinstance(pool.submit("die").exception(), BrokenExecutor)
        replacement = pool.submit("wait_for", tmp_path).result()
        (tmp_path / "go").touch()
        assert waiting.result() != replacement


def test_drivers_that_keep_dying_end_the_run():
    with closing(LocalPool(Plan(runtime_for(NEW_CPU), 0), 1, Mortal)) as pool:
        assert "keep dying" in str([pool.submit("die").exception() for _ in range(10)][-1])
