"""Times `ortfuzz report` on 1,000 copies of the committed crashers, beside one pass that reads them."""

import argparse
import itertools
import json
import shutil
import tempfile
import time
from pathlib import Path

from common import ortfuzz

from ortfuzz.fuzz.store.store import read_crashers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, default=Path(__file__).parents[1] / "crashers")
    parser.add_argument("--crashers", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        store = Path(temporary)
        for number, crasher in zip(range(args.crashers), itertools.cycle(read_crashers(args.store))):
            manifest = shutil.copytree(crasher.path, store / f"copy-{number}") / "finding.json"
            manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "id": f"{number:08x}"}))
        start = time.monotonic()
        count = len(read_crashers(store))
        reading = time.monotonic() - start
        run = ortfuzz("report", store, "--markdown", store / "r.md", "--junit", store / "r.xml")
        size = (store / "report.html").stat().st_size
    print(f"{count} crashers, three formats: {run.seconds:.1f} s, {run.seconds / reading:.1f} times reading them")
    print(f"the page has {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
