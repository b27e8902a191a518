"""Times `ortfuzz report` and `merge` on copies of the committed crashers, beside one pass that reads them."""

import argparse
import itertools
import json
import shutil
import tempfile
import time
from pathlib import Path

from common import ortfuzz

from ortfuzz.fuzz.store.reading import read_folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, default=Path(__file__).parents[1] / "crashers")
    parser.add_argument("--crashers", type=int, default=1120)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        store = Path(temporary)
        for number, crasher in zip(range(args.crashers), itertools.cycle(read_folder(args.store).crashers)):
            manifest = store / crasher.shelf / f"{number:08x}" / "finding.json"
            shutil.copytree(crasher.path, manifest.parent, ignore=shutil.ignore_patterns("variants"))
            manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "id": f"{number:08x}"}))
        start = time.monotonic()
        count = len(read_folder(store).crashers)
        reading = time.monotonic() - start
        run = ortfuzz("report", store, "--markdown", store / "r.md", "--junit", store / "r.xml")
        size = (store / "report.html").stat().st_size
        merged = ortfuzz("merge", args.store, "--out", store)
    print(f"{count} crashers, three formats: {run.seconds:.1f} s, {run.seconds / reading:.1f} times reading them")
    print(f"merging the store into them: {merged.seconds:.1f} s, {merged.seconds / reading:.1f} times reading them")
    print(f"the page has {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
