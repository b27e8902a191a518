"""Rechecks saved crashers on a build, and says what has changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.examine.examiner import Verdict
from ortfuzz.fuzz.examine.recheck import Recheck, Result
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import History, State
from ortfuzz.fuzz.store.store import read_crashers


@dataclass
class Entry:
    """A crasher, and where it stands on one build."""

    crasher: Crasher
    state: State
    detail: str = ""

    @property
    def alarming(self) -> bool:
        return self.state in (State.NEW, State.REGRESSED) and not self.crasher.record.muted

    def summary(self) -> dict[str, Any]:
        record = self.crasher.record
        return {**self.crasher.summary(), "state": self.state.value, "detail": self.detail, "muted": record.muted, "upstream": record.upstream}


def shipped_corpus() -> list[Crasher]:
    return read_crashers(Path(str(files("ortfuzz.corpus"))))


def replay(pool: Pool, crashers: Sequence[Crasher], history: History) -> list[Entry]:
    futures = [pool.submit("recheck", crasher) for crasher in crashers]
    return [_entry(crasher, future.result(), history) for crasher, future in zip(crashers, futures, strict=True)]


def _entry(crasher: Crasher, answer: Recheck, history: History) -> Entry:
    if answer.result.verdict is Verdict.UNKNOWN:
        return Entry(crasher, State.SKIPPED, f"{answer.result}: {answer.detail}")
    state = history.state_after(crasher.id, shows=answer.result is Result.SAME)
    return Entry(crasher, state, answer.result.value if answer.result is Result.NOT_FIRED else "")
