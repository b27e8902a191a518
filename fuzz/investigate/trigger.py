"""Finds where one change makes a shrunk case pass while its optimizer still fires. That is what ORT fails to check."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.examine.dry_results import saved_case
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.reduce.detail_passes import drop_attribute
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import FLOATS
from ortfuzz.generators.editing import Change, edited
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.validator import static_promises
from ortfuzz.generators.value import Value
from ortfuzz.oracles.finding import Finding, Kind
from ortfuzz.oracles.optimizers import hosts
from ortfuzz.oracles.outcome import ON_HOST, Status, Verdict
from ortfuzz.oracles.signatures import failing_operator

MAX_NODES = 40
# The constants that patterns look for.
_USUAL_SCALARS = (2, 1, 0.5)


def is_slow(examiner: Examiner, finding: Finding) -> bool:
    """Each try at a hang, or at a crash on a GPU, costs seconds."""
    kind = finding.symptom.kind
    return kind is Kind.HANG or (kind is Kind.CRASH and examiner.runtime.on_gpu)


def passing(examiner: Examiner, case: Case, finding: Finding, *, finite: bool = True) -> Callable[[Case], bool]:
    """A test of whether a neighbour is as valid, meets the same optimizer or provider, and is handled rightly."""
    symptom, promises = finding.symptom, static_promises(case)

    def passes(neighbour: Case) -> bool:
        if not all(holds(neighbour) for holds in promises):
            return False
        answer = examiner.ask(neighbour, symptom)
        evidence, outcome = answer.evidence, answer.evidence.outcomes[symptom.target]
        fires = not finding.optimizers or not set(hosts(finding.culprit)).isdisjoint(outcome.fired)
        fell_back = outcome.placement and not outcome.placed
        valid = evidence.sound if finite else not (evidence.meaningless or fell_back)
        return answer.verdict is Verdict.CLEAN and outcome.status is Status.OK and fires and valid

    return passes


def trigger(examiner: Examiner, case: Case, finding: Finding) -> tuple[str, ...]:
    if is_slow(examiner, finding) or len(case.model.graph.node) > MAX_NODES:
        return ()
    passes = passing(examiner, case, finding)
    sites = {site for site, change in _changes(case.model.graph) if passes(edited(case, change))}
    return _refused_input(examiner, case, finding) or tuple(sorted(sites))


def _changes(graph: onnx.GraphProto) -> Iterator[tuple[str, Change]]:
    scalars = {each.name for each in graph.initializer if each.data_type in FLOATS and set(each.dims) <= {1}}
    for index, node in enumerate(graph.node):
        for position, attribute in enumerate(node.attribute):
            yield f"{node.op_type}'s {attribute.name}", partial(drop_attribute, index, position)
        changes: list[Change] = [partial(_swap, index)] * (len(set(node.input)) == len(node.input) == 2)
        changes += [partial(_set, name, value) for name in node.input if name in scalars for value in _USUAL_SCALARS]
        yield from ((f"{node.op_type}'s operands", change) for change in changes)


def _swap(index: int, model: onnx.ModelProto, _: dict[str, Value]) -> None:
    model.graph.node[index].input.reverse()


def _set(name: str, value: float, model: onnx.ModelProto, _: dict[str, Value]) -> None:
    tensor = next(each for each in model.graph.initializer if each.name == name)
    tensor.CopyFrom(numpy_helper.from_array(np.full_like(numpy_helper.to_array(tensor), value), name))


def _refused_input(examiner: Examiner, case: Case, finding: Finding) -> tuple[str, ...]:
    """Where a kernel refuses a node that the optimizer wrote: the first input that has to go for it to run."""
    symptom, operator = finding.symptom, failing_operator(finding.symptom.message)
    if symptom.kind is not Kind.RUN_FAILURE or not finding.optimizers:
        return ()
    rewritten = saved_case(case, examiner.harness.session(case, symptom.target, run=False, save=True))
    nodes = [at for at, node in enumerate(rewritten.model.graph.node) if node.op_type == operator] if rewritten else []
    if rewritten is None or len(nodes) != 1:
        return ()
    node = rewritten.model.graph.node[nodes[0]]
    for kept in reversed(range(1, len(node.input))):
        # An attribute may ask for the inputs that are gone.
        for position in range(-1, len(node.attribute)):
            model = copy_of(rewritten.model)
            del model.graph.node[nodes[0]].input[kept:]
            del model.graph.node[nodes[0]].attribute[max(position, 0) : position + 1]
            if examiner.harness.session(replace(rewritten, model=model), ON_HOST, severity=ERRORS).outputs:
                return (f"input {kept} of the {operator} that it writes",)
    return ()
