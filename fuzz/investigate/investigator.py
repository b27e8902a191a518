"""Takes a sighting along one line: locate, explain, reduce, find conditions. It counts whatever it lets go."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ortfuzz.fuzz.cause.blame import blame, lone_kernel
from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.confirm import TRIES, confirmed, reproductions, seen_afresh
from ortfuzz.fuzz.cause.cutting import narrowed
from ortfuzz.fuzz.cause.explaining import explain, keeping_clear
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.lone_nodes import failing_alone, lacks_a_kernel
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.errors import Interrupted
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.investigate.description import DESCRIBED_NODES, described, record_on, with_expected
from ortfuzz.fuzz.investigate.isolate import isolated, resized, unbound
from ortfuzz.fuzz.investigate.same_finding import SameFinding
from ortfuzz.fuzz.reduce import values
from ortfuzz.fuzz.reduce.names import anonymous
from ortfuzz.fuzz.reduce.problem import Problem, node_count
from ortfuzz.fuzz.reduce.reducer import Reduction, concealed, reduce
from ortfuzz.generators.case import Case
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.source import Source
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.excuses import NO_KERNEL, UNCOVERED, is_uncovered_limit
from ortfuzz.oracles.optimizers import code_of
from ortfuzz.oracles.outcome import ON_HOST
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Kind, Symptom

NOT_AGAIN, KNOWN = "it did not show again", "its cause is known"
_INTERRUPTED = "The reduction was interrupted, so the repro still holds the original weights, attributes and inputs."


@dataclass
class Investigator:
    """Candidates for a smaller case are tried on all `examiners` at once. `source` made the cases that have a recipe.

    A reduction keeps clear of the conditions of the `other_causes`, which do not explain its bug.
    `on_progress` hears of each smaller case, and `on_other` of the different symptoms that are met on the way.
    `on_known` hears of each cause with the finding that it explains.
    Where fresh workers are dear, they are those of a `confirming` examiner, and the others stay warm.
    None are spent on a shrunk bug that `is_a_repeat`, and so will not be saved.
    """

    examiners: Sequence[Examiner]
    source: Source | None = None
    discarded: Counter[str] = field(default_factory=Counter)
    should_stop: Callable[[], bool] = lambda: False
    on_progress: Callable[[Case], None] = lambda case: None
    on_other: Callable[[Sighting], None] = lambda sighting: None
    on_known: Callable[[Finding, Finding], None] = lambda cause, finding: None
    other_causes: Sequence[Finding] = ()
    confirming: Examiner | None = None
    is_a_repeat: Callable[[Bug], bool] = lambda bug: False

    @property
    def examiner(self) -> Examiner:
        return self.examiners[0]

    @property
    def _afresh(self) -> Examiner:
        return self.confirming or self.examiner

    def unexplained(self, sighting: Sighting, causes: Sequence[Finding]) -> Bug | None:
        """The bug of a drawn case, unless one of `causes` explains it. That is tried before each dearer step."""
        first = narrowed(self.examiner, unbound(self.examiner, sighting))
        if self._is_known_as_it_is(first, causes):
            return None
        if (bug := self._blamed(first)) is None:
            return None
        cause, case, finding = explain(self.examiner, bug.case, bug.finding, causes)
        if self._explains(cause, bug.finding):
            return None
        bug.record.recipe = bug.record.recipe or (sighting.recipe and sighting.recipe.to_json())
        return self._confirmed(replace(bug, case=case, finding=finding))

    def locate(self, sighting: Sighting) -> Bug | None:
        """The bug with its culprit, not yet shrunk."""
        bug = self._blamed(sighting)
        return self._confirmed(bug) if bug else None

    def shrink(self, bug: Bug, *, private: bool = False) -> Bug | None:
        """None if the bug is gone. With `private`, its data are a user's. Ctrl-C keeps the best case so far.

        If a node of the shrunk case fails by itself, the bug is that node's, and the others were its victims.
        """
        shrunk = self._shrunk(bug, private)
        if not (shrunk and shrunk.record.minimized):
            return shrunk
        try:
            sighting = failing_alone(self.examiner, shrunk.case, shrunk.finding)
            alone = self.locate(sighting) if sighting else None
        except Interrupted:
            return shrunk
        if alone and (smaller := self._shrunk(alone, private)) and smaller.record.minimized:
            smaller.record.recipe = shrunk.record.recipe
            return replace(shrunk, **{**vars(smaller), "cause": shrunk.cause})
        return shrunk

    def _is_known_as_it_is(self, sighting: Sighting, causes: Sequence[Finding]) -> bool:
        """Blaming a kernel takes a few sessions, and isolating its case takes dozens."""
        case, symptom, _ = sighting
        guess = Finding(symptom, piece=lone_kernel(case, symptom))
        if self._explains(explain(self.examiner, case, guess, causes).cause, guess):
            return True
        if guess.piece or symptom.optimized:
            return False
        blamed = blame(self.examiner, case, symptom)
        return self._explains(explain(self.examiner, case, blamed, causes).cause, blamed)

    def _explains(self, cause: Finding | None, finding: Finding) -> bool:
        if cause:
            self.discarded[KNOWN] += 1
            self.on_known(cause, finding)
        return cause is not None

    def _blamed(self, first: Sighting) -> Bug | None:
        sighting = isolated(self.examiner, self.source, first) if self.source and first.recipe else first
        if sighting is None:
            self.discarded[NOT_AGAIN] += 1
            return None
        finding, recipe = blame(self.examiner, sighting.case, sighting.symptom), sighting.recipe
        record = record_on(self.examiner, finding.symptom, Record("", minimized=False))
        if self.source and recipe:
            aimed = finding.place[0] in map(code_of, self.source.aims(recipe))
            finding, record.recipe = (
                replace(finding, origin=self.source.origin(recipe) if aimed else None),
                recipe.to_json(),
            )
        return Bug(finding, sighting.case, record)

    def _confirmed(self, bug: Bug) -> Bug | None:
        """A fresh worker takes seconds on a GPU, and several drivers may meet one bug. Shrinking tries it in some."""
        later = self.examiner.runtime.on_gpu and self.source is not None
        if is_uncovered_limit(bug.finding.symptom, bug.finding.optimizers):
            self.discarded[UNCOVERED.name] += 1
        elif lacks_a_kernel(self.examiner, bug.case, bug.finding):
            self.discarded[NO_KERNEL.name] += 1
        elif later or confirmed(self.examiner, bug.case, bug.finding.symptom):
            return with_expected(self.examiner, bug)
        else:
            self.discarded[NOT_AGAIN] += 1
        return None

    def _shrunk(self, bug: Bug, private: bool) -> Bug | None:
        best, redrawn = bug.case, None

        def improved(case: Case) -> None:
            nonlocal best
            best = case
            self.on_progress(case)

        try:
            bug = self._prepared(bug)
            best = bug.case
            # A bug that reads stale memory can pass a warm worker's test by luck.
            for fresh_workers in (False, True):
                reduction = self._reduced(bug, private, fresh_workers, improved)
                redrawn = self._undescribed(bug, reduction) if private else None
                if node_count(reduction.case) <= DESCRIBED_NODES:
                    shrunk = self._reproduced(described(self.examiner, reduction, bug))
                else:
                    # A reduction that was stopped early has left a large model. It has passed every test already.
                    shrunk = redrawn if private else _unfinished(bug, reduction.case, reduction.notes)
                if shrunk:
                    return shrunk
            best, redrawn = bug.case, None
            return self._unreduced(bug, private)
        except Interrupted:
            return redrawn or _unfinished(bug, anonymous(best), [_INTERRUPTED] if private else [])

    def _reproduced(self, bug: Bug | None) -> Bug | None:
        """None if it does not show in fresh workers."""
        if bug is None or self.is_a_repeat(bug):
            return bug
        bug.record.reproduced = list(reproductions(self._afresh, bug.case, bug.finding.symptom))
        return bug if bug.record.reproduced[0] else None

    def _prepared(self, bug: Bug) -> Bug:
        """Smaller by what its source knows, and without its names, which ORT's messages would repeat."""
        _, case, finding = explain(self.examiner, bug.case, bug.finding, self.other_causes)
        if self.source and bug.record.recipe and case is bug.case and not self.should_stop():
            recipe = Recipe.from_json(bug.record.recipe)
            case = resized(self.source, recipe, case, SameFinding(self.examiner, case, finding))
        nameless = anonymous(case)
        seen = symptoms(self.examiner.ask(nameless, finding.symptom).evidence)
        alike = (each for each in seen if (each.kind, each.target) == (finding.symptom.kind, finding.symptom.target))
        if symptom := next(alike, None):
            case, finding = nameless, replace(finding, symptom=symptom)
        return replace(bug, case=case, finding=replace(finding, outline=outline(case.model)))

    def _reduced(self, bug: Bug, private: bool, fresh_workers: bool, improved: Callable[[Case], None]) -> Reduction:
        def run_unoptimized(exposed: Case) -> Feeds | None:
            return self.examiner.harness.session(exposed, ON_HOST, severity=ERRORS).outputs

        def met(case: Case, symptom: Symptom) -> None:
            self.on_other(Sighting(case, symptom))

        tester = self._afresh if fresh_workers else self.examiner
        test = SameFinding(tester, bug.case, bug.finding, met, fresh_workers=fresh_workers)
        is_clear = keeping_clear(self.examiner, bug.case, bug.finding, self.other_causes)
        tests = [partial(_both, is_clear, each) for each in (test, *map(test.on, self.examiners[1:]))]
        problem = Problem(
            bug.case, tests, lambda each: values.observe(each, run_unoptimized), self.should_stop, improved
        )
        # A pattern's case has had its slots and attributes minimized already, as twists.
        bold = not (bug.finding.origin and bug.finding.symptom.kind is Kind.MISMATCH)
        return reduce(problem, private=private, bold=bold)

    def _undescribed(self, bug: Bug, reduction: Reduction) -> Bug | None:
        """With the reduced case's own symptom, since a message may quote the data of the first."""
        if (seen := self.examiner.ask(reduction.case, bug.finding.symptom).symptom) is None:
            return None
        record = replace(bug.record, minimized=False, notes=list(reduction.notes))
        return replace(
            bug, finding=replace(bug.finding, symptom=seen), case=reduction.case, record=record, expected=None
        )

    def _unreduced(self, bug: Bug, private: bool) -> Bug | None:
        """A bug that comes and goes keeps its graph, and loses a user's data all the same."""
        examiner, symptom = self._afresh, bug.finding.symptom
        shown, tries = reproductions(examiner, bug.case, symptom)
        if not shown:
            self.discarded[NOT_AGAIN] += 1
            return None
        same, seen = SameFinding(examiner, bug.case, bug.finding, fresh_workers=True), {bug.case: symptom}

        def still_shows(case: Case) -> bool:
            if any(same(case) for _ in range(TRIES)) and (again := seen_afresh(examiner, case, symptom, TRIES)):
                seen[case] = again
            return case in seen

        left = concealed(Problem(bug.case, [still_shows], values.observe), private=private)
        notes = ["The model is not reduced, because the bug does not show every time.", *left.notes]
        record = replace(bug.record, minimized=True, notes=notes, reproduced=[shown, tries])
        finding = replace(bug.finding, symptom=seen[left.case])
        return with_expected(examiner, replace(bug, finding=finding, case=left.case, record=record))


def _both(first: Callable[[Case], bool], second: Callable[[Case], bool], case: Case) -> bool:
    return first(case) and second(case)


def _unfinished(bug: Bug, case: Case, notes: Sequence[str]) -> Bug:
    """There is no time to look at the case again, so a wrong output is taken to be its last."""
    old, new = bug.finding.symptom.output, case.model.graph.output[-1].name
    message = bug.finding.symptom.message.replace(repr(old), repr(new))
    symptom = replace(bug.finding.symptom, output=new, message=message) if old else bug.finding.symptom
    record = replace(bug.record, minimized=False, notes=list(notes))
    return replace(bug, finding=replace(bug.finding, symptom=symptom), case=case, record=record, expected=None)
