"""A model that loads unoptimized, or on the CPU, and fails to load otherwise."""

from collections.abc import Iterator

from ortfuzz.generators import workspace_keys
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Kind, Symptom
from ortfuzz.oracles.outcome import Outcome, Status
from ortfuzz.oracles.signatures import is_shape_conflict, is_unsupported, signature, similar


def _refused(outcome: Outcome) -> bool:
    return outcome.status is Status.ERROR and not outcome.loaded


def _fails_alike(first: Outcome, second: Outcome) -> bool:
    return similar(signature(first.message), signature(second.message))


def _would_fail_anyway(evidence: Evidence, optimized: Outcome) -> bool:
    """Folding constants runs kernels and reveals shapes at load time, and so meets early what fails in any run."""
    failed = [each for each in evidence.baselines.values() if each.loaded and each.status is Status.ERROR]
    never_runs = all(each.outputs is None for each in evidence.baselines.values())
    misfit = never_runs and is_shape_conflict(optimized.message)
    return any(_fails_alike(each, optimized) or (misfit and not is_unsupported(each.message)) for each in failed)


def load_failures(evidence: Evidence) -> Iterator[Symptom]:
    settings = evidence.case.settings
    # A provider option or a workspace option can be refused by CUDA alone, and rightly.
    configured = settings.cuda_options or {workspace_keys.BOUND, workspace_keys.STRICT} & settings.config.keys()
    cuda = evidence.baselines.get("cuda")
    if cuda and _refused(cuda) and not (configured or is_unsupported(cuda.message)) and evidence.runs_elsewhere("cuda"):
        yield Symptom(Kind.LOAD_FAILURE, cuda.target, cuda.message, at_load=True)
    for provider, before in evidence.previous.items():
        now = evidence.baselines[provider]
        if _refused(now) and before.status is Status.OK and not configured:
            yield Symptom(Kind.LOAD_FAILURE, now.target, now.message, at_load=True)
    for outcome, _ in evidence.optimized():
        if _refused(outcome) and not _would_fail_anyway(evidence, outcome):
            yield Symptom(Kind.LOAD_FAILURE, outcome.target, outcome.message, at_load=True)
