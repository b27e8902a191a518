"""Bisects every crasher of a store. Each release is opened once, and asked only what is not yet recorded."""

import logging
from collections.abc import Sequence
from functools import partial
from multiprocessing.pool import ThreadPool

from packaging.version import Version

from ortfuzz.fuzz.bisect.bisection import NOT_TESTED, Bisection
from ortfuzz.fuzz.bisect.candidates import Candidate, Tested
from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bug import Record
from ortfuzz.fuzz.investigate.recheck import Recheck
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import HOST, Verdict

log = logging.getLogger(__name__)


def bisect_all(store: Store, probes: Sequence[Probe], candidates: Sequence[Candidate], jobs: int) -> None:
    """The probes are for stored crashers of one provider. What each release answers is saved as it comes."""

    def ask(candidate: Candidate) -> tuple[str, list[tuple[Probe, Recheck]]]:
        undecided = [each for each in probes if each.bug and not _is_decided(each.bug.record, candidate.name)]
        answers = Probe.all_on(undecided, candidate.fetch) if undecided else []
        return candidate.name, list(zip(undecided, answers, strict=True))

    with ThreadPool(jobs) as pool:
        for release, answers in pool.imap(ask, candidates):
            log.info("%s: %d of %d fail", release, sum(a.verdict is Verdict.FAILS for _, a in answers), len(answers))
            for probe, answer in answers:
                if isinstance(probe.bug, Crasher) and probe.bug.path:
                    store.update(probe.bug.path, partial(_note, release, answer))


def move_to_gpu_wheels(store: Store) -> list[Crasher]:
    """Those of the CPU provider that a GPU wheel has, and the CPU wheel of that release lacks. Their ranges start anew.

    The two are built by different compilers.
    """

    def is_clean_where_found(crasher: Crasher) -> bool:
        flavour, _, version = crasher.record.build.partition("@")
        clean = crasher.record.releases.get(version, "").startswith("clean")
        return clean and flavour == "gpu" and crasher.finding.symptom.target.provider == HOST

    def move(record: Record) -> None:
        record.wheels, record.releases, record.ranges = "gpu", {}, []

    chosen = [each for each in store.read().all if not each.record.wheels and is_clean_where_found(each)]
    return [store.update(each.path, move) for each in chosen if each.path]


def _is_decided(record: Record, release: str) -> bool:
    answer = Recheck.of_result(record.releases.get(release, NOT_TESTED))
    return answer is not None and answer.verdict.decisive


def _note(release: str, answer: Recheck, record: Record) -> None:
    results = {**record.releases, release: answer.result}
    record.releases = {name: results[name] for name in sorted(results, key=Version)}
    recorded = enumerate(map(Recheck.of_result, record.releases.values()))
    answers = {position: each for position, each in recorded if each}
    record.ranges = Bisection([Tested(name, release=True) for name in record.releases], answers).ranges()
