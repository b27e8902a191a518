"""For a wrong result: do the blocks that only the failing case reaches name its file, or tell causes apart?

The neighbour is the simpler case of its source that passes and leaves the fewest such blocks.
"""

import argparse
import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
from common import runtime
from fix_releases import LATER, causes_by_fix, score, verdicts

from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.sources import source_for
from ortfuzz.fuzz.campaign.tracing import Sought, Tracer
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.store.coverage import packed
from ortfuzz.fuzz.store.grouping import grouped
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.recipe import Recipe
from ortfuzz.oracles.finding import Kind
from ortfuzz.oracles.outcome import Verdict

NEIGHBOURS = 12


def differences(crashers):
    """By id, for those that have a passing neighbour: the blocks, and the file that has most of them."""
    with Examiner(runtime(crashers[0].record.build, "off")) as examiner:
        source, tracer = source_for(Plan(examiner.runtime, 0), [examiner]), Tracer([examiner])
        code = examiner.runtime.code_map()
        every = Sought(code.digest, packed(~code.hashing))
        files = np.repeat(np.array([file for file, _ in code.spans], object), [count for _, count in code.spans])

        def blocks(case, target):
            with tracer.seeking(every):
                return examiner.harness.session(case, target).blocks

        for crasher in crashers:
            recipe, symptom = Recipe.from_json(crasher.record.recipe), crasher.finding.symptom
            simpler = filter(None, map(source.case, itertools.islice(source.simpler(recipe), NEIGHBOURS)))
            if passing := [each for each in simpler if examiner.ask(each, symptom).verdict is Verdict.CLEAN]:
                failing = blocks(source.case(recipe), symptom.target)
                own = min((failing - blocks(each, symptom.target) for each in passing), key=len)
                named = Counter(files[block] for block in own if code.specific[block]).most_common(1)
                yield crasher.id, (own, named[0][0] if named else None)


def joined(groups, blocks, share):
    """The groups, with those joined that have two repros with this share of their blocks in common."""
    group_of = {each.id: group for group in map(list, groups) for each in group}
    for first, second in itertools.combinations(blocks, 2):
        ours, theirs = group_of[first], group_of[second]
        if ours is not theirs and len(blocks[first] & blocks[second]) >= share * len(blocks[first] | blocks[second]):
            ours += theirs
            group_of.update({each.id: ours for each in theirs})
    return list({id(group): group for group in group_of.values()}.values())


def split(groups, blocks):
    """The groups, without the repros that have no block in common with their group's first."""
    for group in groups:
        first = next((blocks[each.id] for each in group if each.id in blocks), set())
        others = [each for each in group if each.id in blocks and first.isdisjoint(blocks[each.id])]
        yield from ([each for each in group if each not in others], *([each] for each in others))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--labels", type=Path, help="As for fix_releases.py.")
    args = parser.parse_args()
    crashers, table = Store(args.store).read().all, verdicts(args.store, LATER)
    wrong = [each for each in crashers if each.finding.symptom.kind is Kind.MISMATCH and each.record.recipe]
    found = dict(differences(wrong))
    named = [(each.finding.code, found[each.id][1]) for each in wrong if found.get(each.id, (0, 0))[1]]
    for (culprit, file), count in sorted(Counter(named).items()):
        print(count, culprit, file, sep="\t")
    blocks = {name: own for name, (own, _) in found.items() if own}
    print(f"of {len(wrong)} wrong results, {len(blocks)} reach a block of their own, and {len(named)} get a file")
    causes = json.loads(args.labels.read_text()) if args.labels else causes_by_fix(crashers, table)
    groups = grouped(crashers, {})
    trials = {f"joined at {share}": joined(groups, blocks, share) for share in (0.5, 0.9)}
    for name, each in {"as they are": groups, **trials, "split": list(split(groups, blocks))}.items():
        print(name, end=": ")
        score(each, table, causes)


if __name__ == "__main__":
    main()
