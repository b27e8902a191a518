"""Bisects every crasher of a store. Each release is opened once, and asked only what is not yet recorded."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

from packaging.version import Version

from ortfuzz.fuzz.bisect.bisection import NOT_TESTED, Bisection
from ortfuzz.fuzz.bisect.candidates import Candidate, Tested
from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bisect.scope import Scope
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cause.bug import Record
from ortfuzz.fuzz.errors import ProviderUnavailable
from ortfuzz.fuzz.investigate.recheck import Recheck
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import HOST, Verdict

log = logging.getLogger(__name__)


class StoreBisection:
    """Each answer is saved as it comes, unless the crasher's record is of the other flavour of wheel.

    `notes` say what was left out, and what was not saved.
    """

    def __init__(self, store: Store, scope: Scope, probe_for: Callable[[Crasher], Probe]) -> None:
        self._store, self._scope, self._probe_for = store, scope, probe_for
        self._unsaved: dict[str, Record] = {}
        self.notes: list[str] = []

    def run(self) -> None:
        self._bisect(self._store.read().all)
        if not self._scope.flavour:
            self._bisect(_move_to_gpu_wheels(self._store, self._probe_for))
        if self._unsaved:
            self.notes.append(
                f"the results of the {self._scope.flavour} wheels are not saved in {len(self._unsaved)} of the "
                "crashers, whose records are of the other flavour"
            )
        self._store.regroup()

    def ranges(self, crasher: Crasher) -> list[dict[str, Any]]:
        """In the wheels that were searched."""
        return self._record(crasher).ranges

    def _record(self, crasher: Crasher) -> Record:
        return self._unsaved.get(crasher.id, crasher.record)

    def _bisect(self, crashers: Sequence[Crasher]) -> None:
        alike: dict[tuple[str, str, str | None], dict[Crasher, Probe]] = defaultdict(dict)
        for crasher in crashers:
            probe = self._probe_for(crasher)
            flavour = self._scope.flavours(probe)[0]
            if flavour != crasher.recorded_flavour:
                self._unsaved[crasher.id] = Record(crasher.record.build)
            alike[flavour, crasher.finding.symptom.target.provider, crasher.record.emulated][crasher] = probe
        for (flavour, provider, _), probes in alike.items():
            candidates, notes = self._scope.candidates(flavour)
            try:
                self._ask_each(candidates, probes)
            except ProviderUnavailable as error:
                if provider in (HOST, CUDA.name):
                    raise
                notes = [f"{len(probes)} crashers of {provider.upper()} are left as they are: {error}"]
            self.notes += notes

    def _ask_each(self, candidates: Sequence[Candidate], probes: dict[Crasher, Probe]) -> None:
        """The crashers are of one provider and processor."""

        def ask(candidate: Candidate) -> tuple[str, dict[Crasher, Recheck]]:
            undecided = [each for each in probes if not _is_decided(self._record(each), candidate.name)]
            answers = Probe.all_on([probes[each] for each in undecided], candidate.fetch) if undecided else []
            return candidate.name, dict(zip(undecided, answers, strict=True))

        with ThreadPool(self._scope.jobs) as pool:
            for release, answers in pool.imap(ask, candidates):
                failing = sum(answer.verdict is Verdict.FAILS for answer in answers.values())
                log.info("%s: %d of %d fail", release, failing, len(answers))
                for crasher, answer in answers.items():
                    self._update(crasher, partial(note_results, {release: answer.result}))

    def _update(self, crasher: Crasher, change: Callable[[Record], None]) -> None:
        if crasher.id in self._unsaved:
            change(self._unsaved[crasher.id])
        elif crasher.path:
            self._store.update(crasher.path, change)


def _move_to_gpu_wheels(store: Store, probe_for: Callable[[Crasher], Probe]) -> list[Crasher]:
    """Those of the CPU provider that a GPU wheel has, and the CPU wheel of that release lacks. Their ranges start anew.

    The two are built by different compilers.
    """

    def is_in_gpu_wheel_alone(crasher: Crasher) -> bool:
        flavour, _, version = crasher.record.build.partition("@")
        answer = Recheck.of_result(crasher.record.releases.get(version, ""))
        passes = answer is not None and (answer.unproven or answer.verdict is Verdict.CLEAN)
        if not (passes and flavour == "gpu" and crasher.finding.symptom.target.provider == HOST):
            return False
        # On another processor, neither wheel may show it.
        return probe_for(crasher)(partial(resolve_build, crasher.record.build)).verdict is Verdict.FAILS

    def move(record: Record) -> None:
        record.wheels, record.releases, record.ranges = "gpu", {}, []

    chosen = [each for each in store.read().all if not each.record.wheels and is_in_gpu_wheel_alone(each)]
    return [store.update(each.path, move) for each in chosen if each.path]


def _is_decided(record: Record, release: str) -> bool:
    answer = Recheck.of_result(record.releases.get(release, NOT_TESTED))
    return answer is not None and answer.verdict.decisive


def note_results(new: Mapping[str, str], record: Record) -> None:
    """Add each release's result to those that the record has, and work out its ranges again."""
    tested = {name: result for name, result in new.items() if result != NOT_TESTED}
    results = {**new, **record.releases, **tested}
    record.releases = {name: results[name] for name in sorted(results, key=Version)}
    recorded = enumerate(map(Recheck.of_result, record.releases.values()))
    answers = {position: each for position, each in recorded if each}
    builds = [Tested(name, release=not Version(name).is_prerelease) for name in record.releases]
    record.ranges = Bisection(builds, answers).ranges()
