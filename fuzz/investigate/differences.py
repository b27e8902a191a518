"""Makes a bug of something that shows only between two sessions: a change, or an excess of time or memory."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.description import record_on
from ortfuzz.fuzz.reduce import values
from ortfuzz.fuzz.reduce.problem import Problem
from ortfuzz.fuzz.reduce.reducer import Reduction, reduce
from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import all_nodes, domain_of
from ortfuzz.generators.validator import static_promises
from ortfuzz.generators.value import tensors_of

# A large input is made of so many values, again and again, which a file holds in a few bytes.
_PERIOD, _LARGE = 7, 256


def reduced(case: Case, test: Callable[[Case], bool], seconds: float, *, private: bool = False) -> Reduction:
    promises, deadline = static_promises(case), time.monotonic() + seconds

    def holds(each: Case) -> bool:
        return all(promise(each) for promise in promises) and test(each)

    problem = Problem(case, [holds], values.observe, lambda: time.monotonic() > deadline)
    reduction = reduce(problem, private=private)
    for name in (name for name, array in tensors_of(reduction.case.feeds).items() if array.size > _LARGE):
        problem.attempt(partial(_with_repeats, problem.best, name), any_size=True)
    return replace(reduction, case=problem.best)


def _with_repeats(case: Case, name: str) -> Case:
    array = tensors_of(case.feeds)[name]
    return replace(case, feeds={**(case.feeds or {}), name: np.resize(array.ravel()[:_PERIOD], array.shape)})


def main_piece(case: Case, operator: str = "") -> Piece:
    """The kernel of that operator. If the model lacks it, since ORT has expanded a node, that of its first."""
    functions = {each.name for each in case.model.functions}
    named = [node for node in all_nodes(case.model) if node.op_type == operator and len(case.model.graph.node) > 1]
    nodes = [node for node in named or case.model.graph.node if node.op_type not in (*functions, "Constant")]
    return Piece(Role.KERNEL, nodes[0].op_type, domain_of(nodes[0])) if nodes else Piece()


def bug_of(examiner: Examiner, finding: Finding, reduction: Reduction, contrast: dict[str, Any]) -> Bug:
    record = Record("", minimized=reduction.complete, notes=list(reduction.notes), contrast=contrast)
    finding = replace(finding, conditions=(), outline=outline(reduction.case.model))
    return Bug(finding, reduction.case, record_on(examiner, finding.symptom, record))
