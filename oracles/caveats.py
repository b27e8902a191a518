"""Of all the reasons why ORT may rightly fail on a case, picks those that are about the node that failed."""

from ortfuzz.generators.operators.node import Limit
from ortfuzz.generators.protos import all_nodes
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import REFUSALS, Symptom
from ortfuzz.oracles.outcome import HOST
from ortfuzz.oracles.reference.inspection import Caveat
from ortfuzz.oracles.signatures import failing_operator, same, signature


def failed_operator(symptom: Symptom, evidence: Evidence) -> str | None:
    """The one that ORT names, if the model has it. A fused node or one of a function body may come from any."""
    named, model = failing_operator(symptom.message), evidence.case.model
    operators = {node.op_type for node in all_nodes(model)} - {each.name for each in model.functions}
    return named if named in operators else None


def caveats_for(symptom: Symptom, evidence: Evidence) -> list[Caveat]:
    """A message may leave several nodes in question. Only the case without those can then tell which one failed."""
    operator = failed_operator(symptom, evidence)
    caveats = evidence.caveats_at_load if symptom.at_load else evidence.caveats
    own = (each for each in caveats if each.node is None or operator in (None, each.node.op_type))
    return [each for each in own if not isinstance(each.reason, Limit) or _binds(each.reason, symptom, evidence)]


def _binds(limit: Limit, symptom: Symptom, evidence: Evidence) -> bool:
    """A device's session that fails in the host's words has left the node to the host."""
    on_host = evidence.baselines.get(HOST)
    falls_back = limit.provider == HOST and on_host and same(signature(on_host.message), symptom.signature)
    return symptom.kind in REFUSALS and bool(limit.provider in ("", symptom.target.provider) or falls_back)
