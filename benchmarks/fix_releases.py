"""Holds a store's groups against the releases that fix their repros.

A repro's fix is the first later release on which it passes. Repros with different fixes have different causes. Those
with one fix in one optimizer or kernel family are taken for one cause, which undercounts the causes.
"""

import argparse
import json
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from common import runtime

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.store.store import Store

LATER = "1.24.1 1.24.4 1.25.1 1.26.0 1.27.0 1.28.0 1.29.0 1.30.0 1.31.1 1.32.0".split()


def verdicts_on(store, release):
    with Examiner(runtime(f"cpu@{release}", "off")) as examiner, examiner.impatient():
        return {each.id: recheck(examiner, replace(each, variants=[])).verdict.value for each in Store(store).read().all}


def verdicts(store, releases):
    """By release and id. They are kept in the store's folder, since they take minutes."""
    path = store / ".state" / "fix-releases.json"
    if not path.exists():
        with ProcessPoolExecutor(2) as executor:
            path.write_text(json.dumps(dict(zip(releases, executor.map(partial(verdicts_on, store), releases), strict=True))))
    return json.loads(path.read_text())


if __name__ == "__main__":
    import sys
    verdicts(Path(sys.argv[1]), LATER)
