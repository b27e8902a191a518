"""Rewrites a user's model so that it avoids a kernel's bug, and verifies that on the whole model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import onnx

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.regions.errors import agree
from ortfuzz.generators.case import Case
from ortfuzz.generators.equivalents import WAYS, Way
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import copy_of
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.reference.tensor import rounded


class Rewrite(NamedTuple):
    """`changes` say what was done to the nodes of each operator."""

    case: Case
    changes: tuple[str, ...] = ()


def rewrites(examiner: Examiner, whole: Rewrite, bug: Bug) -> Iterator[Rewrite]:
    """Each is first tried on the bug's own small case: it must pass there, and mean the same to the reference."""
    for way in WAYS if bug.finding.kernel and not (bug.finding.optimizers or whole.case.path) else ():
        small, large = (_rewritten(each, bug.finding.kernel or "", way) for each in (bug.case, whole.case))
        if small and large and _avoids(examiner, bug, small.case):
            yield Rewrite(large.case, whole.changes + large.changes)


def _rewritten(case: Case, operator: str, way: Way) -> Rewrite | None:
    types, nodes, changes = case_types(case).types, list[onnx.NodeProto](), []
    for node in case.model.graph.node:
        other = next(way(node, types), None) if node.op_type == operator else None
        nodes += other.nodes if other else [node]
        changes += [f"{operator}: {other.words}"] if other else []
    if not changes:
        return None
    model = copy_of(case.model)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return Rewrite(replace(case, model=model), tuple(dict.fromkeys(changes)))


def _avoids(examiner: Examiner, bug: Bug, case: Case) -> bool:
    if examiner.ask(case, bug.finding.symptom).verdict is not Verdict.CLEAN:
        return False
    before, after = (examiner.evidence(each) for each in (bug.case, case))
    if before.gaps or after.gaps or not (before.arbiter and after.arbiter):
        return False
    ours, theirs = (rounded(each.evaluation.outputs) for each in (after.arbiter, before.arbiter))
    return all(agree(ours[name], value) for name, value in theirs.items())
