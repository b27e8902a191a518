"""Takes a sighting to a bug that is ready to save. Whatever it lets go, it counts in `discarded`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ortfuzz.fuzz.bug import Bug, Record
from ortfuzz.fuzz.errors import Interrupted
from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.harness.processor import processor, system
from ortfuzz.fuzz.investigate.blame import blame
from ortfuzz.fuzz.investigate.conditions.choice import titled
from ortfuzz.fuzz.investigate.confirm import TRIES, confirmed, reproductions, seen_afresh
from ortfuzz.fuzz.investigate.description import outline, wiring
from ortfuzz.fuzz.investigate.isolate import Sighting, isolated, resized
from ortfuzz.fuzz.investigate.lone_nodes import failing_alone, lacks_a_kernel
from ortfuzz.fuzz.investigate.same_finding import SameFinding
from ortfuzz.fuzz.investigate.trigger import trigger
from ortfuzz.fuzz.reduce import values
from ortfuzz.fuzz.reduce.names import anonymous
from ortfuzz.fuzz.reduce.problem import Problem, node_count
from ortfuzz.fuzz.reduce.reducer import Reduction, concealed, reduce
from ortfuzz.generators.case import Case
from ortfuzz.generators.printing import graph_text
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.source import Source
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.excuses import NO_KERNEL, UNCOVERED, is_uncovered_limit
from ortfuzz.oracles.finding import Finding, Kind, Symptom
from ortfuzz.oracles.grid import grid
from ortfuzz.oracles.identity import same_symptom
from ortfuzz.oracles.optimizers import code_of
from ortfuzz.oracles.outcome import ON_HOST
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.witnesses import expected_value

NOT_AGAIN = "it did not show again"
_INTERRUPTED = "The reduction was interrupted, so the repro still holds the original weights, attributes and inputs."
# Above this, a model is slow to load, and is not described.
DESCRIBED_NODES = 200


@dataclass
class Investigator:
    """Candidates for a smaller case are tried on all `examiners` at once. `source` made the cases that have a recipe.

    `on_progress` hears of each smaller case, and `on_other` of the different symptoms that are met on the way.
    """

    examiners: Sequence[Examiner]
    source: Source | None = None
    discarded: Counter[str] = field(default_factory=Counter)
    should_stop: Callable[[], bool] = lambda: False
    on_progress: Callable[[Case], None] = lambda case: None
    on_other: Callable[[Sighting], None] = lambda sighting: None

    @property
    def examiner(self) -> Examiner:
        return self.examiners[0]

    def explain(self, sighting: Sighting, is_known: Callable[[Finding], bool] = lambda finding: False) -> Bug | None:
        """The bug with its culprit, not yet shrunk. One that is known is neither studied closely nor confirmed."""
        bug = self._blamed(sighting, thorough=False)
        if bug and bug.record.recipe and not is_known(bug.finding):
            recipe = Recipe.from_json(bug.record.recipe)
            bug = self._blamed(Sighting(bug.case, bug.finding.symptom, recipe), thorough=True)
        if bug and is_uncovered_limit(bug.finding):
            self.discarded[UNCOVERED.name] += 1
        elif bug and lacks_a_kernel(self.examiner, bug.case, bug.finding):
            self.discarded[NO_KERNEL.name] += 1
        elif bug and is_known(bug.finding):
            return bug
        elif bug and (self._confirms_later(bug) or confirmed(self.examiner, bug.case, bug.finding.symptom)):
            return self._with_expected(bug)
        else:
            self.discarded[NOT_AGAIN] += 1
        return None

    def shrink(self, bug: Bug, *, private: bool = False) -> Bug | None:
        """None if the bug is gone. With `private`, its data are a user's. Ctrl-C keeps the best case so far."""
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
                    shrunk = self._described(reduction, bug)
                else:
                    # A reduction that was stopped early has left a large model. It has passed every test already.
                    shrunk = redrawn if private else _unfinished(bug, reduction.case, reduction.notes)
                if shrunk:
                    return shrunk
            best, redrawn = bug.case, None
            return self._unreduced(bug, private)
        except Interrupted:
            return redrawn or _unfinished(bug, anonymous(best), [_INTERRUPTED] if private else [])

    def traced_to_a_node(self, bug: Bug) -> Bug:
        """The bug of the node that fails by itself, if a shrunk case has one. It keeps a stored bug's place."""
        sighting = failing_alone(self.examiner, bug.case, bug.finding) if bug.record.minimized else None
        alone = self.explain(sighting) if sighting else None
        if alone and (shrunk := self.shrink(alone)) and shrunk.record.minimized:
            return replace(bug, **vars(shrunk))
        return bug

    def _confirms_later(self, bug: Bug) -> bool:
        """A fresh worker takes seconds on a GPU, and several drivers may meet one bug. Shrinking tries it in some."""
        return self.examiner.runtime.on_gpu and bug.record.recipe is not None

    def _blamed(self, first: Sighting, *, thorough: bool) -> Bug | None:
        sighting = isolated(self.examiner, self.source, first, thorough=thorough) if self.source else first
        if sighting is None:
            return None
        finding, recipe = blame(self.examiner, sighting.case, sighting.symptom), sighting.recipe
        provider = self.examiner.runtime.provider(finding.symptom.target.provider)
        record = Record(self.examiner.runtime.name, provider.mode, provider.device, processor(), minimized=False)
        record.system = system(self.examiner.runtime.build)
        if self.source and recipe:
            themes, words = self.source.origin(recipe, "" if finding.symptom.optimized else finding.operator)
            aims = set(map(code_of, self.source.aims(recipe)))
            stray = bool(finding.optimizers) and aims.isdisjoint(map(code_of, finding.optimizers))
            finding = replace(finding, pattern=recipe.pattern, themes=themes, twists=words, stray=stray)
            record.recipe = recipe.to_json()
        return Bug(finding, sighting.case, record)

    def _prepared(self, bug: Bug) -> Bug:
        """Smaller by what its source knows, and without its names, which ORT's messages would repeat."""
        case, finding = bug.case, bug.finding
        if self.source and bug.record.recipe and not self.should_stop():
            recipe = Recipe.from_json(bug.record.recipe)
            case = resized(self.source, recipe, case, SameFinding(self.examiner, case, finding))
        nameless = anonymous(case)
        seen = symptoms(self.examiner.ask(nameless, finding.symptom).evidence)
        alike = (each for each in seen if (each.kind, each.target) == (finding.symptom.kind, finding.symptom.target))
        if symptom := next(alike, None):
            case, finding = nameless, replace(finding, symptom=symptom)
        # What it was known by before it was shrunk spares a later run the shrinking.
        keys = [*bug.record.keys, *(bug.finding.keys if finding.pattern else ())]
        return replace(bug, case=case, finding=finding, record=replace(bug.record, keys=list(dict.fromkeys(keys))))

    def _reduced(self, bug: Bug, private: bool, fresh_workers: bool, improved: Callable[[Case], None]) -> Reduction:
        def run_unoptimized(exposed: Case) -> Feeds | None:
            return self.examiner.harness.session(exposed, ON_HOST, severity=ERRORS).outputs

        def met(case: Case, symptom: Symptom) -> None:
            self.on_other(Sighting(case, symptom))

        test = SameFinding(self.examiner, bug.case, bug.finding, met, fresh_workers=fresh_workers)
        tests = [test, *map(test.on, self.examiners[1:])]
        problem = Problem(
            bug.case, tests, lambda each: values.observe(each, run_unoptimized), self.should_stop, improved
        )
        # A generated case has had its slots and attributes minimized already, as twists.
        bold = not (bug.finding.pattern and bug.finding.symptom.kind is Kind.MISMATCH)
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
        examiner, symptom = self.examiner, bug.finding.symptom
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
        return self._with_expected(replace(bug, finding=finding, case=left.case, record=record))

    def _described(self, reduction: Reduction, first: Bug) -> Bug | None:
        """The shrunk case is confirmed and blamed afresh. None if it does not show in fresh workers."""
        case, examiner, symptom = reduction.case, self.examiner, first.finding.symptom
        record = replace(first.record, minimized=reduction.complete, notes=list(reduction.notes))
        record.reproduced = list(reproductions(examiner, case, symptom))
        evidence = examiner.examine(case, every_level=not (examiner.runtime.on_gpu and symptom.kind is Kind.CRASH))
        alike = (each for each in symptoms(evidence) if same_symptom(each, symptom))
        # Without words of its own, a symptom on another provider may have another cause.
        seen = next((each for each in alike if each.words or each.target.provider == symptom.target.provider), None)
        if not record.reproduced[0] or seen is None:
            return None
        blamed = blame(examiner, case, seen)
        # Among the same suspects the culprit stays, so that what the larger case was known by still holds.
        culprit = first.finding.culprit if blamed.culprit in first.finding.optimizers else blamed.culprit
        optimizers = tuple(sorted(blamed.optimizers, key=lambda name: name != culprit))
        finding = replace(first.finding, symptom=seen, optimizers=optimizers, jointly=blamed.jointly)
        finding = replace(finding, operator=blamed.operator, outline=outline(case.model))
        finding = replace(finding, trigger=trigger(examiner, case, finding) if reduction.complete else ())
        if reduction.complete:
            finding, neighbour = titled(examiner, case, finding, self._departures(first))
            record.neighbour = {"lacks": neighbour[0], "graph": graph_text(neighbour[1].model)} if neighbour else None
        provider = examiner.runtime.provider(seen.target.provider)
        record.cuda, record.device, record.grid = provider.mode, provider.device, grid(evidence)
        record.build, record.processor = examiner.runtime.name, processor()
        record.system = system(examiner.runtime.build)
        after = saved_graph(examiner.harness.session(case, seen.target, run=False, save=True))
        record.optimized_nodes = wiring(after)
        record.optimized_text = graph_text(after) if after and seen.optimized else None
        return self._with_expected(replace(first, finding=finding, case=case, record=record), evidence)

    def _departures(self, bug: Bug) -> Sequence[str]:
        """How the case departs from the pattern that it was made from, if it was."""
        recipe = Recipe.from_json(bug.record.recipe) if bug.record.recipe else None
        if self.source and recipe and self.source.case(recipe):
            return () if self.source.seeks_edges(recipe) else self.source.origin(recipe).words
        return bug.finding.twists

    def _with_expected(self, bug: Bug, evidence: Evidence | None = None) -> Bug:
        symptom = bug.finding.symptom
        if not symptom.output or node_count(bug.case) > DESCRIBED_NODES:
            return replace(bug, expected=None)
        return replace(bug, expected=expected_value(evidence or self.examiner.ask(bug.case, symptom).evidence, symptom))


def _unfinished(bug: Bug, case: Case, notes: Sequence[str]) -> Bug:
    """There is no time to look at the case again, so a wrong output is taken to be its last."""
    old, new = bug.finding.symptom.output, case.model.graph.output[-1].name
    message = bug.finding.symptom.message.replace(repr(old), repr(new))
    symptom = replace(bug.finding.symptom, output=new, message=message) if old else bug.finding.symptom
    record = replace(bug.record, minimized=False, notes=list(notes))
    return replace(bug, finding=replace(bug.finding, symptom=symptom), case=case, record=record, expected=None)
