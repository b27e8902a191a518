"""Screened and batched GPU sessions against one session per graph, on the same cases in one process. Needs a GPU."""

import argparse
import time

from common import drawn, runtime

from ortfuzz.fuzz.campaign import gpu_batch
from ortfuzz.fuzz.campaign.screening import examine_all
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.oracles.outcome import Status, Target
from ortfuzz.oracles.registry import symptoms


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu")
    parser.add_argument("--cases", type=int, default=800)
    parser.add_argument("--generator", action="append", default=[])
    args = parser.parse_args()
    dry, gpu = runtime(args.ort, "dry"), runtime(args.ort, "gpu")
    cases = [case for _, case in drawn(dry, args.cases, generators=args.generator)]
    target = Target("cuda", "all")
    with Examiner(gpu) as examiner, Examiner(dry) as screen:
        harness = examiner.harness
        # A case that fails costs the naive loop up to a new CUDA context. Leaving those out is the harder test.
        cases = [case for case in cases if not symptoms(screen.examine(case)) and gpu_batch.can_share_a_session(case)]
        # This pass also loads each kernel's code, which would otherwise count against whichever loop came first.
        cases = [case for case in cases if harness.session(case, target, severity=ERRORS).status is Status.OK]
        print(f"{gpu.name} on {gpu.device}, {len(cases)} cases", flush=True)

        def report(name, naive, batched):
            slow, fast = timed(naive), timed(batched)
            print(
                f"{name}: naive {len(cases) / slow:.0f}/s, batched {len(cases) / fast:.0f}/s, ratio {slow / fast:.1f}",
                flush=True,
            )

        report(
            "one optimized GPU run of each graph",
            lambda: [harness.session(case, target, severity=ERRORS) for case in cases],
            lambda: gpu_batch.run_together(harness, cases, target),
        )
        report(
            "the whole matrix, with the screen and the judging",
            lambda: examine_all(examiner, None, list(map(examiner.evidence, cases))),
            lambda: examine_all(examiner, screen, list(map(examiner.evidence, cases))),
        )


if __name__ == "__main__":
    main()
