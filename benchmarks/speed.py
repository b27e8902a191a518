"""Runs this tree and an earlier commit side by side, on one core each.

First each starts from its own catalogue. Then each starts from an empty store, where the earlier commit gets twice
the time. Refed cases are those that only give other inputs to the model before them.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from common import ORTFUZZ

ROOT = Path(__file__).parents[1]
PACKAGES = ["corpus", "crashers", "fuzz", "generators", "oracles"]


def checked_out(commit, folder):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", "--prefix=ortfuzz/", commit, *PACKAGES])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "ortfuzz" / "__init__.py").touch()
    return folder / "ortfuzz"


def started(tree, core, store, *options):
    return subprocess.Popen(
        [*ORTFUZZ, "run", "--jobs", "1", "--json", "--out", store, *map(str, options)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": "" if tree == ROOT else str(tree.parent)},
        preexec_fn=lambda: os.sched_setaffinity(0, [core]),
    )


def rate_of(name, process):
    totals = json.loads(process.communicate()[0])
    judged, seconds = totals["valid_cases"] - totals["unjudged_cases"], totals["seconds"]
    print(
        f"{name}, {seconds:.0f} s: {judged / seconds:.1f} judged cases/s, "
        f"{(totals['cases'] - totals.get('refed_cases', 0)) / seconds:.1f} models/s, "
        f"{totals['blocks_reached']:,} blocks, {len(totals['operators_tested'])} operators, "
        f"{sum(each['state'] == 'new' for each in totals['findings'])} new causes",
        flush=True,
    )
    return judged / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("against", metavar="COMMIT")
    parser.add_argument("--ort", default="gpu@1.32.0")
    parser.add_argument("--time", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--start", choices=["catalogue", "empty"], nargs="*", default=["catalogue", "empty"])
    parser.add_argument("--keep", type=Path, help="a new folder for the stores")
    args, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory(prefix="ortfuzz-") as temporary:
        old, stores = checked_out(args.against, Path(temporary)), args.keep or Path(temporary)
        common = ("--ort", args.ort, "--seed", args.seed)
        for start in args.start:
            theirs, ours = stores / f"{start}-old", stores / start
            for tree, store in ((old, theirs), (ROOT, ours)) if start == "catalogue" else ():
                shutil.copytree(tree / "crashers", store)
            before = started(old, cores[0], theirs, *common, "--time", args.time * (2 if start == "empty" else 1))
            unaided = ["--no-catalogue"] if start == "empty" else []
            now = started(ROOT, cores[1], ours, *common, "--time", args.time, *unaided)
            ratio = rate_of(f"{start}: this tree", now) / rate_of(f"{start}: {args.against}", before)
            print(f"{start}: {ratio:.2f} times the judged cases a second")


if __name__ == "__main__":
    main()
