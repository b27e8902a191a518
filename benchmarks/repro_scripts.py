"""Runs every repro.py in a store: it must show its bug, and pass with --disable. CUDA ones need a GPU.

With --good, each one that a release lacks is also run on that release, where it must pass.
"""

import argparse
import os
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from common import runtime

from ortfuzz.fuzz.campaign.pool import cores
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.fuzz.store.reading import read_folder


@cache
def release(wheels, version):
    return runtime(f"{wheels or 'cpu'}@{version}", "off")


def run(build, crasher, *flags):
    # The build alone goes on the path, and ortfuzz does not.
    environment = {**os.environ, **build.environment, "PYTHONPATH": os.pathsep.join(map(str, build.build.paths))}
    library = build.provider(crasher.finding.symptom.target.provider).library
    command = [build.build.python, crasher.path / "repro.py", *flags, *(["--library", library] if library else [])]
    return subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", timeout=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--ort", default="gpu")
    parser.add_argument("--provider", help="only the crashers of this one")
    parser.add_argument("--good", action="store_true")
    args = parser.parse_args()
    build = runtime(args.ort, named=[Named(args.provider)] if args.provider not in (None, "cpu", "cuda") else [])

    def verdict(crasher):
        symptom = crasher.finding.symptom
        if not crasher.script:
            return "a variant without a script"
        if symptom.target.provider not in build.providers or not build.provider(symptom.target.provider).runs_kernels:
            return f"needs {symptom.target.provider}"
        for flags in ([], ["--disable"])[: 1 + bool(crasher.finding.optimizers)]:
            try:
                result = run(build, crasher, *flags)
            except subprocess.TimeoutExpired:
                if symptom.kind == "hang" and not flags:
                    continue
                raise
            words = ("AssertionError", "ONNXRuntimeError", "RuntimeError", "Timeout (", symptom.message)
            shows = result.returncode < 0 or (result.returncode == 1 and any(each in result.stderr for each in words))
            if (result.returncode != 0) if flags else not shows:
                print(f"{crasher.name} {flags}: {result.returncode} {result.stderr[-300:]!r}", flush=True)
                return "fails with --disable" if flags else "does not show"
        clean = [name for name, result in crasher.record.releases.items() if result.startswith("clean")]
        if args.good and clean and symptom.target.provider == "cpu":
            if (result := run(release(crasher.record.wheels, clean[-1]), crasher)).returncode:
                print(f"{crasher.name} on {clean[-1]}: {result.returncode} {result.stderr[-300:]!r}", flush=True)
                return "fails on a good release"
            return "ok on cpu, and passes on a good release"
        return f"ok on {symptom.target.provider}"

    with ThreadPoolExecutor(cores()) as pool:
        chosen = [e for e in read_folder(args.store).all if args.provider in (None, e.finding.symptom.target.provider)]
        print(dict(Counter(pool.map(verdict, chosen))))


if __name__ == "__main__":
    main()
