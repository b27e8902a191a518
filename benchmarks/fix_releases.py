"""Holds the groups of a store from an old release against the releases that fix their repros.

Two repros have different causes if some later release has one and not the other. Among the fixed ones, a cause is a
culprit with a fix release, unless --labels, a JSON file, gives a cause for each id.
"""

import argparse
import itertools
import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from common import runtime

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.store.grouping import grouped
from ortfuzz.fuzz.store.store import Store

LATER = "1.24.1 1.24.4 1.25.1 1.26.0 1.27.0 1.28.0 1.29.0 1.30.0 1.31.1 1.32.0".split()


def verdicts_on(store, release):
    with Examiner(runtime(f"cpu@{release}", "off")) as examiner, examiner.impatient():
        crashers = Store(store).read().all
        return {each.id: recheck(examiner, replace(each, variants=[])).verdict.value for each in crashers}


def verdicts(store, releases):
    """By release and id. They take minutes, so they are kept beside the store's state."""
    path = store / ".state" / "fix-releases.json"
    if not path.exists():
        with ProcessPoolExecutor(2) as executor:
            found = executor.map(partial(verdicts_on, store), releases)
            path.write_text(json.dumps(dict(zip(releases, found, strict=True))))
    return json.loads(path.read_text())


def causes_by_fix(crashers, table):
    fixes = {
        each: next((release for release in table if table[release][each.id] == "clean"), None) for each in crashers
    }
    return {each.id: f"{each.finding.code} until {fix}" for each, fix in fixes.items() if fix}


def is_mixed(group, table, causes):
    told_apart = any({"fails", "clean"} <= {on[each.id] for each in group} for on in table.values())
    return told_apart or len({causes[each.id] for each in group if each.id in causes}) > 1


def score(groups, table, causes):
    """A group counts once for each cause in it, so that wrong merges do not lower the ratio."""
    pairs = {(at, causes[each.id]) for at, group in enumerate(groups) for each in group if each.id in causes}
    judged, count = [groups[at] for at in {at for at, _ in pairs}], len({cause for _, cause in pairs})
    mixed = [group for group in judged if is_mixed(group, table, causes)]
    print(f"{len(groups)} groups, {len(judged)} with a fixed repro, for {count} causes: ", end="")
    print(f"{len(pairs) / count:.2f} groups for each cause, and {len(mixed)} that hold two")
    return mixed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--releases", nargs="+", default=LATER)
    parser.add_argument("--labels", type=Path)
    args = parser.parse_args()
    table, crashers = verdicts(args.store, args.releases), Store(args.store).read().all
    causes = json.loads(args.labels.read_text()) if args.labels else causes_by_fix(crashers, table)
    for group in score(grouped(crashers, {}), table, causes):
        print("mixed:", *itertools.islice((f"{each.id} {each.finding.culprit}," for each in group), 8))


if __name__ == "__main__":
    main()
