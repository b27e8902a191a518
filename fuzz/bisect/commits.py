"""Drives `git bisect` in a worktree of its own, building each commit once."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from filelock import FileLock

from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.builds import cache
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.errors import BadInput, BuildUnavailable, OrtfuzzError
from ortfuzz.fuzz.investigate.recheck import Recheck
from ortfuzz.oracles.outcome import Verdict

log = logging.getLogger(__name__)

SECTION = "commits"
_FAILED = "failed.log"


@dataclass
class CommitSearch:
    """`suspects` is the one commit that changed the verdict, or all that could have if some could not be tested."""

    finds_fix: bool = False
    suspects: list[str] = field(default_factory=list)
    subjects: dict[str, str] = field(default_factory=dict)
    answers: dict[str, Recheck] = field(default_factory=dict)


def _git(folder: Path, *arguments: str, allowed: tuple[int, ...] = (0,)) -> str:
    command = ["git", "-C", str(folder), *arguments]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env={**os.environ, "LC_ALL": "C"}
        )
    except OSError as error:
        raise OrtfuzzError(f"cannot run git: {error.strerror}") from error
    if result.returncode not in allowed:
        raise BadInput(f"git {arguments[0]} failed in {folder}: {result.stderr.strip() or ' '.join(arguments)}")
    return result.stdout.strip()


def bisect_commits(repo: Path, good: str, bad: str, command: str, probe: Probe) -> CommitSearch:
    """If their last common commit is bad, this finds the fix. Run again after an interruption, it rebuilds nothing."""
    probe.takes_doubtful = True
    good, bad = (_git(repo, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}") for name in (good, bad))
    search = CommitSearch()
    home = cache.cache_root() / "worktrees" / _digest(str(repo.resolve()), good, bad, command)
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        # An interrupted search leaves its worktree, so that an incremental build can go on.
        tree = home / "tree"
        if not (tree / ".git").exists():
            _git(repo, "worktree", "add", "--force", "--detach", str(tree), bad)
        try:
            _search(tree, good, bad, command, probe, search)
        except BadInput:
            _git(repo, "worktree", "remove", "--force", str(tree))
            raise
        _git(repo, "worktree", "remove", "--force", str(tree))
    search.subjects = {commit: _git(repo, "log", "-1", "--format=%s", commit) for commit in search.suspects}
    return search


def _search(tree: Path, good: str, bad: str, command: str, probe: Probe, search: CommitSearch) -> None:
    def verdict(commit: str) -> Verdict:
        answer = search.answers[commit] = probe(partial(_build, tree, commit, command))
        log.info("%s: %s %s", commit[:10], answer.result, answer.detail[:200])
        return answer.verdict

    probe.calibrate([partial(_build, tree, each, command) for each in (good, bad)], [])
    for commit, expected, name in ((bad, Verdict.FAILS, "--bad"), (good, Verdict.CLEAN, "--good")):
        if verdict(commit) is not expected:
            answer = search.answers[commit]
            raise BadInput(f"the {name} commit {commit[:10]} is not {name[2:]}: {answer.result}. {answer.detail}")
    # ORT's tags are on release branches. Whether the bug was there when the two parted tells which side changed.
    old = _git(tree, "merge-base", good, bad)
    if old not in search.answers and not verdict(old).decisive:
        answer = search.answers[old]
        raise BadInput(f"--good and --bad part at {old[:10]}, which cannot be tested: {answer.result}. {answer.detail}")
    search.finds_fix = search.answers[old].verdict is Verdict.FAILS
    new = good if search.finds_fix else bad
    marks = {search.answers[old].verdict: "old", search.answers[new].verdict: "new"}
    said = _git(tree, "bisect", "start", "--no-checkout", "--term-old=old", "--term-new=new", new, old, "--")
    while not re.search(r"is the first '?new'? commit|only 'skip'ped commits left", said):
        commit = _git(tree, "rev-parse", "BISECT_HEAD")
        said = _git(tree, "bisect", marks.get(verdict(commit), "skip"), commit, allowed=(0, 2))
    search.suspects = re.findall(r"^([0-9a-f]{40,64})\b", said, re.MULTILINE)


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _build(tree: Path, commit: str, command: str) -> Build:
    """The command leaves a wheel or an `onnxruntime` package in $ORTFUZZ_BUILD_DIR, or a new wheel in the worktree."""

    def fill(folder: Path) -> None:
        _git(tree, "checkout", "--force", "--detach", commit)
        log.info("building %s", commit[:10])
        before, build_log = {path: path.stat().st_ctime_ns for path in tree.rglob("*.whl")}, folder / "build.log"
        with build_log.open("wb") as file:
            environment = {**os.environ, "ORTFUZZ_BUILD_DIR": str(folder), "ORT_DISABLE_TELEMETRY": "1"}
            status = subprocess.run(
                command, shell=True, cwd=tree, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            ).returncode
        if status < 0 or status in (130, 137, 143):
            raise OrtfuzzError(f"the build of {commit[:10]} was killed. Run the same command again to go on")
        fresh = [path for path in tree.rglob("onnxruntime*.whl") if path.stat().st_ctime_ns != before.get(path)]
        if not status and not _product(folder) and fresh:
            shutil.copy(max(fresh, key=lambda path: path.stat().st_ctime_ns), folder)
        if status or not _product(folder):
            build_log.rename(folder / _FAILED)

    folder = cache.entry(SECTION, f"{commit}-{_digest(command)}", fill)
    product = _product(folder)
    if product is None or (folder / _FAILED).exists():
        raise BuildUnavailable(f"the build failed or left no wheel; see {folder / _FAILED}")
    return resolve_build(str(product))


def _product(folder: Path) -> Path | None:
    return next(folder.glob("*.whl"), folder if (folder / "onnxruntime").is_dir() else None)
