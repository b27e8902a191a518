"""Reads a pasted ORT log or traceback: which known crashers it matches, and which optimizer it points to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.triage.parsing import decode_text
from ortfuzz.oracles import logs
from ortfuzz.oracles.finding import Kind
from ortfuzz.oracles.optimizers import hosts
from ortfuzz.oracles.signatures import signature

MAX_LOG_BYTES = 64 << 20
_TAIL = 1 << 16
_DEATHS = {
    "SIGSEGV": "Segmentation fault|SIGSEGV",
    "SIGABRT": "Aborted|SIGABRT|Assertion .* failed",
    "SIGFPE": "Floating point exception|SIGFPE",
}
# The user may have disabled a few passes, or have another release than ours.
_SUCCESSORS = 4
_MATCHING_SHARE = 0.85


@dataclass(frozen=True)
class LogReading:
    """Both lists have the likeliest first."""

    optimizers: list[str]
    matches: list[Crasher]
    reason: str


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise BadInput(f"{path} is past the limit of {MAX_LOG_BYTES >> 20} MiB for a log. Its end is what matters")
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    # ORT's log on Windows is UTF-16 inside a stream of single bytes.
    return logs.without_colour(decode_text(data).replace("\0", ""))


def read_log(text: str, order: Sequence[str], known: Sequence[Crasher]) -> LogReading:
    """`order` is a build's transformers, in the order in which they run."""
    tail = text[-_TAIL:]
    death = next((name for name, pattern in _DEATHS.items() if re.search(pattern, tail)), None)
    if death:
        suspects, reason = logs.interrupted_transformers(text, order), "it was running when the log breaks off"
        nearby = [
            name for suspect in suspects if suspect in order for name in order[order.index(suspect) :][:_SUCCESSORS]
        ]
    else:
        fired = [name for name in reversed(logs.fired_transformers(text)) if "Memcpy" not in name]
        suspects, nearby, reason = fired[:1], fired, "it was the last to change the graph"
    matches = [crasher for crasher in known if _matches(crasher, tail, death, nearby)]
    matches.sort(key=lambda crasher: not _points_to(crasher, nearby))
    pointed = [crasher for crasher in matches if _points_to(crasher, nearby) or not nearby]
    if pointed:
        return LogReading(
            list(dict.fromkeys(each.finding.culprit for each in pointed)),
            pointed,
            "a known crasher fails in the same way",
        )
    return LogReading(suspects, matches, reason)


def _points_to(crasher: Crasher, nearby: Sequence[str]) -> bool:
    return not set(hosts(crasher.finding.culprit)).isdisjoint(nearby)


def _matches(crasher: Crasher, tail: str, death: str | None, nearby: Sequence[str]) -> bool:
    symptom = crasher.finding.symptom
    if symptom.kind is Kind.CRASH:
        signal, _, last_words = symptom.message.partition(": ")
        return signal == death and (last_words in tail if last_words else _points_to(crasher, nearby))
    # Pasted text is often wrapped, so the message is sought as a run of word pairs and not as a line.
    words, pasted = (re.findall(r"[A-Za-z]{2,}", text) for text in (signature(symptom.message), tail))
    pairs = set(pairwise(words))
    found = pairs & set(pairwise(pasted))
    return bool(symptom.signature) and len(pairs) >= 3 and len(found) >= _MATCHING_SHARE * len(pairs) - 1
