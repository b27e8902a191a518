"""Says where in a store each new bug belongs, by what is recorded. A bug joins one group, so no third can join two."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import id_of
from ortfuzz.fuzz.store.crasher import MARKS, Crasher
from ortfuzz.fuzz.store.groups import Leaders, as_stored, have_one_cause, told_apart
from ortfuzz.fuzz.store.history import History, State
from ortfuzz.fuzz.store.layout import laid_out_from
from ortfuzz.fuzz.store.reading import Contents, Damaged
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.value import fingerprint
from ortfuzz.oracles.optimizers import code_of

# What a crasher keeps when its repro is replaced.
_KEPT = ("found", *MARKS, "releases", "ranges", "wheels")


class Intake:
    """It writes nothing. The store is to write those that are `added`, `mended`, `replaced` or `edited`.

    A bug from another store keeps its id if that is free, and stays apart from those that it was apart from there.
    """

    def __init__(self, contents: Contents, history: History) -> None:
        self._history, self._damaged = history, list(contents.damaged)
        self.leaders: Leaders = {}
        self.added: list[Crasher] = []
        self.mended: dict[Crasher, Damaged] = {}
        self.replaced: set[Crasher] = set()
        self.edited: set[Crasher] = set()
        self._by_id: dict[str | None, Crasher] = {}
        self._by_key: dict[object, list[Crasher]] = defaultdict(list)
        self._hidden = {each.id for each in self._damaged} | {v.id for each in self._damaged for v in each.variants}
        self._incoming: dict[str, set[Path | None]] = {}
        # What each id of each source has become, and the groups that have taken from each source.
        self._homes: dict[tuple[Path | None, str | None], Crasher] = {}
        self._joined: set[tuple[Path | None, Crasher]] = set()
        for crasher, leader in as_stored(contents.crashers).items():
            self._take(crasher, leader)

    def admit(self, bugs: Sequence[Bug]) -> list[Crasher]:
        """The store's repro for each."""
        copies = {bug: Crasher.of(bug) for bug in bugs}
        for each in (each for each in copies.values() if each.path):
            self._incoming.setdefault(each.id, set()).add(_source(each))
        homes, marks = {}, []
        for bug, crasher in sorted(copies.items(), key=lambda pair: self._turn(pair[1])):
            source, wanted, mark = _source(crasher), crasher.id, crasher.record.same_as
            crasher.record.same_as = None
            home = self._twin_of(crasher) or self._mend_with(crasher)
            homes[bug] = self._homes[source, wanted] = self._improve(home, crasher) if home else self._add(crasher, bug)
            self._joined.add((source, self.leaders[homes[bug]]))
            marks.append((homes[bug], source, mark))
        for home, source, mark in marks:
            named = self._homes.get((source, mark))
            if mark and not home.record.same_as and named is not home:
                home.record.same_as = named.id if named else mark
                self.edited.add(home)
        return [homes[bug] for bug in bugs]

    def _turn(self, crasher: Crasher) -> tuple[bool, bool, object]:
        """A crasher comes before its variants, and the plainest repro of a new cause stands for it."""
        return crasher.cause is not None, crasher.id not in self._by_id, _plainness(crasher)

    def _take(self, crasher: Crasher, leader: Crasher) -> None:
        self.leaders[crasher], self._by_id[crasher.id] = leader, crasher
        for key in _keys(crasher):
            self._by_key[key].append(crasher)

    def _twin_of(self, crasher: Crasher) -> Crasher | None:
        """One that it would add nothing to. A stored one has its id to add."""
        if crasher.path:
            namesakes = [self._by_id[name] for name in self._ids_for(crasher) if name in self._by_id]
            same = (each for each in namesakes if _is_a_copy(each, crasher))
            return next(same, None) or next((each for each in namesakes if have_one_cause(each, crasher)), None)
        alike = (each for each in self._alike(crasher) if crasher.finding.origin in (None, each.finding.origin))
        return next(self._same_repros(crasher), None) or next(alike, None)

    def _ids_for(self, crasher: Crasher) -> Iterator[str]:
        """Its own id, and then those that stand in for it, up to the first that is free."""
        yield (name := crasher.id)
        is_own = crasher.path is not None
        while name in self._by_id or name in self._hidden or (name in self._incoming and not is_own):
            name, is_own = id_of(name), False
            if _source(crasher) not in self._incoming.get(name, ()):
                yield name

    def _same_repros(self, crasher: Crasher) -> Iterator[Crasher]:
        return (each for each in self._by_key[crasher.case.serialized] if _same_repro(each, crasher))

    def _alike(self, crasher: Crasher) -> Iterator[Crasher]:
        """One that is fixed is no cause of what shows now."""
        for each in dict.fromkeys(each for key in _keys(crasher) for each in self._by_key[key]):
            is_fixed = self._history.latest(each.id) is State.FIXED
            if not is_fixed and have_one_cause(each, crasher) and not told_apart(each, crasher, self._history):
                yield each

    def _kin(self, crasher: Crasher, variants: Sequence[Crasher]) -> Iterator[Crasher]:
        """Those whose group it may join, the surest first."""
        yield from self._same_repros(crasher)
        yield from filter(None, map(self._twin_of, variants))
        yield from self._alike(crasher)
        # Without conditions to compare, there is only the id, which was made from the cause.
        namesake = self._by_id.get(crasher.id) if crasher.path and crasher.record.minimized else None
        if namesake and None in (namesake.finding.conditions, crasher.finding.conditions):
            yield namesake

    def _add(self, crasher: Crasher, original: Bug) -> Crasher:
        source = _source(crasher)
        kin = self._kin(crasher, original.variants if isinstance(original, Crasher) else ())
        allowed = (each for each in kin if not source or (source, self.leaders[each]) not in self._joined)
        cause = self._homes.get((source, crasher.cause)) or self._by_id.get(crasher.cause) or next(allowed, None)
        *_, crasher.id = self._ids_for(crasher)
        self._take(crasher, self.leaders[cause] if cause else crasher)
        self.added.append(crasher)
        return crasher

    def _mend_with(self, crasher: Crasher) -> Crasher | None:
        """A copy takes the place, id, marks and variants of a damaged one that it was. Returns its twin."""
        if (damaged := next((each for each in self._damaged if each.was(crasher)), None)) is None:
            return None
        self._damaged.remove(damaged)
        record, stem = replace(crasher.record, **damaged.marks), damaged.path.name.rpartition("-")[0] or crasher.stem
        whole = replace(crasher, id=damaged.id, path=damaged.path, record=record, stem=stem)
        self.mended[whole] = damaged
        leader = self.leaders[self._by_id[damaged.cause]] if damaged.cause in self._by_id else whole
        for each in (whole, *damaged.variants):
            self._take(each, leader)
        return self._twin_of(crasher)

    def _improve(self, known: Crasher, new: Crasher) -> Crasher:
        """The marks of `new` carry over, and so does its repro if that is plainer, or is `known` reduced again."""
        old, more = known.record, new.record
        # A confirmation on a GPU is worth more than a few bytes.
        plainer = _plainness(new)[:-1] < _plainness(known)[:-1] and (old.cuda != "gpu" or more.cuda == "gpu")
        better = plainer or _same_folder(known, new)
        marks = {name: getattr(old, name) or getattr(more, name) for name in _KEPT}
        known.record = replace(more if better else old, **marks)
        if better:
            known.finding, known.case, known.expected, known.script = new.finding, new.case, new.expected, new.script
            self._take(known, self.leaders[known])
            self.replaced.add(known)
        elif known.record != old:
            self.edited.add(known)
        return known


def _source(crasher: Crasher) -> Path | None:
    return laid_out_from(crasher.path) if crasher.path else None


def _keys(crasher: Crasher) -> list[object]:
    """Two of one cause share one of these, so that a look-up need not go through the store."""
    finding, source = crasher.finding, crasher.finding.symptom.source
    optimizers = [(code_of(name),) for name in finding.optimizers[1:]]
    return [*filter(None, [crasher.case.serialized, finding.place, *optimizers, finding.symptom.words, source])]


def _same_folder(first: Crasher, second: Crasher) -> bool:
    return bool(first.path and second.path and first.path.resolve() == second.path.resolve())


def _same_repro(first: Crasher, second: Crasher) -> bool:
    def repro(bug: Bug) -> object:
        symptom, case = bug.finding.symptom, bug.case
        feeds = {name: fingerprint(value) for name, value in (case.feeds or {}).items() if symptom.needs_inputs}
        return case.serialized, case.settings.to_json(), feeds, bug.finding.place, symptom.effect

    return repro(first) == repro(second)


def _is_a_copy(known: Crasher, stored: Crasher) -> bool:
    """One of the two may have been reduced since, and given its conditions."""
    before_and_after = (known.finding.conditions is None) != (stored.finding.conditions is None)
    found_once = before_and_after and known.record.found == stored.record.found
    return found_once or _same_folder(known, stored) or _same_repro(known, stored)


def _plainness(bug: Bug) -> tuple[bool, bool, int, int, int, bytes]:
    """Of one cause's repros, the least is the easiest to read."""
    conditions, model = bug.finding.conditions, bug.case.serialized
    size = sum(1 for _ in all_nodes(bug.case.model)), len(model), model
    return not bug.record.minimized, conditions is None, len(bug.finding.needs), *size
