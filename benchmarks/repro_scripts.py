"""Runs every repro.py in a store: it must show its bug, and pass with --disable.

One that was found in emulation runs there, with onnx for Arm from the folder in ARM_PACKAGES.
Without a GPU, a CUDA one runs only if dry CUDA is known to show it.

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

from ortfuzz.fuzz.builds.emulation import emulated
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.pool import cores
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.oracles.signatures import phrases


@cache
def release(wheels, version):
    return runtime(f"{wheels or 'cpu'}@{version}", "off")


@cache
def on_processor(build, name):
    return open_runtime(emulated(resolve_build(build), name), "off")


def run(build, crasher, *flags):
    # The build alone goes on the path, and ortfuzz does not.
    paths = [*build.build.paths, *([os.environ["ARM_PACKAGES"]] if build.build.emulator else [])]
    environment = {**os.environ, **build.environment, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    library = build.provider(crasher.finding.symptom.target.provider).library
    python = [*(build.build.emulator.command if build.build.emulator else ()), build.build.python]
    command = [*python, crasher.path / "repro.py", *flags, *(["--library", library] if library else [])]
    return subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", timeout=120)


def dry_verdict(build, crasher):
    """Any dry run ends in an error, so it takes the bug's own words or its signal."""
    symptom = crasher.finding.symptom
    if crasher.record.found_with != "dry" or symptom.kind == "mismatch" or (symptom.optimized and not symptom.at_load):
        return "needs a GPU"
    result = run(build, crasher)
    in_its_words = max(phrases(symptom.message), key=len).strip() in " ".join(result.stderr.split())
    if result.returncode < 0 if symptom.kind == "crash" else result.returncode == 1 and in_its_words:
        return "ok under dry CUDA"
    print(f"{crasher.name}: {result.returncode} {result.stderr[-300:]!r}", flush=True)
    return "does not show under dry CUDA"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--ort", default="gpu")
    parser.add_argument("--provider", help="only the crashers of this one")
    parser.add_argument("--good", action="store_true")
    args = parser.parse_args()
    native = runtime(args.ort, named=[Named(args.provider)] if args.provider not in (None, "cpu", "cuda") else [])

    def verdict(crasher):
        symptom, record = crasher.finding.symptom, crasher.record
        build = on_processor(record.build, record.emulated) if record.emulated and crasher.script else native
        if not crasher.script:
            return "a variant without a script"
        if symptom.target.provider not in build.providers:
            return f"needs {symptom.target.provider}"
        if not build.provider(symptom.target.provider).runs_kernels:
            return dry_verdict(build, crasher)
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
