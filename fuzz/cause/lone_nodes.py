"""Looks for the node of a reduced graph that goes wrong by itself. The rest of that graph only made it show."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator

import onnx

from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.examine.dry_results import saved_case
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.fuzz.reduce.scope_passes import hoistings
from ortfuzz.fuzz.reduce.surgery import Cutter
from ortfuzz.fuzz.reduce.values import observe
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.flattening import inlined
from ortfuzz.generators.protos import copy_of, reads, subgraphs
from ortfuzz.generators.signature import is_orts_own
from ortfuzz.generators.steps import with_step, without_steps
from ortfuzz.oracles.declarations import is_absent
from ortfuzz.oracles.likeness import same_damage
from ortfuzz.oracles.optimizers import is_enabler
from ortfuzz.oracles.outcome import HOST, Witness
from ortfuzz.oracles.registry import sightings
from ortfuzz.oracles.signatures import is_inference_error
from ortfuzz.oracles.symptom import Kind, Symptom

_MOST_NODES = 16
# It shows a shape that ORT infers wrongly, and an input that a kernel overwrites. Only other nodes notice those.
_REVEALING_STEP = "binding"


def failing_alone(examiner: Examiner, case: Case, finding: Finding) -> Sighting | None:
    """A fusion needs its whole pattern, so this is for a bug that takes none."""
    is_alone = node_count(case) == 1 and not finding.optimizers
    if is_alone or case.feeds is None or not all(map(is_enabler, finding.optimizers)):
        return None
    providers = {HOST, finding.symptom.target.provider}
    plain = list(itertools.islice(_lone_nodes(without_steps(case)), _MOST_NODES))
    bound = filter(None, (with_step(each, _REVEALING_STEP) for each in plain))
    for part in itertools.chain(plain, bound, _tidied(examiner, case, finding)):
        for seen in sightings(examiner.examine(part), Counter()):
            if not seen.optimized and seen.target.provider in providers and _may_cause(seen, finding.symptom):
                return Sighting(part, seen)
    return None


def _tidied(examiner: Examiner, case: Case, finding: Finding) -> Iterator[Case]:
    """The graph that tidying leaves. If ORT gets that wrong unoptimized, the tidying only led to a kernel's bug."""
    if finding.optimizers and finding.symptom.kind is Kind.MISMATCH:
        saving = examiner.harness.session(case, finding.symptom.target, run=False, save=True)
        yield from filter(None, [saved_case(case, saving)])


def lacks_a_kernel(examiner: Examiner, case: Case, finding: Finding) -> bool:
    """Whether a model that fails ORT's type checks could not have run anyway. Kernels are sought after those."""
    symptom = finding.symptom
    if symptom.optimized or case.feeds is None or not is_inference_error(symptom.message):
        return False
    nodes = itertools.islice(_lone_nodes(without_steps(case)), _MOST_NODES)
    own = (_untyped(each) for each in nodes if _is_at_fault(each.model.graph.node[0], finding))
    return any(is_absent(examiner.harness.session(each, symptom.target).message) for each in own)


def _is_at_fault(node: onnx.NodeProto, finding: Finding) -> bool:
    return is_orts_own(node) and node.op_type == finding.kernel


def _untyped(case: Case) -> Case:
    model = copy_of(case.model)
    for value in model.graph.output:
        value.ClearField("type")
    return Case(model)


def _may_cause(alone: Symptom, whole: Symptom) -> bool:
    """A model that does not load has run no kernel, unless it was folded. A node of it may have a second bug."""
    alike = alone.kind is whole.kind and alone.signature == whole.signature
    return (
        alike
        or same_damage(alone, whole)
        or (alone.at_load and whole.at_load and whole.rests_on != Witness.WITHOUT_STEPS)
    )


def _lone_nodes(case: Case) -> Iterator[Case]:
    """Each node with the values that it gets, those in subgraphs and functions too."""
    case = (case.model.functions and inlined(case)) or case
    values, nodes = observe(case), case.model.graph.node
    cutter, read = Cutter(case, values), {name for node in nodes for name in reads(node)}
    for at in (at for at, node in enumerate(nodes) if not subgraphs(node) and node.op_type != "Identity"):
        with contextlib.suppress(InvalidGraph, KeyError):
            yield cutter.keep([at], exposed=read)
    for hoisting in hoistings(case, lambda: values):
        with contextlib.suppress(InvalidGraph):
            if flat := hoisting():
                yield from _lone_nodes(flat)
