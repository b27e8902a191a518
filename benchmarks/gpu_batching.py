"""Screened and batched GPU sessions against one session per graph, on the same cases in one process. Needs a GPU."""

import argparse
import time

from common import drawn, runtime

from ortfuzz.fuzz.campaign import gpu_batch
from ortfuzz.fuzz.campaign.screening import examine_all
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.oracles.outcome import Status, Target


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu")
    parser.add_argument("--cases", type=int, default=256)
    parser.add_argument("--generator", action="append", default=[])
    args = parser.parse_args()
    dry, gpu = runtime(args.ort, "dry"), runtime(args.ort, "gpu")
    cases = [case for _, case in drawn(dry, args.cases, generators=args.generator)]
    target = Target("cuda", "all")
    with Examiner(gpu) as examiner, Examiner(dry) as screen:
        harness = examiner.harness
        # A crash costs the naive loop a new CUDA context, about a second. Leaving those out is the harder test.
        cases = [case for case in cases if screen.harness.session(case, target, run=False).status is not Status.CRASH]

        def graphs_one_by_one():
            return [harness.session(case, target, severity=ERRORS) for case in cases]

        def graphs_batched():
            loads = [screen.harness.session(case, target, run=False, severity=ERRORS).loaded for case in cases]
            survivors = [case for case, loaded in zip(cases, loads, strict=True) if loaded]
            shared = [case for case in survivors if gpu_batch.can_share_a_session(case)]
            outcomes = gpu_batch.run_together(harness, shared, target)
            together = {id(case) for case, outcome in zip(shared, outcomes, strict=True) if outcome}
            return [harness.session(case, target, severity=ERRORS) for case in survivors if id(case) not in together]

        def examined(with_screen):
            size = gpu_batch.BATCH_CASES
            for start in range(0, len(cases), size):
                examine_all(examiner, with_screen, [examiner.evidence(case) for case in cases[start : start + size]])

        # The first use of each kernel loads its code, which would count against whichever loop came first.
        graphs_one_by_one()
        for name, naive, batched in (
            ("GPU sessions alone", graphs_one_by_one, graphs_batched),
            ("the whole matrix, judged", lambda: examined(None), lambda: examined(screen)),
        ):
            slow, fast = timed(naive), timed(batched)
            print(
                f"{gpu.name} on {gpu.device}, {name}: naive {len(cases) / slow:.0f}/s, batched {len(cases) / fast:.0f}/s, ratio {slow / fast:.1f}"
            )


if __name__ == "__main__":
    main()
