"""Coverage on against off, in equal time: blocks reached and distinct bugs. The plot takes matplotlib.

The two campaigns of a seed run side by side, each on one core and from an empty store. Afterwards every case that
each one tried is run on plain ORT, so that both are measured alike.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import plain_reach, runtime

from ortfuzz.fuzz.campaign import sources
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.guide import with_coverage
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import LocalPool, closing
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.store.store import Store

POINTS = 60


class Watched(Campaign):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tried, self.causes = [], []

    def _learn(self, result):
        super()._learn(result)
        self.tried += [(self.seconds, each.recipe) for each in result.reached]
        self.causes.append((self.seconds, len(self.entries)))


def thinned(points):
    return [*points[:: max(len(points) // POINTS, 1)], points[-1]]


def rebuilt(source, recipe):
    if not (case := source.case(recipe)):
        print(f"gives no case again, and is not counted: {json.dumps(recipe.to_json())}", flush=True)
    return case or canary()


def measured(args, seed, coverage):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[(seed + coverage) % 2]])
    build = runtime(args.ort, "off")
    plan = Plan(build, seed, catalogue=False)
    plan = with_coverage(plan) if coverage else plan
    sources.prepare(plan)
    with tempfile.TemporaryDirectory() as folder, closing(LocalPool(plan, 1)) as pool:
        campaign = Watched(plan, Store(Path(folder)), pool, Budget(args.time))
        campaign.run()
        bugs = [*campaign.causes, (campaign.seconds, len(campaign.store.read().crashers))]
    with Examiner(build) as examiner:
        source = sources.source_for(plan, [examiner])
        counts = plain_reach(build, (rebuilt(source, recipe) for _, recipe in campaign.tried))
        blocks = [(seconds, count) for (seconds, _), count in zip(campaign.tried, counts, strict=True)]
    return {"seed": seed, "coverage": coverage, "cases": len(blocks), "blocks": thinned(blocks), "bugs": thinned(bugs)}


def plot(runs, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (key, title) in zip(
        figure.subplots(1, 2), [("blocks", "Blocks reached"), ("bugs", "Causes")], strict=True
    ):
        for at, run in enumerate(runs):
            label, colour, style = (
                ("coverage", "#1a7f37", "-") if run["coverage"] else ("--no-coverage", "#59636e", "--")
            )
            axes.plot(*zip(*run[key], strict=True), style, color=colour, linewidth=1, label=label if at < 2 else None)
        axes.set(title=title, xlabel="seconds on one core")
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="cpu@1.32.0")
    parser.add_argument("--time", type=int, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--json", type=Path, help="Where to keep the curves.")
    parser.add_argument("--plot", type=Path)
    args, runs = parser.parse_args(), []
    for seed in args.seeds:
        with ProcessPoolExecutor(2) as executor:
            pair = [executor.submit(measured, args, seed, coverage) for coverage in (True, False)]
        for run in (each.result() for each in pair):
            runs.append(run)
            print(f"seed {seed}, coverage {'on' if run['coverage'] else 'off'}: {run['cases']:,} cases, ", end="")
            print(f"{run['blocks'][-1][1]:,} blocks, {run['bugs'][-1][1]} causes", flush=True)
        if args.json:
            args.json.write_text(json.dumps(runs))
    if args.plot:
        plot(runs, args.plot)


if __name__ == "__main__":
    main()
