"""Gathers what a report says of a store, and renders it."""

from collections import Counter
from pathlib import Path

from ortfuzz.fuzz.cause.owners import source_of
from ortfuzz.fuzz.cause.severity import rated
from ortfuzz.fuzz.cause.titles import clauses
from ortfuzz.fuzz.report.overview.drawing import Drawing, Node, described, draw
from ortfuzz.fuzz.report.overview.filters import Filters
from ortfuzz.fuzz.report.overview.reach import Reach, curve
from ortfuzz.fuzz.report.templates import render
from ortfuzz.fuzz.store.coverage import load_coverage
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import LISTING_ORDER, State, in_order
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.protos import all_nodes

_MAX_SCRIPT_BYTES = 12_000
_RUNS_SHOWN, _FOREMOST = 60, 25


class Report:
    """`entries` has what is new first."""

    def __init__(self, store: Store) -> None:
        self._history, contents = store.history(), store.read()
        self._root, self.damaged = store.root, contents.damaged
        self._reach = Reach(coverage) if (coverage := load_coverage(store)) else None
        self.entries = in_order(self._history.entries(contents.crashers))

    def _foremost(self) -> list[Crasher]:
        """None where the whole list is as short."""
        live = [
            each.crasher for each in self.entries if each.state is not State.FIXED and not each.crasher.record.muted
        ]
        return sorted(live, key=lambda each: rated(each).rank)[:_FOREMOST] if len(live) > _FOREMOST else []

    def render(self, kind: str, *, linked: bool = True) -> str:
        """`kind` is html, md or xml. Markdown is `linked` to the crashers' folders, which must then lie beside it."""
        runs, counts = self._history.runs[-_RUNS_SHOWN:], Counter(entry.state for entry in self.entries)
        return render(
            Path(__file__).with_name(f"report.{kind}.j2"),
            entries=self.entries,
            find_foremost=self._foremost,
            linked=linked,
            filters=Filters(self.entries),
            source_of=source_of,
            rated=rated,
            clauses=clauses,
            folder=lambda each: each.path.relative_to(self._root).as_posix(),
            damaged=self.damaged,
            counts={state.value: counts[state] for state in LISTING_ORDER if counts[state]},
            run=runs[-1] if runs else None,
            runs=runs,
            tallest=max((sum(run["states"].values()) for run in runs), default=0) or 1,
            reach=self._reach,
            curve=curve(runs),
            drawings=_drawings,
            script=_script,
            nodes=lambda crasher: sum(1 for _ in all_nodes(crasher.case.model)),
        )


def _drawings(crasher: Crasher) -> tuple[Drawing | None, Drawing | None]:
    before = described(crasher.case, crasher.finding.kernel)
    wired = crasher.record.optimized_nodes if crasher.finding.symptom.optimized else None
    after = [Node(op, ins, outs, guilty=op == crasher.finding.kernel) for op, ins, outs in wired] if wired else None
    return draw(before, after), draw(after, before) if after else None


def _script(crasher: Crasher) -> str:
    is_link = crasher.path and (crasher.path / "repro.py").is_symlink()
    if is_link or len(crasher.script) > _MAX_SCRIPT_BYTES:
        return "See repro.py in the crasher's folder."
    return crasher.script.decode(errors="replace")
