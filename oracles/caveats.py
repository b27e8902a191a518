"""Of all the reasons why ORT may rightly fail on a case, picks those that are about the node that failed."""

import re
from pathlib import PurePosixPath

import onnx

from ortfuzz.generators.operators.node import Limit
from ortfuzz.generators.protos import all_nodes, domain_of, opsets
from ortfuzz.generators.signature import has_body
from ortfuzz.oracles.declarations import LIBRARY_STATUS
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import HOST
from ortfuzz.oracles.reference.inspection import Caveat
from ortfuzz.oracles.signatures import (
    belies_inference,
    failing_operator,
    is_inference_error,
    loses_value,
    same,
    signature,
)
from ortfuzz.oracles.symptom import REFUSALS, Symptom

# Where ORT and its copy of onnx infer shapes. Every other source is a kernel's.
_SCHEMAS = ("core/graph/", "onnx/defs/")


def failed_operator(symptom: Symptom, evidence: Evidence) -> str | None:
    """The one that ORT names, if the model has it. A fused node or one of a function body may come from any."""
    named, model = failing_operator(symptom.message), evidence.case.model
    operators = {node.op_type for node in all_nodes(model)} - {each.name for each in model.functions}
    return named if named in operators else None


def caveats_for(symptom: Symptom, evidence: Evidence) -> list[Caveat]:
    """A message may leave several nodes in question. Only the case without those can then tell which one failed."""
    caveats = evidence.caveats_at_load if symptom.at_load else evidence.caveats
    own = (each for each in caveats if each.node is None or _may_have_failed(each.node, symptom, evidence))
    return [each for each in own if not isinstance(each.reason, Limit) or _binds(each.reason, symptom, evidence)]


def _may_have_failed(node: onnx.NodeProto, symptom: Symptom, evidence: Evidence) -> bool:
    if operator := failed_operator(symptom, evidence):
        return operator == node.op_type
    named, model = failing_operator(symptom.message), evidence.case.model
    if not named or symptom.optimized or any(each.name == named for each in model.functions):
        return True
    # With no optimizer, an operator that the model lacks is a copy or a cast of ORT's own, or part of a body.
    return has_body(node.op_type, domain_of(node), opsets(model).get(domain_of(node), 1))


def _binds(limit: Limit, symptom: Symptom, evidence: Evidence) -> bool:
    """A device's session that fails in the host's words has left the node to the host."""
    on_host = evidence.baselines.get(HOST)
    falls_back = limit.provider == HOST and on_host and same(signature(on_host.message), symptom.signature)
    provider = HOST if falls_back else symptom.target.provider
    # What fails in a function body is not the operator's kernel.
    in_a_body = not (symptom.at_load or symptom.optimized or failed_operator(symptom, evidence))
    refused = symptom.kind in REFUSALS and not in_a_body
    return refused and limit.holds(provider, evidence.version) and _may_come_from(limit, symptom)


def _may_come_from(limit: Limit, symptom: Symptom) -> bool:
    """A node that is beyond a limit can still meet a bug before ORT checks that limit."""
    message, source = symptom.message, PurePosixPath(limit.source)
    if limit.source.startswith(_SCHEMAS):
        return is_inference_error(message)
    if is_inference_error(message) or loses_value(message) or belies_inference(message):
        return False
    if symptom.at_load and not symptom.optimized:
        # No kernel has run. One that cannot be made names its file.
        return bool(re.search(rf"[/\\]{source.stem}\.", message))
    return not LIBRARY_STATUS.search(message)
