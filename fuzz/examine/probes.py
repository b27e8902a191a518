"""Asks builds which kernels they have."""

from collections.abc import Sequence

import onnx

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.generators.case import Case
from ortfuzz.generators.drafting.kernels import Kernels, Support
from ortfuzz.oracles.declarations import is_absent
from ortfuzz.oracles.outcome import Target


def kernels_of(examiners: Sequence[Examiner]) -> Kernels:
    """Those of the first build. A kernel that only another has is tried too: losing it is a regression."""

    def probe(model: onnx.ModelProto) -> Support:
        case = Case(model)
        for each in examiners:
            for provider in each.runtime.loaded:
                if not is_absent(each.harness.session(case, Target(provider.name, "disable"), severity=ERRORS).message):
                    return Support.RUNS if provider.runs_kernels else Support.LOADS
        return Support.NONE

    return Kernels(examiners[0].runtime.capabilities, probe)
