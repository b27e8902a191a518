"""Of all the reasons why ORT may rightly fail on a case, picks those that are about the node that failed."""

import re
from pathlib import PurePosixPath

from ortfuzz.generators.operators import entry_for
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
    is_from_kernel,
    is_inference_error,
    loses_value,
    same,
    signature,
)
from ortfuzz.oracles.symptom import REFUSALS, Kind, Symptom

# Where ORT and its copy of onnx infer shapes. Every other source is a kernel's.
_SCHEMAS = ("core/graph/", "onnx/defs/")
_ORTS_OWN = ("Cast", "MemcpyFromHost", "MemcpyToHost")


def failed_operator(symptom: Symptom, evidence: Evidence) -> str | None:
    """The one that ORT names, if the model has it. A fused node or one of a function body may come from any."""
    named, model = failing_operator(symptom.message), evidence.case.model
    operators = {node.op_type for node in all_nodes(model)} - {each.name for each in model.functions}
    return named if named in operators else None


def caveats_for(symptom: Symptom, evidence: Evidence) -> list[Caveat]:
    """A message may leave several nodes in question. Only the case without those can then tell which one failed."""
    caveats = evidence.caveats_at_load if symptom.at_load else evidence.caveats
    own = (each for each in caveats if _is_about(each, symptom, evidence))
    return [each for each in own if not isinstance(each.reason, Limit) or _binds(each.reason, symptom, evidence)]


def _is_about(caveat: Caveat, symptom: Symptom, evidence: Evidence) -> bool:
    node, model, message = caveat.node, evidence.case.model, symptom.message
    if node is None:
        return True
    if operator := failed_operator(symptom, evidence):
        return operator == node.op_type
    if not (named := failing_operator(message)):
        # What we do not know of a node, only its schema or its kernel can find fault with at load.
        by_schema = is_inference_error(message) or f", {node.op_type}, " in message
        return by_schema or is_from_kernel(message) or not (caveat.is_ignorance and symptom.kind is Kind.LOAD_FAILURE)
    if symptom.optimized or any(each.name == named for each in model.functions):
        return True
    # With no optimizer, an operator that the model lacks is a copy or a cast of ORT's own, or part of a body.
    # Of an operator that we do not know, we do not know whether it has one.
    is_unknown = caveat.is_ignorance and domain_of(node) and entry_for(domain_of(node), node.op_type) is None
    return bool(is_unknown and named not in _ORTS_OWN) or has_body(
        node.op_type, domain_of(node), opsets(model).get(domain_of(node), 1)
    )


def _binds(limit: Limit, symptom: Symptom, evidence: Evidence) -> bool:
    """A device's session that fails in the host's words has left the node to the host."""
    on_host = evidence.baselines.get(HOST)
    falls_back = limit.provider == HOST and on_host and same(signature(on_host.message), symptom.signature)
    holds = limit.holds(HOST if falls_back else symptom.target.provider, evidence.version)
    return symptom.kind in REFUSALS and holds and _may_come_from(limit, symptom, evidence)


def _may_come_from(limit: Limit, symptom: Symptom, evidence: Evidence) -> bool:
    """A node that is beyond a limit can still meet a bug before ORT checks that limit."""
    message = symptom.message
    if limit.source.startswith(_SCHEMAS):
        return is_inference_error(message)
    if is_inference_error(message) or loses_value(message) or belies_inference(message):
        return False
    if symptom.at_load:
        # A kernel that cannot be made names its file.
        return bool(re.search(rf"[/\\]{PurePosixPath(limit.source).stem}\.", message))
    # Only an optimizer gives the kernel another name. Without one, that is a node of a function body.
    kernel = failing_operator(message) if symptom.optimized else failed_operator(symptom, evidence)
    return bool(kernel) and not LIBRARY_STATUS.search(message)
