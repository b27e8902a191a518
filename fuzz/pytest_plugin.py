"""Collects crasher folders as pytest items. It loads with every pytest run, so it imports little until one is met."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ortfuzz.fuzz.examine.examiner import Examiner
    from ortfuzz.fuzz.store.crasher import Crasher

_EXAMINER = pytest.StashKey["Examiner"]()


class BugShows(AssertionError):
    pass


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ortfuzz")
    group.addoption("--ort", metavar="BUILD", help="the build of ONNX Runtime to replay crashers on")
    group.addoption("--ort-cuda", choices=("auto", "gpu", "dry", "off"), default="auto", help="how to test CUDA")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # One that has lost its finding.json is still collected, and is an error.
    present = (name for name in ("finding.json", "repro.py") if file_path.with_name(name).exists())
    if file_path.name not in ("finding.json", "repro.py") or file_path.name != next(present):
        return None
    from ortfuzz.fuzz.store.crasher import is_crasher

    folder = file_path.parent
    is_ours = is_crasher(folder) and any((folder / name).exists() for name in ("model.onnx", "repro.py"))
    # A crasher stands for its variants, unless one is asked for.
    is_wanted = folder.parent.name != "variants" or any(map(parent.session.isinitpath, (folder, file_path)))
    return CrasherFile.from_parent(parent, path=file_path) if is_ours and is_wanted else None


def _examiner(config: pytest.Config) -> Examiner:
    from ortfuzz.fuzz.builds.resolve import resolve_build
    from ortfuzz.fuzz.examine.examiner import Examiner
    from ortfuzz.fuzz.harness.runtime import open_runtime

    if _EXAMINER not in config.stash:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        runtime = open_runtime(resolve_build(config.getoption("--ort")), config.getoption("--ort-cuda"))
        config.stash[_EXAMINER] = stack.enter_context(Examiner(runtime))
    return config.stash[_EXAMINER]


def is_open(crasher: Crasher, version: str) -> bool:
    """Whether a release is expected to have the bug. Before a bisection, every release is."""
    from packaging.version import Version

    release = Version(Version(version).base_version)
    return not crasher.record.ranges or any(
        (not each["last_good"] or Version(each["last_good"]) < release)
        and (not each["fixed_in"] or release < Version(each["fixed_in"]))
        for each in crasher.record.ranges
    )


class CrasherFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield CrasherItem.from_parent(self, name=self.path.parent.name)


class CrasherItem(pytest.Item):
    """Passes if the bug does not show. An open bug is a strict expected failure, so its fix is noticed."""

    def setup(self) -> None:
        from ortfuzz.fuzz.store.crasher import load_crasher
        from ortfuzz.generators.refusals import why_refused

        self._crasher = load_crasher(self.path.parent)
        if self._crasher.record.muted:
            pytest.skip(f"muted: {self._crasher.record.muted}")
        if reason := why_refused(self._crasher.case):
            pytest.fail(f"it is not run: {reason}", pytrace=False)
        if is_open(self._crasher, _examiner(self.config).runtime.version):
            self.add_marker(pytest.mark.xfail(reason=self._crasher.finding.title, raises=BugShows, strict=True))

    def runtest(self) -> None:
        from ortfuzz.fuzz.investigate.recheck import recheck
        from ortfuzz.oracles.outcome import Verdict

        answer = recheck(_examiner(self.config), self._crasher)
        if answer.verdict is Verdict.FAILS:
            raise BugShows(f"{self._crasher.finding.title}: {answer.detail}")
        if answer.verdict is Verdict.UNJUDGED:
            pytest.fail(f"it fails in another way: {answer.detail}", pytrace=False)
        if answer.verdict is Verdict.UNSUPPORTED:
            pytest.skip(answer.detail)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if isinstance(excinfo.value, BugShows) else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
