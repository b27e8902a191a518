"""Says where in a store a bug belongs, by what is recorded. A bug joins one group, so no third can join two."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import id_of
from ortfuzz.fuzz.cause.likeness import same_cause
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.generators.protos import all_nodes


class Intake:
    """A store's groups, as new crashers join them. Those that are `fixed` are no cause of what shows now."""

    def __init__(self, leaders: Sequence[Crasher], fixed: Collection[str], reserved: Collection[str]) -> None:
        self._fixed, self._taken = fixed, set(reserved)
        self._leaders: dict[str, Crasher] = {}
        self._by_place: dict[tuple[str, ...], list[Crasher]] = defaultdict(list)
        self._by_origin: dict[object, Crasher] = {}
        for leader in leaders:
            for each in (leader, *leader.variants):
                self.take(each, leader)

    def take(self, crasher: Crasher, leader: Crasher) -> None:
        self._taken.add(crasher.id)
        self._leaders[crasher.id] = leader
        self._by_place[crasher.finding.place].append(crasher)
        self._by_origin.setdefault(crasher.path, crasher)
        self._by_origin.setdefault(_repro(crasher), crasher)

    def leader_of(self, name: str | None) -> Crasher | None:
        return self._leaders.get(name or "")

    def alike(self, crasher: Crasher) -> list[Crasher]:
        """Those that are recorded with its cause. Older releases made one id of one cause."""
        near = (each for each in self._by_place[crasher.finding.place] if each.id not in self._fixed)
        unstudied = crasher.finding.conditions is None
        return [
            each for each in near if same_cause(each.finding, crasher.finding) or (unstudied and each.id == crasher.id)
        ]

    def twin_of(self, crasher: Crasher) -> Crasher | None:
        """The crasher that it came from, or one that it would add nothing to. One that was stored keeps its id."""
        same = self._by_origin.get(crasher.path) if crasher.path else None
        alike = (
            each
            for each in self.alike(crasher)
            if (each.id == crasher.id or not crasher.path) and crasher.finding.origin in (None, each.finding.origin)
        )
        return same or self._by_origin.get(_repro(crasher)) or next(alike, None)

    def free_id(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted = id_of(wanted)
        return wanted


def _repro(bug: Bug) -> object:
    finding = bug.finding
    return bug.case.serialized, repr(bug.case.settings), finding.place, finding.symptom.effect, finding.conditions


def plainness(bug: Bug) -> tuple[bool, int, int, int, bytes]:
    """Of one cause's repros, the least is the easiest to read."""
    size = sum(1 for _ in all_nodes(bug.case.model)), len(bug.case.serialized), bug.case.serialized
    return not bug.record.minimized, len(bug.finding.conditions or ()), *size
