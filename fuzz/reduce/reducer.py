"""Runs the passes, in one order, until none of them helps."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ortfuzz.fuzz.reduce import detail_passes, node_passes, privacy_passes, scope_passes, size_passes
from ortfuzz.fuzz.reduce.problem import OutOfTime, Problem
from ortfuzz.generators.case import Case

Pass = Callable[[Problem], object]

# How long redrawing may take after a reduction was told to stop.
_LATE_SECONDS = 5

# These shrink a large graph quickly, and run until they stall before the finer ones start.
COARSE: tuple[Pass, ...] = (
    scope_passes.inline_functions,
    node_passes.shortest_prefix,
    node_passes.cut_regions,
    scope_passes.enter_subgraphs,
)
FINE: tuple[Pass, ...] = (
    privacy_passes.forget_shapes,
    node_passes.drop_outputs,
    node_passes.replace_nodes,
    scope_passes.shrink_subgraphs,
    scope_passes.drop_results,
    detail_passes.drop_settings,
    detail_passes.drop_what_is_implied,
    size_passes.shrink_sizes,
    detail_passes.feed_weights,
)
# These change what a node means. One wrong result looks like another, so they could slip to a different bug.
BOLD: tuple[Pass, ...] = (detail_passes.drop_slots, detail_passes.reset_attributes)


@dataclass(frozen=True)
class Reduction:
    """`complete` is False if it was stopped early. `notes` say what remains of the user's own."""

    case: Case
    complete: bool
    notes: tuple[str, ...] = ()


def reduce(problem: Problem, *, private: bool = False, bold: bool = True) -> Reduction:
    """With `private`, the data in the model and its inputs are the user's, and are replaced wherever the bug allows."""
    complete, fine = True, FINE + BOLD if bold else FINE
    try:
        before = None
        while problem.size != before:
            before = problem.size
            for step in COARSE:
                step(problem)
            for step in fine if problem.size == before else ():
                step(problem)
        size_passes.least_stretch(problem)
    except OutOfTime:
        complete = False
    return concealed(problem, private=private, complete=complete)


def concealed(problem: Problem, *, private: bool, complete: bool = True) -> Reduction:
    """Even a reduction that was cut short must not hand over the user's names and data unannounced."""
    problem.go_on()
    notes = privacy_passes.strip_names(problem)
    if private:
        problem.go_on(math.inf if complete else _LATE_SECONDS)
        notes += privacy_passes.replace_data(problem)
    if private and not complete:
        notes.insert(0, "The reduction was stopped early. The original weights are redrawn, but for any named here.")
    return Reduction(problem.best, complete, tuple(notes))
