"""Do runs with coverage draw the same cases whatever --jobs is, and how much of their corpus do they share?"""

import argparse
import tempfile
from pathlib import Path

from common import ortfuzz

from ortfuzz.fuzz.store.coverage import load_coverage
from ortfuzz.fuzz.store.store import Store

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--ort", default="cpu@1.32.0")
parser.add_argument("--cases", type=int, default=2000)
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
parser.add_argument("--jobs", type=int, nargs="+", default=[2, 3])
parser.add_argument("--keep", type=Path, help="A folder for the stores.")
args, more = parser.parse_known_args()

with tempfile.TemporaryDirectory() as folder:
    for seed in args.seeds:
        digests, corpora = set(), []
        for jobs in args.jobs:
            store = (args.keep or Path(folder)) / f"{seed}-{jobs}"
            options = ("--ort", args.ort, "--cases", args.cases, "--seed", seed, "--jobs", jobs, "--out", store)
            digests.add(ortfuzz("run", *options, *more).result["cases_digest"])
            corpora.append(set(load_coverage(Store(store)).cases))
        shared, every = set.intersection(*corpora), set.union(*corpora)
        verdict = "the same" if len(digests) == 1 else "DIFFERENT"
        print(f"seed {seed}: {verdict} cases; {len(shared):,} of {len(every):,} kept cases are shared", flush=True)
