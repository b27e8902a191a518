"""The one table of reasons why a symptom is no bug. The first row that applies is the one that is counted."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ortfuzz.generators import workspace_keys
from ortfuzz.generators.protos import all_nodes, domain_of, opsets
from ortfuzz.generators.signature import schema
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Finding, Kind, Symptom
from ortfuzz.oracles.optimizers import RULES, is_enabler
from ortfuzz.oracles.outcome import HOST, Status
from ortfuzz.oracles.signatures import failing_operator, is_shape_conflict, loses_value, signature, similar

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
)
_DEMAND = re.compile(
    r" requires | (is|are) required| must (be|have) |is only used for|\bOnly \w+ can | can (only )?be set "
    r"|exceeds (the )?maximum"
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
    return tidying and bool(_NOT_SUPPORTED.search(message)) and not (is_absent(message) or loses_value(message))


def _plain_refusal(symptom: Symptom, evidence: Evidence) -> bool:
    """A refusal that no optimizer brought about, and that is no loss against an older build."""
    before = evidence.previous.get(symptom.target.provider)
    worked = before and (before.status is Status.OK if symptom.at_load else before.outputs is not None)
    return symptom.kind in _REFUSALS and not symptom.optimized and not worked


def _says(words: re.Pattern[str]) -> Callable[[Symptom, Evidence], object]:
    return lambda symptom, evidence: _plain_refusal(symptom, evidence) and words.search(symptom.message)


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
        return not symptom.at_load and bool(evidence.gaps)
    return bool(evidence.gaps or evidence.broken_rule)


def _feeds_in_doubt(symptom: Symptom, evidence: Evidence) -> bool:
    if symptom.at_load or symptom.kind in (Kind.MISMATCH, Kind.WORKSPACE):
        return False
    if not symptom.optimized:
        return bool(evidence.gaps)
    baseline = evidence.baselines[symptom.target.provider]
    ran = baseline.outputs is not None or evidence.runs_elsewhere(symptom.target.provider) or not evidence.gaps
    return baseline.status is not Status.OK or not ran or evidence.meaningless


def _would_fail_anyway(symptom: Symptom, evidence: Evidence) -> bool:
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


# ORT declares these limits, which makes a valid case unsupported.
LIMITS = (
    Excuse("an opset or operator is absent", "ORT's message", _says(_NO_OPERATOR)),
    Excuse("a kernel is absent", "ORT's message", _says(_NO_KERNEL)),
    Excuse("this machine lacks a locale", "ORT's message", _says(re.compile("install necessary language-pack"))),
    Excuse("a declared limit", "ORT's message, which calls the form unsupported", _says(_NOT_SUPPORTED)),
    Excuse("a kernel's stated demand", "ORT's message, which says what it requires", _says(_DEMAND)),
    Excuse("ORT defines the operator", "com.microsoft has no spec beyond ORT's own checks", _defines_its_operator),
)
OPTIONS = Excuse("an option is refused", "ORT validates session and provider options", _refuses_options)
INTENDED = Excuse("an intended loss of precision", "the arbiter, by the rows of oracles/intended.py")
UNCOVERED = Excuse("a declared limit that tidying uncovers", "blame, by ORT's message: only a constant was folded")
EXCUSES = (
    OPTIONS,
    *LIMITS,
    Excuse("the model may be invalid", "ONNX's spec: it breaks a rule, or nothing shows it valid", _may_be_invalid),
    Excuse("the inputs may be invalid", "ONNX's spec leaves a run on invalid inputs undefined", _feeds_in_doubt),
    Excuse("it fails unoptimized too", "constant folding runs kernels and reveals shapes at load", _would_fail_anyway),
    Excuse("a large model ran out of time or memory", "--timeout and --memory", _outgrows_its_limits),
    INTENDED,
    UNCOVERED,
)


def excuse_for(symptom: Symptom, evidence: Evidence) -> Excuse | None:
    return next((row for row in EXCUSES if row.applies(symptom, evidence)), None)
