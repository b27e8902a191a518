"""Screened and batched GPU sessions against one session per graph, on the same cases and workers. Needs a GPU."""

import argparse
import multiprocessing
import time

from common import drawn, runtime

from ortfuzz.fuzz.campaign import gpu_batch
from ortfuzz.fuzz.campaign.screening import examine_all
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.registry import symptoms

COMPARISONS = ("one optimized GPU run of each graph", "the whole matrix, with the screen and the judging")


def worker(args, dry, gpu, seed, barrier, results):
    """Reports its number of cases, and the seconds that each loop took all the workers."""

    def timed(work):
        barrier.wait()
        start = time.perf_counter()
        work()
        barrier.wait()
        return time.perf_counter() - start

    cases = [case for _, case in drawn(dry, args.cases, seed, args.generator)]
    target = Target("cuda", "all")
    with Examiner(gpu) as examiner, Examiner(dry) as screen:
        harness = examiner.harness
        # A case that fails costs the naive loop up to a new CUDA context. Leaving those out is the harder test.
        cases = [case for case in cases if not symptoms(screen.examine(case)) and gpu_batch.can_share_a_session(case)]
        # This pass also loads each kernel's code, which would otherwise count against whichever loop came first.
        cases = [case for case, ran in zip(cases, gpu_batch.run_together(harness, cases, target), strict=True) if ran]
        loops = [
            lambda: [harness.session(case, target, severity=ERRORS) for case in cases],
            lambda: gpu_batch.run_together(harness, cases, target),
            lambda: examine_all(examiner, None, list(map(examiner.evidence, cases))),
            lambda: examine_all(examiner, screen, list(map(examiner.evidence, cases))),
        ]
        results.put((len(cases), [timed(loop) for loop in loops[: 4 if args.matrix else 2]]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu")
    parser.add_argument("--cases", type=int, default=gpu_batch.BATCH_CASES, help="for each worker")
    parser.add_argument("--jobs", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--generator", action="append", default=[])
    parser.add_argument("--matrix", action="store_true", help="also time the whole matrix")
    args = parser.parse_args()
    dry, gpu = runtime(args.ort, "dry"), runtime(args.ort, "gpu")
    context = multiprocessing.get_context("fork")
    for jobs in args.jobs:
        barrier, results = context.Barrier(jobs, timeout=300), context.Queue()
        for seed in range(jobs):
            context.Process(target=worker, args=(args, dry, gpu, seed, barrier, results)).start()
        counts, times = zip(*(results.get(timeout=600) for _ in range(jobs)), strict=True)
        print(f"{gpu.name} on {gpu.device}, {jobs} workers, {sum(counts)} cases", flush=True)
        for name, slow, fast in zip(COMPARISONS, times[0][::2], times[0][1::2], strict=False):
            rates = f"naive {sum(counts) / slow:.0f}/s, batched {sum(counts) / fast:.0f}/s"
            print(f"  {name}: {rates}, ratio {slow / fast:.1f}", flush=True)


if __name__ == "__main__":
    main()
