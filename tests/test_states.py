"""A crasher is fixed only where it could have failed."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from support import NEW, NEW_CPU, OLD, OLD_CPU, PADDED_MAX_POOL, ROOT, case_of, crasher_of, folders_in, ortfuzz, stored

from ortfuzz.fuzz.harness.processor import INSTALLATION
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import Verdict

ELSEWHERE = "riscv64"


@pytest.fixture(scope="module")
def pool_bug(examiner):
    """Fixed in 1.32."""
    return crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL))


def recorded(bug, **fields):
    return replace(bug, record=replace(bug.record, **fields))


def only_elsewhere(bug):
    """Its case passes on every release here, as one that needs another processor would."""
    return replace(bug, case=replace(bug.case, feeds={name: abs(array) for name, array in bug.case.feeds.items()}))


def states(store, build):
    data = ortfuzz("replay", store, "--ort", build, "--jobs", 1).data
    return [each["state"] for name in ("findings", "fixed", "skipped") for each in data[name]]


def test_a_bug_of_the_gpu_wheels_is_skipped_on_a_cpu_wheel_and_never_regresses(examiner, tmp_path):
    (listed,) = (each for each in folders_in(ROOT / "crashers") if each.name == "b0e0b674")
    folder = shutil.copytree(
        listed, tmp_path / listed.relative_to(ROOT / "crashers"), ignore=shutil.ignore_patterns("variants")
    )
    assert [states(tmp_path, build) for build in (NEW_CPU, NEW)] == [["skipped"], ["known"]]
    run = ortfuzz("check", folder, "--ort", NEW_CPU)
    assert (run.status, "only the GPU wheels have it" in run.data["verdict"]) == (125, True)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", folder, f"--ort={NEW_CPU}"]
    assert "1 skipped" in subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout
    unbisected = recorded(load_crasher(folder), wheels=None, releases={})
    assert "showed with a GPU wheel" in recheck(examiner(NEW_CPU), unbisected).detail


def test_nothing_regresses_from_a_pass_on_another_wheel_of_its_release(tmp_path):
    history = Store(tmp_path).history()
    history.crashers["x"] = {OLD_CPU: "known", NEW_CPU: "fixed"}
    after = [history.state_after("x", True, build) for build in (NEW, NEW_CPU, OLD_CPU, "gpu@1.33.0")]
    assert after == ["known", "regressed", "regressed", "regressed"]


@pytest.mark.parametrize("fields", [{}, {"processor": ELSEWHERE}, {"processor": None}, {"build": OLD}], ids=str)
def test_a_real_fix_is_one_wherever_the_bug_was_found(examiner, pool_bug, fields):
    assert recheck(examiner(NEW_CPU), recorded(pool_bug, **fields)).verdict is Verdict.CLEAN


@pytest.mark.parametrize(("build", "words"), [(OLD_CPU, "is known to have it"), (NEW_CPU, f"{OLD_CPU} either")])
def test_a_bug_of_another_processor_is_skipped_on_its_own_release_and_on_later_ones(examiner, pool_bug, build, words):
    answer = recheck(examiner(build), recorded(only_elsewhere(pool_bug), processor=ELSEWHERE))
    assert (answer.verdict, words in answer.detail, ELSEWHERE in answer.detail) == (Verdict.UNSUPPORTED, True, True)


def test_a_release_cannot_have_fixed_its_own_bug_but_may_lack_that_of_a_local_build(examiner, pool_bug):
    bug = recorded(pool_bug, build=NEW_CPU)
    assert recheck(examiner(NEW_CPU), bug).unproven
    assert recheck(examiner(NEW_CPU), recorded(bug, system={INSTALLATION: "local"})).verdict is Verdict.CLEAN


def test_the_history_is_evidence_where_there_is_no_release_to_try(pool_bug, tmp_path):
    stored(tmp_path, recorded(pool_bug, build="cpu@1.27.0.dev1", processor=ELSEWHERE))
    assert [states(tmp_path, build) for build in (NEW_CPU, OLD_CPU, NEW_CPU)] == [["skipped"], ["known"], ["fixed"]]
