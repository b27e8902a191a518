"""The one table of reasons why a symptom is no bug. The first row that applies is the one that is counted."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import numpy_helper

from ortfuzz.generators import stretching, workspace_keys
from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.operators.node import Limit
from ortfuzz.generators.value import Array, tensors_of
from ortfuzz.oracles import declarations, wgsl
from ortfuzz.oracles.caveats import caveats_for
from ortfuzz.oracles.declarations import declines, is_unsupported
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.failure import is_worse, symptom_of
from ortfuzz.oracles.lineage import ancestors
from ortfuzz.oracles.optimizers import RULES, is_enabler
from ortfuzz.oracles.outcome import HOST, Status, Witness
from ortfuzz.oracles.reference.inspection import Caveat
from ortfuzz.oracles.signatures import is_shape_conflict, signature, similar
from ortfuzz.oracles.symptom import REFUSALS, Effect, Kind, Symptom

_SMALL_BYTES = 1 << 16
# Shape inference says that it reads no external tensor, and the step saves smaller ones that way than ORT would.
_EXTERNAL_SHAPE = "Cannot parse data from external tensors"
_NO_ROOM = re.compile(r"Failed to allocate memory|bad_alloc|out of memory|Unable to allocate")
_OTHER_MAP = re.compile(r"Unexpected input data type\. Actual: \(\(?(seq\()?map\(")


@dataclass(frozen=True)
class Excuse:
    """`source` says where the reason comes from. A row with no test is applied by the stage that its source names."""

    name: str
    source: str
    applies: Callable[[Symptom, Evidence], object] = lambda symptom, evidence: False


def is_uncovered_limit(symptom: Symptom, optimizers: tuple[str, ...]) -> bool:
    tidying = bool(optimizers) and all(is_enabler(name) or name in RULES for name in optimizers)
    return tidying and declines(symptom.message)


def _plain_refusal(symptom: Symptom, evidence: Evidence) -> bool:
    """A refusal that no optimizer brought about, and that is no loss against an older build."""
    before = evidence.previous.get(symptom.target.provider)
    worked = before and (before.status is Status.OK if symptom.at_load else before.outputs is not None)
    return symptom.kind in REFUSALS and not symptom.optimized and not worked


def _says(words: re.Pattern[str]) -> Callable[[Symptom, Evidence], object]:
    return lambda symptom, evidence: _plain_refusal(symptom, evidence) and declarations.says(words, symptom.message)


def _declares_a_limit(symptom: Symptom, evidence: Evidence) -> bool:
    return _plain_refusal(symptom, evidence) and declines(symptom.message)


def _refuses_options(symptom: Symptom, evidence: Evidence) -> bool:
    # A kernel reads its own keys, and names the one whose value it will not take.
    keys = evidence.case.settings.config.keys() - {workspace_keys.BOUND}
    if symptom.kind in REFUSALS and any(key.startswith(("ep.", "mlas.")) and key in symptom.message for key in keys):
        return True
    refused = symptom.kind is Kind.LOAD_FAILURE and not (symptom.optimized or is_unsupported(symptom.message))
    # The workspace's own oracle judges a device's refusal of its bounds.
    bounded = bool({workspace_keys.BOUND, workspace_keys.STRICT} & evidence.case.settings.config.keys())
    return refused and (evidence.bad_options or (bounded and symptom.target.provider != HOST))


def _limits(symptom: Symptom, evidence: Evidence) -> list[Caveat]:
    return [each for each in caveats_for(symptom, evidence) if isinstance(each.reason, Limit)]


def _doubts(symptom: Symptom, evidence: Evidence) -> list[Caveat]:
    """Why the node that failed, or what it was given, may be invalid."""
    return [each for each in caveats_for(symptom, evidence) if not isinstance(each.reason, Limit)]


def _meets_a_known_limit(symptom: Symptom, evidence: Evidence) -> bool:
    """An optimized session may meet one too, where the unoptimized session never got that far."""
    baseline = evidence.baselines[symptom.target.provider]
    unreached = symptom.optimized and (baseline.outputs is None or baseline.evaluated_by is not None)
    refused = _plain_refusal(symptom, evidence) or (symptom.kind in REFUSALS and unreached)
    return refused and bool(_limits(symptom, evidence))


def _may_be_invalid(symptom: Symptom, evidence: Evidence) -> bool:
    loads_elsewhere = symptom.at_load and evidence.runs_elsewhere(symptom.target.provider)
    return _plain_refusal(symptom, evidence) and not loads_elsewhere and bool(_doubts(symptom, evidence))


def _feeds_in_doubt(symptom: Symptom, evidence: Evidence) -> bool:
    if symptom.at_load or symptom.kind in (Kind.MISMATCH, Kind.WORKSPACE) or _fails_in_other_words(symptom, evidence):
        return False
    provider = symptom.target.provider
    ran = symptom.optimized and (evidence.baselines[provider].outputs is not None or evidence.runs_elsewhere(provider))
    if ran and symptom.kind is Kind.CRASH:
        # An undefined result may be any value or an error, but gives an optimizer no leave to kill the process.
        return _dies_on_invalid_feeds(symptom, evidence)
    # That the reference lacks something is no ground to let a process die, nor to doubt a case that has run.
    proved = ran or symptom.kind is Kind.CRASH
    return any(not (proved and each.is_ignorance) for each in _doubts(symptom, evidence))


def _fails_in_other_words(symptom: Symptom, evidence: Evidence) -> bool:
    """Whether an optimized session fails where the unoptimized one does, and no worse."""
    outcome, baseline = evidence.outcomes[symptom.target], evidence.baselines[symptom.target.provider]
    return symptom.optimized and Status.OK not in (outcome.status, baseline.status) and not is_worse(outcome, baseline)


def _is_second_refusal(symptom: Symptom, evidence: Evidence) -> bool:
    """Whether such a failure is a bug of its own: a valid model is refused for a reason that is new, and no limit."""
    first = symptom_of(evidence.baselines[symptom.target.provider])
    new = not (is_unsupported(symptom.message) or similar(first.words, symptom.words))
    valid = symptom.rests_on == Witness.WITHOUT_STEPS or not caveats_for(symptom, evidence)
    return symptom.kind is Kind.RUN_FAILURE and not first.at_load and new and valid


def _would_fail_anyway(symptom: Symptom, evidence: Evidence) -> bool:
    if _fails_in_other_words(symptom, evidence):
        return not _is_second_refusal(symptom, evidence)
    if symptom.rests_on == Witness.WITHOUT_STEPS:
        return False
    if symptom.kind is not Kind.LOAD_FAILURE or not symptom.optimized:
        return False
    baselines = evidence.baselines.values()
    errors = [each.message for each in baselines if each.loaded and each.status is Status.ERROR]
    misfit = is_shape_conflict(symptom.message) and all(each.outputs is None or each.evaluated_by for each in baselines)
    return any(similar(signature(each), symptom.signature) or (misfit and not is_unsupported(each)) for each in errors)


def _outgrows_its_limits(symptom: Symptom, evidence: Evidence) -> bool:
    exhausted = symptom.kind is Kind.HANG or evidence.outcomes[symptom.target].over_memory
    large = exhausted and (evidence.case.path is not None or len(evidence.case.serialized) > _SMALL_BYTES)
    return large and not symptom.optimized


def _outgrows_when_stretched(symptom: Symptom, evidence: Evidence) -> bool:
    """It runs out of memory, or of time in a run that may be long, or meets a limit that its operator's entry has."""
    if symptom.rests_on != Witness.WITHOUT_STEPS or stretching.STEP not in evidence.case.settings.steps:
        return False
    limits = stretching.limits_when_stretched(evidence.case) if symptom.kind in REFUSALS else ()
    beyond = any(each.holds(symptom.target.provider, evidence.version) for each in limits)
    outcome = evidence.outcomes[symptom.target]
    out_of_time = symptom.kind is Kind.HANG and not outcome.in_brief_run
    return beyond or out_of_time or outcome.over_memory or bool(_NO_ROOM.search(symptom.message))


def _declines_a_step(symptom: Symptom, evidence: Evidence) -> bool:
    declined = declines(symptom.message) or _EXTERNAL_SHAPE in symptom.message
    return symptom.rests_on == Witness.WITHOUT_STEPS and symptom.kind in REFUSALS and declined


def _dies_on_invalid_feeds(symptom: Symptom, evidence: Evidence) -> bool:
    return symptom.kind is Kind.CRASH and any(isinstance(e.reason, InvalidGraph) for e in _doubts(symptom, evidence))


_STEP_LIMIT = Excuse("a step is declined", "ORT's message, which calls it unsupported", _declines_a_step)
_STRETCHED = Excuse(
    "a stretched case is too large", "--timeout, --memory, or the operator's entry", _outgrows_when_stretched
)
_INPUTS = Excuse("the inputs may be invalid", "ONNX's spec leaves a run on invalid inputs undefined", _feeds_in_doubt)
_ANYWAY = Excuse(
    "it fails unoptimized too", "folding runs kernels at load, and fusing renames them", _would_fail_anyway
)
_TOO_LARGE = Excuse("a large model ran out of time or memory", "--timeout and --memory", _outgrows_its_limits)
NO_KERNEL = Excuse("a kernel is absent", "ORT's message", _says(declarations.NO_KERNEL))
KNOWN_LIMIT = Excuse("a known limit", "a row in the entry of the operator that failed", _meets_a_known_limit)
# ORT declares these limits, which makes a valid case unsupported.
LIMITS = (
    Excuse("an opset or operator is absent", "ORT's message", _says(declarations.NO_OPERATOR)),
    NO_KERNEL,
    Excuse(
        "Python cannot feed the map", "ORT's message: its Python interface makes only maps of floats", _says(_OTHER_MAP)
    ),
    Excuse("this machine lacks a locale", "ORT's message", _says(re.compile("install necessary language-pack"))),
    Excuse("a declared limit", "ORT's message, which calls the form unsupported", _declares_a_limit),
    _STEP_LIMIT,
    _STRETCHED,
    KNOWN_LIMIT,
)


def _met(symptom: Symptom, whole: Evidence) -> Iterator[Array]:
    """The inputs and weights behind a wrong output, and each value that the reference made of them, in their types."""
    evidence = whole.behind(symptom.output)
    yield from tensors_of(evidence.case.feeds).values()
    yield from map(numpy_helper.to_array, () if evidence.case.path else evidence.case.model.graph.initializer)
    for tensor in evidence.arbiter.evaluation.trace if evidence.arbiter else ():
        with np.errstate(over="ignore", invalid="ignore"):
            yield tensor.values.astype(tensor.dtype)


def _left_open_by_wgsl(symptom: Symptom, evidence: Evidence) -> bool:
    wrong = evidence.judgements.get(symptom.target, {}).get(symptom.output)
    return wgsl.is_indeterminate(symptom, _met(symptom, evidence), overflowed=bool(wrong and wrong.non_finite))


def _spread_by_a_transform(symptom: Symptom, evidence: Evidence) -> bool:
    by_a_device = symptom.target.provider != HOST and not evidence.outcomes[symptom.target].evaluated_by
    if symptom.effect is not Effect.WRONG_VALUE or not by_a_device:
        return False
    convolves = any("Conv" in node.op_type for node in ancestors(evidence.case.model, symptom.output))
    return convolves and not all(np.isfinite(each).all() for each in _met(symptom, evidence) if is_float(each.dtype))


def _reorders_a_division_by_zero(symptom: Symptom, evidence: Evidence) -> bool:
    """Whether an optimizer only turns the NaN of such a division into an infinity, or the other way round."""
    if not (
        symptom.effect is Effect.WRONG_VALUE and symptom.optimized and _divides_by_zero(evidence.behind(symptom.output))
    ):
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
EXCUSES = (
    OPTIONS,
    *LIMITS,
    Excuse("the model may be invalid", "ONNX's spec: it breaks a rule, or nothing shows it valid", _may_be_invalid),
    _INPUTS,
    _ANYWAY,
    _TOO_LARGE,
    Excuse(wgsl.INDETERMINATE, wgsl.SOURCE, _left_open_by_wgsl),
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
)
# A case that runs without its steps is valid enough to run with them, so few rows apply.
_WITH_STEPS = (_STEP_LIMIT, _STRETCHED, replace(_INPUTS, applies=_dies_on_invalid_feeds), _ANYWAY, _TOO_LARGE)


def excuse_for(symptom: Symptom, evidence: Evidence) -> Excuse | None:
    rows = _WITH_STEPS if symptom.rests_on == Witness.WITHOUT_STEPS else EXCUSES
    return next((row for row in rows if row.applies(symptom, evidence)), None)
