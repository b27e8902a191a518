"""The search by its properties, and bisection over real releases, local builds and commits."""

import json
import math
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    INTEGER_RECIPROCAL,
    NEW,
    NEW_CPU,
    OLD_CPU,
    PADDED_MAX_POOL,
    WHERE_WITHOUT_ZERO_POINT,
    case_of,
    committed_on,
    crasher_of,
    ortfuzz,
    runtime_for,
    saved,
    stored,
    wheel_of,
)

from ortfuzz.fuzz.bisect.search import next_probes, spans
from ortfuzz.fuzz.cause.bug import Record
from ortfuzz.fuzz.cause.confirm import passes_needed
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import Verdict

YES, NO, UNKNOWN = Verdict.FAILS, Verdict.CLEAN, Verdict.UNSUPPORTED
truths = st.lists(st.sampled_from([YES, NO, UNKNOWN]), min_size=1, max_size=30)


def searched(truth, free=()):
    verdicts = {}
    while positions := next_probes(len(truth), verdicts, free):
        assert verdicts.keys().isdisjoint(positions)
        verdicts.update({position: truth[position] for position in positions})
    return verdicts


@given(st.integers(1, 60), st.integers(1, 60), st.sampled_from([(NO, YES), (YES, NO), (UNKNOWN, YES)]))
def test_a_single_edge_takes_the_ends_and_a_logarithm(before, after, sides):
    truth = [sides[0]] * before + [sides[1]] * after
    verdicts = searched(truth)
    assert spans(verdicts) == spans(dict(enumerate(truth)))
    assert len(verdicts) <= 2 + math.log2(len(truth)) + 1


@given(*[st.integers(0, 9)] * 2, st.integers(1, 9), st.integers(0, 9))
def test_one_range_is_found_exactly_though_both_ends_are_clean_or_unsupported(unsupported, clean, bad, fixed):
    truth = [UNKNOWN] * unsupported + [NO] * clean + [YES] * bad + [NO] * fixed
    assert spans(searched(truth)) == spans(dict(enumerate(truth)))


@given(truths)
def test_a_bug_is_never_missed_and_each_edge_is_real(truth):
    found = spans(searched(truth))
    assert bool(found) == (YES in truth)
    for span in found:
        assert truth[span.first_bad] is truth[span.last_bad] is YES
        assert span.fixed_in is None or {*truth[span.last_bad + 1 : span.fixed_in]} <= {UNKNOWN}
    assert len(searched(truth, range(len(truth)))) == len(truth)


def test_a_flaky_bug_needs_more_clean_tries():
    counts = [passes_needed(runtime_for(OLD_CPU), Record("cpu@0", reproduced=[shown, 5])) for shown in (5, 4, 1)]
    assert 1 < counts[0] < counts[1] < counts[2] < passes_needed(runtime_for(OLD_CPU), Record(OLD_CPU))


def bounds(run):
    return [(each["first_bad"], each["last_bad"], each["fixed_in"]) for each in run.data["ranges"]]


def test_a_range_between_clean_releases_is_written_into_the_crasher(examiner, tmp_path):
    crasher = stored(tmp_path, crasher_of(examiner(OLD_CPU), case_of(WHERE_WITHOUT_ZERO_POINT)))
    run = ortfuzz("bisect", crasher.path, "--from", "1.23.2", "--to", "1.32.0")
    assert (run.status, bounds(run)) == (1, [("1.24.1", "1.29.0", "1.30.0")])
    assert run.data["builds"][0]["result"] == "clean, the optimizer does not fire"
    assert json.loads((crasher.path / "finding.json").read_text())["ranges"] == run.data["ranges"]
    assert "compare/v1.29.0...v1.30.0" in (crasher.path / "README.md").read_text()


def test_a_bug_is_the_same_whether_it_fails_the_run_or_the_load(tmp_path):
    text = "g (float[2,3] a, float[3,4] b, float[4] c) => (float[2,4] y) { t = Transpose<perm = [0, 1]>(a)  y = Gemm(t, b, c) }"
    run = ortfuzz("bisect", saved(tmp_path / "m.onnx", text), "--ort", OLD_CPU, "--ort", "cpu@1.29.0")
    assert (run.findings[0]["kind"], bounds(run)) == ("load-failure", [(OLD_CPU, "cpu@1.29.0", None)])


def test_a_release_that_loads_a_broken_graph_and_loses_its_output_is_not_clean(examiner):
    text = """g (float[2,2] x) => (float[2,2] y, float[2,2] z) <float[2,2] w = {1, 2, 3, 4}> {
        t = Transpose(x)  y = Gemm(t, w)  z = Transpose(y) }"""
    crasher = crasher_of(examiner(NEW_CPU), case_of(text))
    assert crasher.finding.symptom.at_load
    assert recheck(examiner("cpu@1.22.0"), crasher).verdict is Verdict.UNJUDGED


def test_a_bug_that_only_the_reference_sees_is_bisected_too(tmp_path):
    text = "g (float[40] x) => (bool[40] y) { i = Cast<to = 6>(x)  y = Cast<to = 9>(i) }"
    run = ortfuzz("bisect", saved(tmp_path / "m.onnx", text), "--ort=cpu@1.23.2", "--ort=cpu@1.32.0")
    assert (bounds(run), run.findings[0]["confidence"]) == ([("cpu@1.23.2", "cpu@1.23.2", "cpu@1.32.0")], "high")


def test_an_old_build_gets_the_lowest_equivalent_opset(tmp_path):
    run = ortfuzz(
        "bisect",
        saved(tmp_path / "m.onnx", PADDED_MAX_POOL, ir=13),
        "--ort",
        "cpu@1.23.2",
        "--ort",
        OLD_CPU,
        "--ort",
        "cpu@1.32.0",
    )
    assert bounds(run) == [("cpu@1.23.2", OLD_CPU, "cpu@1.32.0")]
    assert "lower, equivalent" in run.data["builds"][0]["detail"]


def test_a_folder_of_wheels_with_a_corrupt_one(tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    for build in (OLD_CPU, "cpu@1.32.0"):
        (wheels / wheel_of(build).name).symlink_to(wheel_of(build))
    (wheels / wheel_of(OLD_CPU).name.replace("1.27.0", "1.28.0")).write_bytes(b"PK")
    run = ortfuzz("bisect", saved(tmp_path / "m.onnx", PADDED_MAX_POOL), "--ort", wheels)
    assert [each["result"] for each in run.data["builds"]] == [
        "same bug",
        "unusable build",
        "clean, the optimizer does not fire",
    ]
    assert "It may last longer" in run.data["ranges"][0]["summary"]


def test_without_a_network_the_cache_is_used(tmp_path):
    runtime_for(OLD_CPU)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{closed.getsockname()[1]}/simple"
        only = {"PIP_CONFIG_FILE": "/dev/null", "PIP_FIND_LINKS": "", "PIP_EXTRA_INDEX_URL": ""}
        run = ortfuzz(
            "bisect",
            saved(tmp_path / "m.onnx", PADDED_MAX_POOL),
            "--from",
            "1.27",
            "--to",
            "1.27",
            "--index-url",
            index,
            env=only,
        )
    assert bounds(run) == [("1.27.0", "1.27.0", None)]
    assert "cached cpu releases could be tested" in run.data["notes"][0]
    assert "from pip's own index" in run.data["notes"][0]


@pytest.fixture
def repo(tmp_path):
    """Each commit "builds" the wheel that its file names. Commit 4 brings the bug; 2 and 5 do not build."""

    def git(*arguments):
        command = [
            "git",
            "-C",
            tmp_path / "repo",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            *arguments,
        ]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    (tmp_path / "repo").mkdir()
    git("init")
    commits = []
    for number, build in enumerate(["cpu@1.20.1", "cpu@1.23.2", None, "cpu@1.23.2", OLD_CPU, None, OLD_CPU]):
        (tmp_path / "repo/wheel").write_text(str(wheel_of(build)) if build else "broken")
        git("add", ".")
        git("commit", "--allow-empty", "-m", f"commit {number}")
        commits.append(git("rev-parse", "HEAD"))
    return git, commits


def test_commits_are_bisected_past_broken_ones_and_resumed_without_rebuilding(tmp_path, repo):
    git, commits = repo
    # The third build kills its shell, once.
    build = f'echo >> {tmp_path}/builds; [ $(wc -l < {tmp_path}/builds) = 3 ] && kill $$; cp "$(cat wheel)" "$ORTFUZZ_BUILD_DIR"'
    model, cache = saved(tmp_path / "m.onnx", WHERE_WITHOUT_ZERO_POINT), {"ORTFUZZ_CACHE": str(tmp_path / "cache")}
    command = ("bisect", model, "--repo", tmp_path / "repo", "--good", commits[0], "--bad", "HEAD", "--build", build)
    assert "was killed" in ortfuzz(*command, env=cache).text
    run = ortfuzz(*command, env=cache)
    assert run.data["commit"] == commits[4]
    assert "unusable build" in [each["result"] for each in run.data["builds"]]
    assert (tmp_path / "builds").read_text().count("\n") == len(run.data["builds"]) + 1
    assert (git("rev-parse", "HEAD"), git("status", "--porcelain"), git("worktree", "list").count("\n")) == (
        commits[-1],
        "",
        0,
    )


def test_a_fix_is_found_from_a_bad_tag_on_a_release_branch(tmp_path, repo):
    git, commits = repo
    (tmp_path / "repo/wheel").write_text(str(wheel_of(NEW_CPU)))
    git("commit", "-am", "the fix")
    fix = git("rev-parse", "HEAD")
    git("checkout", "-b", "release", commits[4])
    git("commit", "--allow-empty", "-m", "a release")
    model, build = saved(tmp_path / "m.onnx", WHERE_WITHOUT_ZERO_POINT), 'cp "$(cat wheel)" "$ORTFUZZ_BUILD_DIR"'
    options = ("--repo", tmp_path / "repo", "--good", fix, "--bad", "release", "--build", build)
    run = ortfuzz("bisect", model, *options, env={"ORTFUZZ_CACHE": str(tmp_path / "cache")})
    assert run.data["ranges"][0]["fixed_in"] == fix


def test_a_provider_that_this_machine_lacks_does_not_keep_the_other_crashers_from_being_bisected(examiner, tmp_path):
    store, other = tmp_path / "store", committed_on("webgpu")[0]
    shutil.copytree(other.path, store / "A" / other.id)
    own = stored(store, crasher_of(examiner(NEW_CPU), case_of(INTEGER_RECIPROCAL)))
    no_driver = {"ORTFUZZ_VULKAN": str(tmp_path), "VK_ICD_FILENAMES": str(tmp_path / "none.json")}
    run = ortfuzz("bisect", store, "--from", "1.32.0", "--to", "1.32.0", env=no_driver)
    assert any("WEBGPU are left as they are" in each for each in run.data["notes"])
    assert [each.id for each in Store(store).read().crashers if each.record.ranges] == [own.id]


def test_a_store_is_bisected_whole_and_a_later_call_asks_only_what_is_new(examiner, tmp_path):
    fixed, live = (
        stored(tmp_path, crasher_of(examiner(OLD_CPU), case_of(t))) for t in (PADDED_MAX_POOL, INTEGER_RECIPROCAL)
    )
    first = ortfuzz("bisect", tmp_path, "--from", "1.31.1", "--to", "1.31.1")
    assert (first.status, "1.31.1: 2 of 2 fail" in first.text) == (1, True)
    second = ortfuzz("bisect", tmp_path, "--from", "1.31.1", "--to", "1.32.0")
    assert ("1.31.1: 0 of 0 fail" in second.text, "1.32.0: 1 of 2 fail" in second.text) == (True, True)
    ends = {each["id"]: [(r["last_bad"], r["fixed_in"]) for r in each["ranges"]] for each in second.findings}
    assert ends == {fixed.id: [("1.31.1", "1.32.0")], live.id: [("1.32.0", None)]}
    assert "Fixed in 1.32.0" in (fixed.path / "README.md").read_text()


def test_a_cpu_bug_that_only_the_gpu_wheel_has_is_bisected_over_gpu_wheels(examiner, tmp_path):
    case = case_of("g (int64[4] x) => (int64[4] y) { y = Sign(x) }")
    case = replace(case, feeds={"x": np.full(4, 2**31 + 1, np.int64)})
    stored(tmp_path, crasher_of(examiner(NEW), case))
    (finding,) = ortfuzz("bisect", tmp_path, "--from", "1.32.0", "--to", "1.32.0").findings
    assert [each["last_bad"] for each in finding["ranges"]] == ["1.32.0"]
    assert "Only the CPU provider of `onnxruntime-gpu`" in (Path(finding["path"]) / "README.md").read_text()


@pytest.mark.parametrize("whole_store", [True, False])
def test_results_of_the_other_flavour_are_shown_and_not_saved(examiner, tmp_path, whole_store):
    crasher = stored(tmp_path, crasher_of(examiner(OLD_CPU), case_of(INTEGER_RECIPROCAL)))
    Store(tmp_path).update(crasher.path, lambda record: record.releases.update({"1.32.0": "clean"}))
    before = (crasher.path / "finding.json").read_text()
    run = ortfuzz("bisect", tmp_path if whole_store else crasher.path, "--ort=gpu", "--from=1.32.0", "--to=1.32.0")
    ranges = (run.findings[0] if whole_store else run.data)["ranges"]
    assert (run.status, [each["last_bad"] for each in ranges]) == (1, ["1.32.0"])
    assert "not saved" in run.data["notes"][-1]
    assert (crasher.path / "finding.json").read_text() == before


def test_a_narrow_range_keeps_what_an_earlier_bisection_found(examiner, tmp_path):
    crasher = stored(tmp_path, crasher_of(examiner(OLD_CPU), case_of(INTEGER_RECIPROCAL)))
    for release in ("1.27.0", "1.32.0"):
        ortfuzz("bisect", crasher.path, "--from", release, "--to", release)
    (after,) = Store(tmp_path).read().crashers
    assert [(each["first_bad"], each["last_bad"]) for each in after.record.ranges] == [("1.27.0", "1.32.0")]
