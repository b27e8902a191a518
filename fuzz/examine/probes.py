"""Asks builds which kernels they have."""

from collections.abc import Sequence

import onnx

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.generators.case import Case
from ortfuzz.generators.drafting.kernels import Kernels
from ortfuzz.oracles.declarations import is_absent
from ortfuzz.oracles.outcome import Target


def kernels_of(examiners: Sequence[Examiner]) -> Kernels:
    """Those of the first build. A kernel that only another has is tried too: losing it is a regression."""

    def probe(model: onnx.ModelProto) -> bool:
        targets = ((each, Target(each.runtime.providers[-1], "disable")) for each in examiners)
        outcomes = (each.harness.session(Case(model), target, severity=ERRORS) for each, target in targets)
        return any(not is_absent(outcome.message) for outcome in outcomes)

    return Kernels(examiners[0].runtime.capabilities, probe)
