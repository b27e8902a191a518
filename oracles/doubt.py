"""Says why a symptom may be no bug after all. Each function gives its reason, or nothing where there is no doubt."""

import numpy as np

from ortfuzz.generators.operators import entry_for
from ortfuzz.generators.protos import domain_of
from ortfuzz.generators.value import parts
from ortfuzz.oracles.caveats import caveats_for, failed_operator
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.judgement import distance
from ortfuzz.oracles.lineage import operators_in, unspecified_source
from ortfuzz.oracles.outcome import Witness
from ortfuzz.oracles.reference import control_flow
from ortfuzz.oracles.symptom import REFUSALS, Symptom
from ortfuzz.oracles.witnesses import witness_value

_MARGINAL_FACTOR = 8


def about_result(evidence: Evidence, symptom: Symptom) -> str:
    # Where the same kernels agree with the reference until one thing changes, the tolerance has proved itself.
    if Witness.WITHOUT_STEPS in symptom.witnesses or symptom.witnesses == (Witness.REFERENCE, Witness.UNOPTIMIZED):
        return ""
    if symptom.rests_on == Witness.OLDER_BUILD:
        return f"it rests on {Witness.OLDER_BUILD}, which may be the one that is wrong"
    if symptom.witnesses == (Witness.REFERENCE,) and (
        operator := unspecified_source(evidence.case.model, symptom.output)
    ):
        return f"ONNX does not specify {operator}, and no second witness agrees with the reference"
    return f"the error is within {_MARGINAL_FACTOR} times the tolerance" if _is_marginal(evidence, symptom) else ""


def _is_marginal(evidence: Evidence, symptom: Symptom) -> bool:
    expected, outputs = witness_value(evidence, symptom), evidence.outcomes[symptom.target].outputs
    # Where nothing is tolerated, as in a shape or an exact integer, no error is marginal.
    if not (symptom.tolerance and outputs) or expected is None:
        return False
    errors = distance(parts(outputs[symptom.output])[symptom.part], np.ma.getdata(expected))
    largest = float(errors.max(initial=0, where=~np.ma.getmaskarray(expected)))
    return symptom.tolerance < largest <= _MARGINAL_FACTOR * symptom.tolerance


def about_failure(evidence: Evidence, symptom: Symptom) -> str:
    """Of a model that no session ran, whose validity rests on our own reading of the spec."""
    if unknown := next((each for each in caveats_for(symptom, evidence) if each.is_ignorance), None):
        return f"nothing shows that the inputs are valid: {unknown.reason}"
    model = evidence.case.model
    named = failed_operator(symptom, evidence)
    for node in operators_in(model, list(model.graph.node)) if symptom.kind in REFUSALS else ():
        unruled = entry_for(domain_of(node), node.op_type) is None and node.op_type not in control_flow.OPERATORS
        if unruled and named in (None, node.op_type):
            return f"ortfuzz states no rules for {node.op_type}, so the model may break one"
    return ""
