"""Runs every repro.py in a store: it must show its bug, and pass with --disable. CUDA ones need a GPU."""

import argparse
import os
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import runtime

from ortfuzz.fuzz.campaign.pool import cores
from ortfuzz.fuzz.store.reading import read_folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--ort", default="gpu")
    args = parser.parse_args()
    build = runtime(args.ort)
    # The build alone goes on the path, and ortfuzz does not.
    environment = {**os.environ, **build.environment, "PYTHONPATH": os.pathsep.join(map(str, build.build.paths))}

    def verdict(crasher):
        symptom = crasher.finding.symptom
        if symptom.target.provider == "cuda" and build.cuda != "gpu":
            return "needs a GPU"
        for flags in ([], ["--disable"])[: 1 + bool(crasher.finding.optimizers)]:
            command = [build.build.python, crasher.path / "repro.py", *flags]
            try:
                result = subprocess.run(
                    command, env=environment, capture_output=True, text=True, errors="replace", timeout=120
                )
            except subprocess.TimeoutExpired:
                if symptom.kind == "hang" and not flags:
                    continue
                raise
            words = ("AssertionError", "ONNXRuntimeError", "RuntimeError", "Timeout (", symptom.message)
            shows = result.returncode < 0 or (result.returncode == 1 and any(each in result.stderr for each in words))
            if (result.returncode != 0) if flags else not shows:
                print(f"{crasher.path.name} {flags}: {result.returncode} {result.stderr[-300:]!r}", flush=True)
                return "fails with --disable" if flags else "does not show"
        return f"ok on {symptom.target.provider}"

    with ThreadPoolExecutor(cores()) as pool:
        print(dict(Counter(pool.map(verdict, read_folder(args.store).all))))


if __name__ == "__main__":
    main()
