"""Kills a campaign at random moments and resumes it, checking the store and the process table each time."""

import argparse
import os
import random
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psutil
from common import ORTFUZZ, ortfuzz

from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.fuzz.store.reading import crasher_folders
from ortfuzz.fuzz.store.store import Store


def strays(mark):
    """The live processes that inherited the mark, after a few seconds' grace."""
    for _ in range(50):
        processes = psutil.process_iter(["environ", "status"])
        found = [
            each
            for each in processes
            if (each.info["environ"] or {}).get("MARK") == mark and each.info["status"] != "zombie"
        ]
        if not found:
            break
        time.sleep(0.1)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu@1.27.0")
    parser.add_argument("--kills", type=int, default=30)
    args = parser.parse_args()
    rng, mark, seen, announced = random.Random(0), uuid.uuid4().hex, set(), set()
    with tempfile.TemporaryDirectory() as folder:
        options = ["run", "--ort", args.ort, "--seed", "1", "--out", folder, "--resume", "--no-catalogue"]
        for _ in range(args.kills):
            process = subprocess.Popen(
                [*ORTFUZZ, *options, "--time", "3600"],
                stderr=subprocess.PIPE,
                text=True,
                env={**os.environ, "MARK": mark},
            )
            time.sleep(rng.uniform(0.5, 8))
            process.kill()
            assert not strays(mark), "a process outlived the campaign"
            announced.update(line for line in process.communicate()[1].splitlines() if line.startswith("new: "))
            ids = {crasher.id for crasher in Store(Path(folder)).read().all}
            assert seen <= ids, f"{seen - ids} were lost"
            seen = ids
            for path in crasher_folders(Path(folder)):
                assert load_crasher(path) and (path / "repro.py").stat().st_size and (path / "README.md").stat().st_size
        last = ortfuzz(*options, "--time", "1")
        states = [each["state"] for each in last.result["findings"]]
        print(
            f"{args.kills} kills, {last.result['cases']} cases: {len(announced)} findings announced, "
            f"{len(seen)} on disk, none lost or broken, no stray process"
        )
        print(f"the last resume exits with {last.status}, and lists {states.count('new')} of {len(states)} as new")


if __name__ == "__main__":
    main()
