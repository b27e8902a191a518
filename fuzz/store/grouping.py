"""Groups stored crashers by their cause, and says which repro of a group is the plainest."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ortfuzz.fuzz.bug import Bug
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.generators.protos import all_nodes
from ortfuzz.oracles.finding import id_of
from ortfuzz.oracles.identity import Variant, groups

# Each crasher's state on each build, as the history has it.
States = Mapping[str, Mapping[str, str]]


def variant_of(crasher: Crasher, states: States, name: str = "", same_as: str | None = None) -> Variant:
    record, history = crasher.record, states.get(crasher.id, {})
    results = {**record.releases, **{build.partition("@")[2]: state for build, state in history.items()}}
    good = {build for build, result in results.items() if result.startswith(("clean", "fixed"))}
    shown = {build for build, result in results.items() if result in ("same bug", "new", "known", "regressed")}
    bad = {*shown, record.build.partition("@")[2]} - good
    # The first release kept like crashers apart for reasons that it did not record.
    from_first_release = crasher.finding.trigger is None
    apart = str(crasher.path.parent) if from_first_release and crasher.path and not record.same_as else None
    return Variant(name, crasher.finding, record.keys, frozenset(bad), frozenset(good), same_as, apart, record.build)


def grouped(crashers: Sequence[Crasher], states: States) -> list[list[Crasher]]:
    """Each group keeps the order of `crashers`."""
    names = [f"{crasher.id} {position}" for position, crasher in enumerate(crashers)]
    by_id = {crasher.id: name for crasher, name in zip(crashers, names, strict=True)}
    variants = [
        variant_of(crasher, states, name, by_id.get(crasher.record.same_as or ""))
        for crasher, name in zip(crashers, names, strict=True)
    ]
    position_of = {name: position for position, name in enumerate(names)}
    positions = (sorted(position_of[name] for name in group) for group in groups(variants))
    return [[crashers[position] for position in group] for group in sorted(positions)]


class Intake:
    """A store's crashers, as new ones join them. Each look-up takes constant time, so a merge is linear."""

    def __init__(self, crashers: Sequence[Crasher], states: States) -> None:
        self.crashers: list[Crasher] = []
        self._states, self._ids = states, set[str]()
        self._alike: dict[object, list[Crasher]] = defaultdict(list)
        self._by_path: dict[Path | None, Crasher] = {}
        self.take(*crashers)

    def take(self, *crashers: Crasher) -> None:
        for crasher in crashers:
            self.crashers.append(crasher)
            self._ids.add(crasher.id)
            self._alike[_evidence(crasher)].append(crasher)
            if crasher.path:
                self._by_path.setdefault(crasher.path, crasher)

    def twin_of(self, crasher: Crasher) -> Crasher | None:
        """The crasher that it came from, or one that it would add nothing to."""
        bad = variant_of(crasher, {}).bad
        twins = (each for each in self._alike[_evidence(crasher)] if not variant_of(each, self._states).good & bad)
        return self._by_path.get(crasher.path) or next(twins, None)

    def free_id(self, wanted: str, reserved: Collection[str]) -> str:
        while wanted in self._ids or wanted in reserved:
            wanted = id_of(wanted)
        return wanted


def _evidence(bug: Bug) -> object:
    """With no words of ORT's and no twists, only the graph itself shows that two repros are one variant."""
    finding = bug.finding
    return (
        *finding.keys,
        finding.code,
        b"" if finding.symptom.words or finding.pattern else bug.case.model.graph.SerializeToString(),
    )


def plainness(bug: Bug) -> tuple[bool, bool, int, int, int, bytes]:
    """Of one cause's repros, the least is the easiest to read."""
    finding, nodes = bug.finding, sum(1 for _ in all_nodes(bug.case.model))
    size = nodes, len(bug.case.serialized), bug.case.serialized
    return not bug.record.minimized, finding.stray, len(finding.twists), *size
