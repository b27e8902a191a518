"""Do dry CUDA and a real GPU agree on each load's verdict, placement and the optimizers that fired? Needs a GPU."""

import argparse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from common import drawn, runtime

from ortfuzz.fuzz.harness.harness import VERBOSE
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.signatures import signature


def loads(build, cases):
    with build.harness() as harness:
        outcomes = (
            [harness.session(case, Target("cuda", level), run=False, severity=VERBOSE) for level in ("disable", "all")]
            for _, case in cases
        )
        return [
            [(each.status.value, signature(each.message), each.placement, each.fired) for each in pair]
            for pair in outcomes
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu")
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=8)
    args = parser.parse_args()
    dry, gpu = runtime(args.ort, "dry"), runtime(args.ort, "gpu")
    cases = drawn(dry, args.cases, generators=["patterns"])
    shares = [cases[job :: args.jobs] for job in range(args.jobs)]
    with ThreadPoolExecutor(args.jobs) as pool:
        on_dry, on_gpu = (
            [row for rows in pool.map(loads, [build] * args.jobs, shares) for row in rows] for build in (dry, gpu)
        )
    recipes = [recipe for share in shares for recipe, _ in share]
    differences = [(recipe, a, b) for recipe, a, b in zip(recipes, on_dry, on_gpu, strict=True) if a != b]
    for recipe, a, b in differences[:10]:
        print(f"{recipe}\n  dry: {a}\n  gpu: {b}")
    print(f"{gpu.name} on {gpu.device}: {len(cases) - len(differences)} of {len(cases)} cases agree")
    print("optimized loads on the GPU:", dict(Counter(row[1][0] for row in on_gpu)))


if __name__ == "__main__":
    main()
