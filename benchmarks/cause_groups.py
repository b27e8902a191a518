"""Scores how repros are grouped by cause, against labels.

python benchmarks/cause_groups.py [--orders N]   the labelled cases, each through `ortfuzz reduce` into one store
python benchmarks/cause_groups.py --folds STORE  each pair that a store's `--same-as` marks join, likewise
"""

import argparse
import json
import random
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from common import KNOWN_BUGS, runtime

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.fuzz.triage.triage import Triage

CAUSES = KNOWN_BUGS.with_name("causes")


def groups_of(examiner, requests):
    """The id and title of the group that each ends in. One that does not fail here is left out."""
    with tempfile.TemporaryDirectory(prefix="ortfuzz-") as folder:
        store, saved = Store(Path(folder)), {}
        for name, request in requests.items():
            with open_subject(request) as subject:
                triage = Triage(subject, [examiner], store, lambda: False, limit=1)
                triage.run()
            saved.update((name, each.crasher.id) for each in triage.bugs if each.crasher)
        leaders = {each.id: leader for leader in store.read().crashers for each in (leader, *leader.variants)}
    return {name: (leaders[each].id, leaders[each].finding.title) for name, each in saved.items()}


def request_for(name):
    inputs = CAUSES / f"{name}.npz"
    return Request(CAUSES / f"{name}.onnx", inputs if inputs.exists() else None)


def labelled(examiner, orders):
    if not CAUSES.is_dir():
        sys.exit(f"{CAUSES} is absent")
    labels = {name: each["cause"] for name, each in json.loads((CAUSES / "index.json").read_text()).items()}
    for order in range(orders):
        names = random.Random(order).sample(sorted(labels), len(labels))
        found = groups_of(examiner, {name: request_for(name) for name in names})
        causes, groups = defaultdict(set), defaultdict(set)
        for name, group in found.items():
            causes[group].add(labels[name])
            groups[labels[name]].add(group)
        mixed = {group: own for group, own in causes.items() if len(own) > 1}
        print(
            f"order {order}: {len(found)} of {len(labels)} cases, {len(causes)} groups for {len(groups)} causes: "
            f"{len(causes) / len(groups):.2f} each, and {len(mixed)} with two causes"
        )
        for (_, title), own in mixed.items():
            print(f"  mixed: {sorted(own)} in {title}")
        for cause, own in groups.items():
            print(*(f"  split: {cause}: {title}\n" for _, title in sorted(own) if len(own) > 1), sep="", end="")


def folds(examiner, folder):
    crashers = {each.id: each for each in read_folder(folder).all}
    pairs = [(crashers[each.record.same_as], each) for each in crashers.values() if each.record.same_as in crashers]
    tried = joined = 0
    for pair in (pair for pair in pairs if all(each.record.found_with != "gpu" for each in pair)):
        found = groups_of(examiner, {each.id: Request(each.path) for each in pair})
        tried += len(found) == 2
        joined += len(found) == 2 and len({*found.values()}) == 1
        if len({*found.values()}) == 2:
            print(" | ".join(title for _, title in found.values()), flush=True)
    print(f"{joined} of the {tried} pairs that show here are joined, of {len(pairs)} marks")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=3)
    parser.add_argument("--folds", type=Path)
    options = parser.parse_args()
    with Examiner(runtime("gpu@1.32.0", "dry") if options.folds else runtime("cpu@1.32.0")) as examiner:
        folds(examiner, options.folds) if options.folds else labelled(examiner, options.orders)


if __name__ == "__main__":
    main()
