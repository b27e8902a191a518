"""Finds what is at fault when an optimizer's own rewrite is right, and its result is still wrong."""

from ortfuzz.fuzz.examine.dry_results import by_reference, saved_case
from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.model_types import broken_rule
from ortfuzz.generators.protos import all_nodes
from ortfuzz.oracles.arbiter import Ruling
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Finding, Kind
from ortfuzz.oracles.mismatch import judged
from ortfuzz.oracles.optimizers import COPIER, hosts
from ortfuzz.oracles.outcome import Outcome, Target
from ortfuzz.oracles.reference.kernel import Unevaluable

_GLUE = {"Cast", "Identity", "Reshape", "Transpose"}


def accomplice(evidence: Evidence, finding: Finding, saving: Outcome, *, on_gpu: bool = False) -> str:
    """The kernel or mandatory pass that the optimizer brings in, or "". `evidence` covers every provider and level.

    A kernel that fails is at fault only on a GPU, where it may refuse what the operator's rules and the CPU accept.
    """
    symptom, target = finding.symptom, finding.symptom.target
    fails = on_gpu and not symptom.at_load and symptom.kind in (Kind.RUN_FAILURE, Kind.CRASH)
    if not finding.optimizers or not (fails or symptom.kind is Kind.MISMATCH):
        return ""
    outcome, on_cpu = evidence.outcomes[target], Target("cpu", target.level)
    if not fails and COPIER in outcome.fired and evidence.case.overrides_initializers and on_cpu in evidence.outcomes:
        # The same rewrite is right where there is one device.
        judgement = judged(evidence, evidence.outcomes[on_cpu])
        also_fired = not set(hosts(finding.culprit)).isdisjoint(evidence.outcomes[on_cpu].fired)
        if also_fired and judgement and judgement.ruling is Ruling.RIGHT:
            return COPIER
    rewritten = saved_case(evidence.case, saving)
    if rewritten is None or evidence.arbiter is None:
        return ""
    # ORT expands an operator that it has no kernel for, and marks the values in between.
    made = {
        node.op_type for node in all_nodes(rewritten.model) if "_inlfunc_" not in "".join([*node.input, *node.output])
    }
    brought = made - {node.op_type for node in all_nodes(evidence.case.model)} - _GLUE
    if len(brought) != 1 or (fails and broken_rule(rewritten)):
        return ""
    try:
        right = evidence.arbiter.judge(by_reference(rewritten, evidence), outcome.fired).ruling is Ruling.RIGHT
    except (Unevaluable, InvalidGraph):
        return ""
    return brought.pop() if right else ""
