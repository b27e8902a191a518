"""Screened and batched GPU sessions against one session per graph, on the same cases and workers. Needs a GPU."""

import argparse
import itertools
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

    def timed(work, batches):
        barrier.wait()
        start = time.perf_counter()
        for batch in batches:
            work(batch)
        barrier.wait()
        return time.perf_counter() - start

    size, target = gpu_batch.BATCH_CASES, Target("cuda", "all")
    all_cases = [case for _, case in drawn(gpu, args.batches * size, seed, args.generator)]
    with Examiner(gpu) as examiner, Examiner(dry) as screen:
        harness = examiner.harness

        def passing(cases):
            # A case that fails costs the naive loop up to a new CUDA context. Leaving those out is the harder test.
            cases = [
                each for each in cases if not symptoms(screen.examine(each)) and gpu_batch.can_share_a_session(each)
            ]
            # This also loads each kernel's code, which would otherwise count against whichever loop came first.
            return list(itertools.compress(cases, gpu_batch.run_together(harness, cases, target)))

        batches = [passing(all_cases[at : at + size]) for at in range(0, len(all_cases), size)]
        loops = [
            lambda cases: [harness.session(case, target, severity=ERRORS) for case in cases],
            lambda cases: gpu_batch.run_together(harness, cases, target),
            lambda cases: examine_all(examiner, None, list(map(examiner.evidence, cases))),
            lambda cases: examine_all(examiner, screen, list(map(examiner.evidence, cases))),
        ]
        results.put((sum(map(len, batches)), [timed(loop, batches) for loop in loops[: 4 if args.matrix else 2]]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu")
    parser.add_argument("--batches", type=int, default=4, help="for each worker; four cover the attention backends")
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
