"""A model that loads unoptimized, or on the CPU, and fails to load otherwise."""

from collections.abc import Iterator

from ortfuzz.generators import workspace_keys
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Kind, Symptom
from ortfuzz.oracles.outcome import Outcome, Status
from ortfuzz.oracles.signatures import is_unsupported, signature, similar


def _refused(outcome: Outcome) -> bool:
    return outcome.status is Status.ERROR and not outcome.loaded


def _fails_alike(first: Outcome, second: Outcome) -> bool:
    return first.status is Status.ERROR and similar(signature(first.message), signature(second.message))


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
        # Constant folding runs kernels at load time, and so meets early what would fail in any run.
        anyway = any(_fails_alike(baseline, outcome) for baseline in evidence.baselines.values() if baseline.loaded)
        if _refused(outcome) and not anyway:
            yield Symptom(Kind.LOAD_FAILURE, outcome.target, outcome.message, at_load=True)
