"""Rechecks saved crashers on a build, and says what has changed."""

from collections.abc import Sequence

from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.examine.examiner import Verdict
from ortfuzz.fuzz.examine.recheck import Recheck, Result
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, History, State


def replay(pool: Pool, crashers: Sequence[Crasher], history: History) -> list[Entry]:
    futures = [pool.submit("recheck", crasher) for crasher in crashers]
    return [_entry(crasher, future.result(), history) for crasher, future in zip(crashers, futures, strict=True)]


def _entry(crasher: Crasher, answer: Recheck, history: History) -> Entry:
    if answer.result.verdict is Verdict.UNKNOWN:
        return Entry(crasher, State.SKIPPED, f"{answer.result}: {answer.detail}")
    state = history.state_after(crasher.id, shows=answer.result is Result.SAME)
    return Entry(crasher, state, answer.result.value if answer.result is Result.NOT_FIRED else "")
