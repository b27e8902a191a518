"""Looks for an excess of time or memory: against the other build, the unoptimized graph, and a smaller size."""

import random
import re
from collections import Counter
from collections.abc import Iterator

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cost.excess import Excess, between
from ortfuzz.fuzz.cost.weighing import FOR_A_GATE, Measure, Ruling, Trial, exceeds, glance
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.gate.lists import FIXED, INTRODUCED, STANDING, Found
from ortfuzz.generators import stretching
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.large_cases import large_case
from ortfuzz.generators.mixed_source import MixedSource
from ortfuzz.generators.operator_source import OperatorSource
from ortfuzz.generators.operators import entry_for, key_of
from ortfuzz.generators.scripted_source import SCRIPT_KINDS
from ortfuzz.generators.steps import without_steps
from ortfuzz.oracles.outcome import Outcome, Target, Witness

TIMED, UNTIMED, UNSURE = "timed", "did not run on both builds", "could not tell"
_SIZE, _SMALLER, _MOST_ELEMENTS = 4096, 8, 1 << 21
# Work that has outgrown the caches takes up to three times as long for each element. Quadratic work takes eight.
_FOR_GROWTH, _LEAST_GROWN_SECONDS = 4.0, 0.002
# These set each row against every other, or each element against a kernel that grows with it.
_RIGHTLY_QUADRATIC = re.compile(r"Attention|Einsum|NonMaxSuppression|Conv|DFT|STFT|DynamicTimeWarping|CDist|Indexer")


class CostSearch:
    """`counts` has the cases that were `TIMED`, and those that were not, by reason."""

    def __init__(self, new: Examiner, old: Examiner, source: MixedSource, operators: OperatorSource | None) -> None:
        self._new, self._old, self._source, self._operators = new, old, source, operators
        self._provider = new.runtime.runner
        self._target, self.counts = Target(self._provider, "all"), Counter[str]()

    def step(self, seed: int, index: int, settled: set[tuple[str, ...]], seconds: float) -> Iterator[Found]:
        """Try one kind of case. Each finding may take `seconds` to reduce, and its key is then `settled`."""
        rng = random.Random(f"{seed} {index} cost")
        for kind, case in self._cases(seed, rng):
            for heading, excess in self._suspects(case):
                key = heading, kind, excess.measure, excess.witness
                if key in settled:
                    continue
                weighing = excess.weighed(case)
                ruling, bug = weighing.ruling(excess.measure), None
                if ruling is Ruling.MORE:
                    bug = excess.shrunk(case, weighing, seconds) or self._if_again(excess, case)
                if bug:
                    settled.add(key)
                    yield Found(heading, (heading, bug.finding.culprit, *key[2:]), bug)
                elif ruling in (Ruling.MORE, Ruling.UNSURE):
                    self.counts[UNSURE] += 1

    def _if_again(self, excess: Excess, case: Case) -> Bug | None:
        weighing = excess.weighed(case)
        return excess.bug(case, weighing) if weighing.ruling(excess.measure) is Ruling.MORE else None

    def _cases(self, seed: int, rng: random.Random) -> Iterator[tuple[str, Case]]:
        """A small case with one axis stretched, and of an operator one that is large along all."""
        recipe = self._source.draw(seed, rng.randrange(1 << 30))
        kind, dropped = recipe.pattern, ("size", "values", *SCRIPT_KINDS)
        if self._operators and kind in self._operators.menu and (large := large_case(self._operators, kind, rng)):
            yield kind, large
        small = self._source.case(recipe.without([each for each in recipe.twists if each.kind in dropped]))
        if small and not small.settings.carries and (anchors := stretching.anchors(small)):
            candidates = stretching.stretchings(without_steps(small), rng.choice(anchors), _SIZE)
            is_valid = stretching.stays_valid if entry_for(*key_of(kind)) else stretching.seems_valid
            fitting = (
                each for each in candidates if is_valid(each) and max(stretching.elements(each)) < _MOST_ELEMENTS
            )
            if stretched := next(fitting, None):
                yield kind, stretched

    def _suspects(self, case: Case) -> Iterator[tuple[str, Excess]]:
        new, old, providers = self._new, self._old, (self._provider, self._provider)
        seen = glance(Trial(new.harness, case, self._target), Trial(old.harness, case, self._target), FOR_A_GATE)
        self.counts[TIMED if seen.rounds else UNTIMED] += 1
        differing = seen.telling()
        for measure in differing:
            heading, costly, cheap = (INTRODUCED, new, old) if seen.ratio(measure) > 1 else (FIXED, old, new)
            yield heading, between(costly, cheap, providers, measure, FOR_A_GATE)
        seconds = seen.least(Measure.RUN)[0]
        for excess in self._own_excesses(case, seconds) if seen.rounds and not differing else ():
            less = excess.cheap(case).sample(fresh=False)
            if not isinstance(less, Outcome) and exceeds(Measure.RUN, seconds, less.run, excess.factor):
                yield STANDING, excess

    def _own_excesses(self, case: Case, seconds: float) -> Iterator[Excess]:
        new, target, nodes = self._new, self._target, case.model.graph.node

        def unoptimized(each: Case) -> Trial:
            return Trial(new.harness, each, target.baseline)

        def smaller(each: Case) -> Trial:
            small = stretching.with_size(each, max(stretching.size_of(each) // _SMALLER, 1))
            work = sum(stretching.elements(each)) / max(sum(stretching.elements(small)), 1)
            return Trial(new.harness, small, target, max(work, _SMALLER))

        if len(nodes) > 1 or case.settings == Settings():
            yield Excess(new, target, unoptimized, Witness.UNOPTIMIZED, "unoptimized", Measure.RUN, FOR_A_GATE)
        rightly_grows = any(_RIGHTLY_QUADRATIC.search(node.op_type) for node in nodes)
        if case.settings.stretched and seconds > _LEAST_GROWN_SECONDS and not rightly_grows:
            against = f"the same work in runs of 1/{_SMALLER} of the size"
            yield Excess(new, target, smaller, Witness.SMALLER_SIZE, against, Measure.RUN, _FOR_GROWTH)
