"""How much a case really tested."""

from enum import StrEnum

from ortfuzz.oracles.arbiter import Ruling
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.mismatch import judged
from ortfuzz.oracles.outcome import Status
from ortfuzz.oracles.signatures import is_unsupported
from ortfuzz.oracles.workspace import rulings


class Standing(StrEnum):
    JUDGED = "judged"
    # It ran, but some result was unstable or had nothing to be compared with.
    UNJUDGED = "unjudged"
    # Under dry CUDA, a case that only CUDA can run, and that no optimizer changed.
    LOADED = "loaded only"
    UNSUPPORTED = "unsupported"
    INVALID = "invalid"

    @property
    def valid(self) -> bool:
        return self not in (Standing.UNSUPPORTED, Standing.INVALID)


def standing(evidence: Evidence) -> Standing:
    baselines = evidence.baselines
    errors = [outcome.message for outcome in baselines.values() if outcome.status is Status.ERROR]
    ran = any(outcome.outputs is not None for outcome in baselines.values())
    cuda = baselines.get("cuda")
    on_cuda_alone = cuda is not None and cuda.status is Status.OK and "cuda" in cuda.placement
    if not ran and rulings(evidence).get("an illegal bound is accepted") == "":
        return Standing.JUDGED
    if not ran and not (on_cuda_alone and all(map(is_unsupported, errors))):
        return Standing.UNSUPPORTED if errors and all(map(is_unsupported, errors)) else Standing.INVALID
    results = [outcome for outcome in evidence.outcomes.values() if outcome.outputs is not None]
    if not results:
        return Standing.LOADED
    # Without a reference, an unoptimized run is the yardstick and is not itself judged.
    judgements = [judged(evidence, each) for each in results if evidence.arbiter or each.target.level != "disable"]
    unevaluated = any(
        outcome.evaluated_by and outcome.status is Status.OK and outcome.outputs is None
        for outcome in evidence.outcomes.values()
    )
    sound = not unevaluated and all(each and each.ruling is not Ruling.UNSTABLE for each in judgements)
    return Standing.JUDGED if sound else Standing.UNJUDGED


def reached_cuda(evidence: Evidence) -> bool:
    """Whether some node was placed on CUDA. A session that fell back to the CPU is no CUDA test."""
    cuda = evidence.baselines.get("cuda")
    return cuda is not None and "cuda" in cuda.placement
