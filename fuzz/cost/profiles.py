"""Names the nodes that account for a difference in cost, by ORT's profiler."""

from collections import Counter
from typing import NamedTuple

from ortfuzz.fuzz.cost.weighing import FLOORS, Measure, Trial
from ortfuzz.fuzz.harness.harness import Cost

_EXPLAINED, _MOST_NODES, _LARGE = 0.8, 5, 1 << 20


class Share(NamedTuple):
    """A node's seconds, or bytes of output, on each side. None where optimizing has left no such node.

    One that is `folded` into a weight has its bytes as `ours`.
    """

    node: str
    operator: str
    ours: float | None
    theirs: float | None
    folded: bool = False

    @property
    def excess(self) -> float:
        return (self.ours or 0) - (self.theirs or 0)


def accounting(costly: Trial, cheap: Trial, measure: Measure) -> list[Share]:
    """The fewest that make up most of it. Where running does not explain a load or a peak, what is folded may."""
    shares = []
    if measure is not Measure.LOAD:
        ours, theirs = (_profile(each, measure) for each in (costly, cheap))
        shares = [Share(*key, ours.get(key), theirs.get(key)) for key in {**ours, **theirs}]
    if measure is not Measure.RUN and sum(each.excess for each in shares) < FLOORS[Measure.MEMORY]:
        left, plain = (
            _profile(costly._replace(target=each), Measure.MEMORY) for each in (costly.target, costly.target.baseline)
        )
        shares = [Share(*key, size, None, True) for key, size in plain.items() if key not in left and size >= _LARGE]
    missing, chosen = _EXPLAINED * sum(max(each.excess, 0) for each in shares), []
    for share in sorted(shares, key=lambda each: -each.excess)[:_MOST_NODES]:
        if missing > 0:
            chosen.append(share)
            missing -= share.excess
    return chosen


def _profile(trial: Trial, measure: Measure) -> dict[tuple[str, str], float]:
    """ORT numbers a node that has no name, and differently once the graph is changed. Those go by their operator."""
    cost, amounts = trial.harness.cost(trial.case, trial.target, profile=True), Counter[tuple[str, str]]()
    for name, operator, seconds, size in cost.nodes if isinstance(cost, Cost) else ():
        stem, _, number = name.rpartition("_")
        key = operator if stem == operator and number.isdigit() else name, operator
        amounts[key] += size if measure is Measure.MEMORY else seconds * trial.scale  # type: ignore[assignment]
    return dict(amounts)
