"""The campaign's speed beside its limit and beside the naive way, its scaling, and its start-up time.

The limit is a bare loop, in one process, over the very sessions that examining the same cases takes. The naive way
starts a new process for each case. The campaign is run once beforehand so that its store knows the common bugs, as
a nightly job's does; every failing case is still isolated and blamed.
"""

import argparse
import os
import pickle
import subprocess
import tempfile
import time
from pathlib import Path

from common import ORTFUZZ, drawn, ortfuzz, runtime

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness import worker
from ortfuzz.fuzz.harness.process import WorkerProcess
from ortfuzz.oracles.registry import symptoms

BARE_LOOP = """
import pickle, sys, time
sys.path[:0] = sys.argv[2:]
import numpy, onnxruntime, worker
worker.np, worker.ort = numpy, onnxruntime
requests = pickle.load(open(sys.argv[1], "rb"))
start = time.perf_counter()
for request in requests:
    worker.try_session({**request, "severity": 3})
print(time.perf_counter() - start)
"""


def recorded_sessions(build, cases, folder):
    """The requests for each case that shows no bug. One that does could kill the loop."""
    sessions, original = [], WorkerProcess.request

    def request(self, message, limits):
        sessions[-1].append({**message, "save": message["save"] and str(folder / "saved.onnx")})
        return original(self, message, limits)

    WorkerProcess.request = request
    with Examiner(build) as examiner:
        for _, case in cases:
            sessions.append([])
            if symptoms(examiner.examine(case)):
                sessions.pop()
    WorkerProcess.request = original
    return sessions


def bare_loop(build, requests, folder):
    (folder / "requests").write_bytes(pickle.dumps(requests))
    command = [
        build.build.python,
        "-c",
        BARE_LOOP,
        folder / "requests",
        Path(worker.__file__).parent,
        *build.build.paths,
    ]
    environment = {**os.environ, **build.environment, "ORT_DISABLE_TELEMETRY": "1"}
    return float(
        subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True
        ).stdout.split()[-1]
    )


def wall_time(*arguments):
    start = time.perf_counter()
    subprocess.run([*ORTFUZZ, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu@1.32.0")
    parser.add_argument("--cases", type=int, default=3000, help="for each job")
    parser.add_argument("--jobs", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    build = runtime(args.ort, "dry")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        common = ["run", "--ort", args.ort, "--cuda", "dry", "--seed", 0]
        print(f"--help: {min(wall_time('--help') for _ in range(5)):.2f} s")
        first = min(wall_time(*common, "--cases", 1, "--out", folder / f"first{n}") for n in range(3))
        print(f"start, first case and exit: {first:.2f} s")
        sessions = recorded_sessions(build, drawn(build, args.cases), folder)
        limit = len(sessions) / bare_loop(build, [request for case in sessions for request in case], folder)
        start = time.perf_counter()
        for case in sessions[:20]:
            bare_loop(build, case, folder)
        print(f"bare loop: {limit:.1f} cases/s; a process per case: {20 / (time.perf_counter() - start):.1f} cases/s")
        ortfuzz(*common, "--cases", args.cases * max(args.jobs), "--jobs", max(args.jobs), "--out", folder / "store")
        rates = {}
        cores = sorted(os.sched_getaffinity(0))
        for jobs in args.jobs:
            os.sched_setaffinity(0, cores[:jobs])
            totals = ortfuzz(*common, "--cases", args.cases * jobs, "--jobs", jobs, "--out", folder / "store").result
            rates[jobs] = totals["cases"] / totals["seconds"]
            print(
                f"campaign, {jobs} jobs: {rates[jobs]:.1f} cases/s, {rates[jobs] / jobs:.1f} per core, "
                f"{rates[jobs] / jobs / limit:.2f} of the bare loop, "
                f"{rates[jobs] / rates[args.jobs[0]]:.2f} times {args.jobs[0]} job"
            )


if __name__ == "__main__":
    main()
