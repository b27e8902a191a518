"""The one table of reasons why a symptom is no bug. The first row that applies is the one that is counted."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import numpy_helper

from ortfuzz.generators import workspace_keys
from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import dtype_name, is_float
from ortfuzz.generators.protos import all_nodes, domain_of, opsets
from ortfuzz.generators.signature import schema, standard_signature
from ortfuzz.generators.value import Array, tensors_of
from ortfuzz.oracles import wgsl
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.failure import is_worse, symptom_of
from ortfuzz.oracles.finding import WITHOUT_STEPS, Finding, Kind, Symptom
from ortfuzz.oracles.optimizers import RULES, is_enabler
from ortfuzz.oracles.outcome import HOST, Status
from ortfuzz.oracles.signatures import (
    failing_operator,
    is_shape_conflict,
    loses_value,
    refused_type,
    signature,
    similar,
)

_SMALL_BYTES = 1 << 16
_REFUSALS = (Kind.LOAD_FAILURE, Kind.RUN_FAILURE)

TOO_NEW = re.compile(r"Unsupported model IR version|official released onnx opset|is under development")
_NO_OPERATOR = re.compile(
    rf"{TOO_NEW.pattern}|not a registered function/op|No Op registered|Unrecognized attribute"
    r"|(input|output) size \d+ not in range"
)
_NO_KERNEL = re.compile(
    r"Could not find an implementation|Failed to find kernel|Kernel not found|Provider type for .* is not set"
)
_NOT_SUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|NOT_SUPPORTED|[Nn]ot (yet |currently )?(be )?(supported|implemented|defined for)|[Uu]nsupported"
    r"|(does not|doesn't|do not) support|[Oo]nly support|supports? only|(is|are) only (supported|available|implemented)"
    r"|\b[Oo]nly [^.]{1,40} (is|are) supported|is not handled| supports \w+=|not currently registered"
)
# Shape inference says that it reads no external tensor, and the step saves smaller ones that way than ORT would.
_EXTERNAL_SHAPE = "Cannot parse data from external tensors"
_OTHER_MAP = re.compile(r"Unexpected input data type\. Actual: \(\(?(seq\()?map\(")
_DEMAND = re.compile(
    r" requires | (is|are) required| must (not )?(be|have) | should be [\d, ]+ or \d|is only used for|\bOnly \w+ can "
    r"| can (only )?be set |exceeds (the )?maximum|cannot be enabled|does not meet \w+ \w+ requirements"
    r"|Integer (division|modulo) by zero"
)


@dataclass(frozen=True)
class Excuse:
    """`source` says where the reason comes from. A row with no test is applied by the stage that its source names."""

    name: str
    source: str
    applies: Callable[[Symptom, Evidence], object] = lambda symptom, evidence: False


def is_absent(message: str) -> bool:
    """Whether a build says that it lacks an opset, an operator, a slot or a kernel."""
    return bool(_NO_OPERATOR.search(message) or _NO_KERNEL.search(message))


def is_unsupported(message: str) -> bool:
    """Whether a build lacks something, or declines a legal combination in so many words."""
    return is_absent(message) or bool(_NOT_SUPPORTED.search(message))


def is_uncovered_limit(finding: Finding) -> bool:
    message = finding.symptom.message
    tidying = bool(finding.optimizers) and all(is_enabler(name) or name in RULES for name in finding.optimizers)
    # Folding runs a node of the model's own. After any other pass, a demand may be of a node that it has broken.
    folded = finding.optimizers == ("ConstantFolding",) and finding.symptom.at_load
    return (tidying and _declines(message)) or (folded and _demands(message))


def _declines(message: str) -> bool:
    """Whether ORT declares a limit, of a model that it has run. To miss a kernel or a value then is to have lost it."""
    return bool(_NOT_SUPPORTED.search(message)) and not (is_absent(message) or loses_value(message))


def _plain_refusal(symptom: Symptom, evidence: Evidence) -> bool:
    """A refusal that no optimizer brought about, and that is no loss against an older build."""
    before = evidence.previous.get(symptom.target.provider)
    worked = before and (before.status is Status.OK if symptom.at_load else before.outputs is not None)
    return symptom.kind in _REFUSALS and not symptom.optimized and not worked


def _says(words: re.Pattern[str]) -> Callable[[Symptom, Evidence], object]:
    return lambda symptom, evidence: _plain_refusal(symptom, evidence) and words.search(symptom.message)


def _demands(message: str) -> bool:
    """Shape inference and the checker state the spec's rules and no limit of ORT's. A valid model keeps them."""
    return (
        bool(_DEMAND.search(message)) and not is_shape_conflict(message) and "This is an invalid model" not in message
    )


def _states_a_demand(symptom: Symptom, evidence: Evidence) -> bool:
    return _plain_refusal(symptom, evidence) and _demands(symptom.message)


def _refuses_options(symptom: Symptom, evidence: Evidence) -> bool:
    settings = evidence.case.settings
    for_device = bool(settings.cuda_options or {workspace_keys.BOUND, workspace_keys.STRICT} & settings.config.keys())
    refused = symptom.kind is Kind.LOAD_FAILURE and not (symptom.optimized or is_unsupported(symptom.message))
    return refused and (evidence.bad_options or (for_device and symptom.target.provider != HOST))


def _defines_its_operator(symptom: Symptom, evidence: Evidence) -> bool:
    if not _plain_refusal(symptom, evidence):
        return False
    model, versions = evidence.case.model, opsets(evidence.case.model)
    standard = {
        node.op_type: schema(node.op_type, domain_of(node), versions.get(domain_of(node), 1))
        for node in all_nodes(model)
    }
    own = {name for name in standard if not standard[name]} - {each.name for each in model.functions}
    if not own or standard.get(failing_operator(symptom.message) or ""):
        return False
    return "INVALID_ARGUMENT" in symptom.message or not evidence.runs_elsewhere(symptom.target.provider)


def _may_be_invalid(symptom: Symptom, evidence: Evidence) -> bool:
    if not _plain_refusal(symptom, evidence):
        return False
    if evidence.runs_elsewhere(symptom.target.provider):
        return not symptom.at_load and evidence.may_fail
    return bool(evidence.may_fail or evidence.broken_rule) or _brings_a_forbidden_type(symptom, evidence)


def _brings_a_forbidden_type(symptom: Symptom, evidence: Evidence) -> bool:
    """In a branch that is not taken, and after one of ORT's own operators, only ORT itself checks a node's types."""
    model, refused, operator = evidence.case.model, refused_type(symptom.message), failing_operator(symptom.message)
    if not (refused and operator in {node.op_type for node in all_nodes(model)}):
        return False
    rules = standard_signature(operator, "", opsets(model).get("", 1))
    if rules is None or any(f"tensor({refused})" in types for types in rules.constraints.values()):
        return False
    inputs = (each.type.tensor_type.elem_type for each in model.graph.input)
    return refused in map(dtype_name, filter(None, (*inputs, *(each.data_type for each in model.graph.initializer))))


def _feeds_in_doubt(symptom: Symptom, evidence: Evidence) -> bool:
    if symptom.at_load or symptom.kind in (Kind.MISMATCH, Kind.WORKSPACE):
        return False
    if not symptom.optimized:
        return evidence.may_fail
    baseline = evidence.baselines[symptom.target.provider]
    if _fails_in_other_words(symptom, evidence):
        return False
    ran = baseline.outputs is not None or evidence.runs_elsewhere(symptom.target.provider) or not evidence.gaps
    # An undefined result may be any value or an error, but gives an optimizer no leave to kill the process.
    in_doubt = _dies_on_invalid_feeds(symptom, evidence) if symptom.kind is Kind.CRASH else evidence.meaningless
    return baseline.status is not Status.OK or not ran or in_doubt


def _fails_in_other_words(symptom: Symptom, evidence: Evidence) -> bool:
    """Whether an optimized session fails where the unoptimized one does, and no worse."""
    outcome, baseline = evidence.outcomes.get(symptom.target), evidence.baselines[symptom.target.provider]
    both_fail = outcome is not None and Status.OK not in (outcome.status, baseline.status)
    return symptom.optimized and outcome is not None and both_fail and not is_worse(outcome, baseline)


def _is_second_refusal(symptom: Symptom, evidence: Evidence) -> bool:
    """Whether such a failure is a bug of its own: a valid model is refused for a reason that is new, and no limit."""
    first = symptom_of(evidence.baselines[symptom.target.provider])
    declared = is_unsupported(symptom.message) or _DEMAND.search(symptom.message)
    new = not (declared or similar(first.words, symptom.words))
    valid = symptom.witness == WITHOUT_STEPS or not (evidence.may_fail or evidence.broken_rule)
    return symptom.kind is Kind.RUN_FAILURE and not first.at_load and new and valid


def _would_fail_anyway(symptom: Symptom, evidence: Evidence) -> bool:
    if _fails_in_other_words(symptom, evidence):
        return not _is_second_refusal(symptom, evidence)
    if symptom.witness == WITHOUT_STEPS:
        return False
    if symptom.kind is not Kind.LOAD_FAILURE or not symptom.optimized:
        return False
    baselines = evidence.baselines.values()
    errors = [each.message for each in baselines if each.loaded and each.status is Status.ERROR]
    misfit = is_shape_conflict(symptom.message) and all(each.outputs is None or each.evaluated_by for each in baselines)
    return any(similar(signature(each), symptom.signature) or (misfit and not is_unsupported(each)) for each in errors)


def _outgrows_its_limits(symptom: Symptom, evidence: Evidence) -> bool:
    exhausted = symptom.kind is Kind.HANG or (symptom.kind is Kind.CRASH and symptom.message.startswith("memory"))
    large = exhausted and (evidence.case.path is not None or len(evidence.case.serialized) > _SMALL_BYTES)
    return large and not symptom.optimized


def _declines_a_step(symptom: Symptom, evidence: Evidence) -> bool:
    declined = _declines(symptom.message) or _EXTERNAL_SHAPE in symptom.message
    return symptom.witness == WITHOUT_STEPS and symptom.kind in _REFUSALS and declined


def _dies_on_invalid_feeds(symptom: Symptom, evidence: Evidence) -> bool:
    return symptom.kind is Kind.CRASH and any(isinstance(gap, InvalidGraph) for gap in evidence.gaps)


_STEP_LIMIT = Excuse("a step is declined", "ORT's message, which calls it unsupported", _declines_a_step)
_INPUTS = Excuse("the inputs may be invalid", "ONNX's spec leaves a run on invalid inputs undefined", _feeds_in_doubt)
_ANYWAY = Excuse(
    "it fails unoptimized too", "folding runs kernels at load, and fusing renames them", _would_fail_anyway
)
_TOO_LARGE = Excuse("a large model ran out of time or memory", "--timeout and --memory", _outgrows_its_limits)
NO_KERNEL = Excuse("a kernel is absent", "ORT's message", _says(_NO_KERNEL))
# ORT declares these limits, which makes a valid case unsupported.
LIMITS = (
    Excuse("an opset or operator is absent", "ORT's message", _says(_NO_OPERATOR)),
    NO_KERNEL,
    Excuse(
        "Python cannot feed the map", "ORT's message: its Python interface makes only maps of floats", _says(_OTHER_MAP)
    ),
    Excuse("this machine lacks a locale", "ORT's message", _says(re.compile("install necessary language-pack"))),
    Excuse("a declared limit", "ORT's message, which calls the form unsupported", _says(_NOT_SUPPORTED)),
    _STEP_LIMIT,
    Excuse("a kernel's stated demand", "ORT's message, which says what it requires", _states_a_demand),
    Excuse("ORT defines the operator", "com.microsoft has no spec beyond ORT's own checks", _defines_its_operator),
)


def _met(evidence: Evidence) -> Iterator[Array]:
    """The case's inputs and weights, and each value that the reference made of them, in the model's types."""
    yield from tensors_of(evidence.case.feeds).values()
    yield from map(numpy_helper.to_array, () if evidence.case.path else evidence.case.model.graph.initializer)
    for tensor in evidence.arbiter.evaluation.trace if evidence.arbiter else ():
        with np.errstate(over="ignore", invalid="ignore"):
            yield tensor.values.astype(tensor.dtype)


def _spread_by_a_transform(symptom: Symptom, evidence: Evidence) -> bool:
    if not symptom.is_wrong_value or symptom.target.provider == HOST:
        return False
    convolves = any("Conv" in node.op_type for node in all_nodes(evidence.case.model))
    return convolves and not all(np.isfinite(each).all() for each in _met(evidence) if is_float(each.dtype))


def _reorders_a_division_by_zero(symptom: Symptom, evidence: Evidence) -> bool:
    """Whether an optimizer only turns the NaN of such a division into an infinity, or the other way round."""
    if not (symptom.is_wrong_value and symptom.optimized and _divides_by_zero(evidence)):
        return False
    sessions = evidence.outcomes.get(symptom.target), evidence.baselines.get(symptom.target.provider)
    outputs = [each.outputs.get(symptom.output) if each and each.outputs else None for each in sessions]
    return all(isinstance(e, np.ndarray) and is_float(e.dtype) and not np.isfinite(e).any() for e in outputs)


def _divides_by_zero(evidence: Evidence) -> bool:
    graph = evidence.case.model.graph
    divisors = {node.input[1] for node in graph.node if node.op_type == "Div" and not evidence.case.path}
    return any(each.name in divisors and not numpy_helper.to_array(each).any() for each in graph.initializer)


OPTIONS = Excuse("an option is refused", "ORT validates session and provider options", _refuses_options)
INTENDED = Excuse("an intended loss of precision", "the arbiter, by the rows of oracles/intended.py")
UNCOVERED = Excuse("a declared limit that tidying uncovers", "blame, by ORT's message: only a constant was folded")
OVERRULED = Excuse("only the reference differs", "the given outputs, with which ORT agrees")
TWIN_FAILS = Excuse("a twin of the case fails", "the examiner: a twin is not known to be valid")
EXCUSES = (
    OPTIONS,
    *LIMITS,
    Excuse("the model may be invalid", "ONNX's spec: it breaks a rule, or nothing shows it valid", _may_be_invalid),
    _INPUTS,
    _ANYWAY,
    _TOO_LARGE,
    Excuse(wgsl.INDETERMINATE, wgsl.SOURCE, lambda symptom, evidence: wgsl.is_indeterminate(symptom, _met(evidence))),
    Excuse(
        "a convolution spreads an infinity",
        "cuDNN's docs: its Winograd and FFT algorithms mix all the values of a tile",
        _spread_by_a_transform,
    ),
    Excuse(
        "a division by zero is reordered",
        "IEEE 754: whether a sum of infinities is NaN depends on where the division stands",
        _reorders_a_division_by_zero,
    ),
    INTENDED,
    UNCOVERED,
    OVERRULED,
    TWIN_FAILS,
)
# A case that runs without its steps is valid enough to run with them, so few rows apply.
_WITH_STEPS = (_STEP_LIMIT, replace(_INPUTS, applies=_dies_on_invalid_feeds), _ANYWAY, _TOO_LARGE)


def excuse_for(symptom: Symptom, evidence: Evidence) -> Excuse | None:
    rows = _WITH_STEPS if symptom.witness == WITHOUT_STEPS else EXCUSES
    return next((row for row in rows if row.applies(symptom, evidence)), None)
