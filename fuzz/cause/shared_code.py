"""Measures whether the kernels of two operators run the same code of ORT's."""

from contextlib import closing
from dataclasses import replace

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.fuzz.harness.breakpoints import Breakpoints
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.oracles.outcome import HOST

# Unrelated kernels share none, or a few of a helper's. Einsum shares 23 with the ReduceSum that it calls.
_LEAST_BLOCKS = 10


def _shared_blocks(runtime: Runtime, first: Bug, second: Bug) -> int:
    """Those in kernels' own files that both repros meet as they run, and that neither loading nor any model does."""
    runtime = replace(runtime, loaded=tuple(each for each in runtime.loaded if each.name == HOST))
    code, target = runtime.code_map(), first.finding.symptom.target
    with closing(Breakpoints(code)) as breakpoints, closing(runtime.harness()) as harness:
        breakpoints.seek(code.specific)
        with harness.tracing(breakpoints, []):
            harness.session(canary(), target)
            harness.session(first.case, target, run=False)
            harness.session(second.case, target, run=False)
            ours = harness.session(first.case, target).blocks
            breakpoints.arm(ours)
            return len(ours & harness.session(second.case, target).blocks)


def share_code(runtime: Runtime, first: Bug, second: Bug) -> bool:
    """Where blocks cannot be measured, two operators stay two places."""
    try:
        return _shared_blocks(runtime, first, second) >= _LEAST_BLOCKS
    except Unavailable:
        return False
