"""What coverage costs once it is warm: the same batches with and without it, on one core, in turn.

It starts from a store's coverage. Looking into failures takes as long either way, and is left out, so a whole
campaign loses less than this.
"""

import argparse
import math
import os
import time
from dataclasses import replace
from pathlib import Path

from common import runtime

from ortfuzz.fuzz.campaign.batch import Batch
from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.guide import Guide, with_coverage
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.store.coverage import load_coverage
from ortfuzz.fuzz.store.store import Store

WARMING = 20
# Past the opening, in which patterns have nearly every turn.
FIRST = 1000


class Exploring(Driver):
    def _follow_up(self, *_):
        pass


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store", type=Path)
parser.add_argument("--ort", default="cpu@1.32.0")
parser.add_argument("--batches", type=int, default=300)
parser.add_argument("--core", type=int, default=0)
args = parser.parse_args()

os.sched_setaffinity(0, [args.core])
plan = with_coverage(Plan(runtime(args.ort), 99))
traced, plain = Exploring(plan), Exploring(plan)
guide = Guide(plan, load_coverage(Store(args.store)), traced.menus())
seconds, kept = {True: 0.0, False: 0.0}, len(guide.coverage.cases)
for number in range(FIRST, FIRST + WARMING + args.batches):
    start, indices = time.perf_counter(), range(16 * number, 16 * number + 16)
    batch = Batch(indices, hand=guide.hand(number, indices, str(number)))
    spent = {True: time.perf_counter() - start, False: 0.0}
    # The second try of a batch finds its drafts in this process's caches, so the two take turns at going first.
    for on in (True, False) if number % 2 else (False, True):
        start = time.perf_counter()
        if on:
            result = traced.explore(replace(batch, sought=guide.sought()), math.inf)
            guide.meet(result.blocks)
            for reached in result.reached:
                guide.learn(reached, mutating=result.mutating)
        else:
            plain.explore(batch, math.inf)
        seconds[on] += (spent[on] + time.perf_counter() - start) * (number >= FIRST + WARMING)
traced.close()
plain.close()
cases, new = 16 * args.batches, (len(guide.coverage.cases) - kept) / (16 * (args.batches + WARMING))
print(f"{cases / seconds[True]:.1f} cases/s with coverage, {cases / seconds[False]:.1f} without: it costs ", end="")
print(f"{1 - seconds[False] / seconds[True]:.1%}. {new:.1%} of the cases still met a new block")
