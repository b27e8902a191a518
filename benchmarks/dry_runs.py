"""Do dry runs fail where a GPU does, and nowhere else? Each single-node case runs unoptimized in both. Needs a GPU."""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from common import runtime

from ortfuzz.fuzz.campaign import sources
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.examine.dry_runs import A_LIMIT
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.oracles.outcome import Status, Target

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--ort", default="gpu@1.32.0")
parser.add_argument("--cases", type=int, default=2000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=8)
options = parser.parse_args()
TARGET = Target("cuda", "disable")


def compared(job):
    rows = []
    with Examiner(plan.runtime) as gpu, Examiner(dry_runtime) as dry:
        source = sources.source_for(plan, [dry])
        for index in range(job, options.cases, options.jobs):
            recipe = source.draw(options.seed, index)
            if (case := source.case(recipe)) is None:
                continue
            ours, real = (each.observe(each.evidence(case), TARGET) for each in (dry, gpu))
            ends = (each.status.name if each.loaded or each.status is Status.OK else "NO LOAD" for each in (ours, real))
            if ours.dry_run == A_LIMIT:
                ends = (Status.ERROR.name, list(ends)[1])
            rows.append((*ends, recipe.pattern, ours.dry_run, (ours.message or real.message)[-160:]))
    return rows


plan, dry_runtime = Plan(runtime(options.ort, "gpu"), options.seed, ("operators",)), runtime(options.ort, "dry")
sources.prepare(plan)
with ProcessPoolExecutor(options.jobs) as pool:
    results = [row for rows in pool.map(compared, range(options.jobs)) for row in rows]
for row in sorted({row[:4]: row for row in results if row[0] != row[1]}.values()):
    print(*row, sep=" | ")
for (ours, real), count in Counter(row[:2] for row in results).most_common():
    print(f"dry {ours}, GPU {real}: {count}")
