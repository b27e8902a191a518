"""Reads a pasted ORT log or traceback: which known crashers it matches, and which optimizer it points to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path, PurePosixPath

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.triage.deaths import NO_MEMORY, Death, could_be, death_in
from ortfuzz.oracles import logs
from ortfuzz.oracles.frames import is_generic
from ortfuzz.oracles.optimizers import RULES, code_of, hosts
from ortfuzz.oracles.signatures import failing_operator, phrases
from ortfuzz.oracles.symptom import Kind

MAX_LOG_BYTES = 64 << 20
_TAIL = 1 << 16
# ORT's lines below the level of an error.
_ROUTINE = re.compile(r"\[[VIW]:onnxruntime:.*")
# The name of a node or a value, a path or a C++ name. A pass that a sentence or a list only mentions is in none.
_NAME = re.compile(r"(?:[Nn]ame: ?|[Nn]ode:? ?)[('\"]+([^)'\"\n]*)|(?<![\w/\\:.])([\w/\\:.]+)")
# Any code can fail in the words of the C++ library or of CUDA's.
_LIBRARY_WORDS = re.compile(r"std::|vector::|SafeInt|narrowing_error|CU(DA|DNN|BLAS) (error|failure)")
_TELLING_PAIRS = 3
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
    # On Windows, some or all of a log is UTF-16. Only its ASCII is ever matched.
    return logs.without_colour(data.decode("ascii", errors="ignore").replace("\0", ""))


def read_log(text: str, order: Sequence[str], known: Sequence[Crasher]) -> LogReading:
    """`order` is a build's transformers, in the order in which they run."""
    failure = _ROUTINE.sub("", text[-_TAIL:])
    death, named = death_in(failure), _named_optimizers(failure, order)
    if death:
        suspects, reason = logs.interrupted_transformers(text, order), "it was running when the log breaks off"
        later = (name for each in suspects[:1] if each in order for name in order[order.index(each) :][:_SUCCESSORS])
        nearby = [*suspects[:1], *later]
    else:
        fired = [name for name in reversed(logs.fired_transformers(text)) if "Memcpy" not in name]
        suspects, nearby, reason = fired[:1], fired, "it was the last to change the graph"
    if named:
        suspects, nearby, reason = named, named, "the failure names it, or a node that it made"
    letters = _letters(failure)
    matches = [
        each for each in known if _dies_alike(each, failure, death, nearby) or _says_it(each, failure, letters, nearby)
    ]
    pointed = [crasher for crasher in matches if _points_to(crasher, nearby) or not nearby]
    if pointed:
        culprits = [each.finding.culprit for each in pointed]
        # A bare signal in a pass that is only close by does not clear the one that was running.
        is_guess = death not in (None, Death.OUT_OF_RANGE) and not any(
            _points_to(each, suspects[:1]) for each in pointed
        )
        likeliest = suspects[:1] if is_guess else []
        return LogReading([*dict.fromkeys([*likeliest, *culprits])], pointed, "a known crasher fails in the same way")
    return LogReading(suspects, matches, reason)


def _letters(text: str) -> str:
    """Pasted text is often wrapped, even within a word, and compilers differ in their punctuation."""
    return re.sub(r"[^a-z]", "", text.lower())


def _named_optimizers(failure: str, order: Sequence[str]) -> list[str]:
    """ORT names a fused node after its pass, and a stack has the pass's class and file."""
    optimizers = defaultdict[str, list[str]](list)
    for name in dict.fromkeys([*order, *chain(*RULES.values())]):
        optimizers[_letters(code_of(name))].append(name)
    bare = {each for names in optimizers.values() for name in names for each in (name, code_of(name))}
    names = (node or token for node, token in _NAME.findall(failure) if token.strip(".:") not in bare)
    found = re.findall("|".join(sorted(optimizers, key=len, reverse=True)), " ".join(map(_letters, names)))
    return [name for each in dict.fromkeys(found) for name in optimizers[each]]


def _points_to(crasher: Crasher, nearby: Sequence[str]) -> bool:
    culprit = crasher.finding.culprit
    return not {culprit, *hosts(culprit)}.isdisjoint(nearby)


def _has_its_source(crasher: Crasher, failure: str) -> bool:
    source = crasher.finding.symptom.source
    if not (source and source.file) or is_generic(source.file):
        return False
    places = filter(None, (PurePosixPath(source.file).name, source.function))
    return any(re.search(rf"\b{re.escape(each)}\b", failure) for each in places)


def _dies_alike(crasher: Crasher, failure: str, death: Death | None, nearby: Sequence[str]) -> bool:
    """A signal or a library's assertion says nothing without the place."""
    symptom = crasher.finding.symptom
    alike = symptom.kind is Kind.CRASH and death is not None and could_be(death_in(symptom.message), death)
    return alike and (_points_to(crasher, nearby) or _has_its_source(crasher, failure))


def _says_it(crasher: Crasher, failure: str, letters: str, nearby: Sequence[str]) -> bool:
    """ORT's words are sought in pairs. A few words, or a library's, say nothing without the place."""
    symptom = crasher.finding.symptom
    if symptom.kind is Kind.CRASH or not symptom.signature or NO_MEMORY.search(symptom.message):
        return False
    said = phrases(symptom.message)
    pairs = {_letters(a + b) for each in said for a, b in pairwise(re.findall(r"[A-Za-z]+", each))}
    if not pairs or sum(each in letters for each in pairs) < _MATCHING_SHARE * len(pairs):
        return False
    ours, theirs = failing_operator(symptom.message), failing_operator(" ".join(failure.split()))
    if (ours and ours == theirs) or _points_to(crasher, nearby) or _has_its_source(crasher, failure):
        return True
    is_telling = len(pairs) >= _TELLING_PAIRS and not any(map(_LIBRARY_WORDS.search, said))
    return is_telling and not (ours and theirs)
