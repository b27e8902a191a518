"""The campaign's speed beside its limit and beside the naive way, its scaling, and its start-up time.

The limit is a bare loop, in one process, over the sessions that the same campaign opens, less those that crash. A
stricter limit leaves out the sessions that isolate failures, and turns ORT's log off. The naive way starts a new
process for each case. The store knows the common bugs, as a nightly job's does. Bare loops side by side show how far
the machine itself scales. With --against, an earlier commit of ortfuzz runs the same number of cases on one core,
from its own catalogue and from an empty store.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from common import ORTFUZZ, drawn, ortfuzz, runtime

from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness import worker
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.harness.process import WorkerProcess
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.registry import symptoms

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from inline_pool import InlinePool

BARE_LOOP = """
import os, pickle, sys, time
sys.path[:0] = sys.argv[2:]
import numpy, onnxruntime, worker
worker.np, worker.ort = numpy, onnxruntime
requests, saved = pickle.load(open(sys.argv[1], "rb")), f"/proc/self/fd/{os.memfd_create('saved')}"
start = time.perf_counter()
for request in requests:
    worker.session({**request, "image": None, "save": request["save"] and saved})
print(time.perf_counter() - start)
"""


def sessions_of(work):
    """The requests that some work makes and its workers survive."""
    requests, original = [], WorkerProcess.request

    def request(self, message, limits):
        reply = original(self, message, limits)
        requests.extend([message] * (message["do"] == "session"))
        return reply

    WorkerProcess.request = request
    try:
        work()
    finally:
        WorkerProcess.request = original
    return requests


def clean_sessions(build, count, generators):
    """For each case that shows no bug, its requests with the log off."""
    with Examiner(build) as examiner:
        batch = [examiner.evidence(case) for _, case in drawn(build, count, generators=generators)]
        sessions = [(each, sessions_of(lambda each=each: examiner.examine(each))) for each in batch]
    return [[{**one, "severity": ERRORS} for one in requests] for each, requests in sessions if not symptoms(each)]


def bare_loops(build, requests, folder, copies=1):
    """The mean seconds of several loops that run at once."""
    (folder / "requests").write_bytes(pickle.dumps(requests))
    paths = [Path(worker.__file__).parent, *build.build.paths]
    command = [build.build.python, "-c", BARE_LOOP, folder / "requests", *paths]
    environment = {**os.environ, **build.environment, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    loops = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        for _ in range(copies)
    ]
    return sum(float(loop.communicate()[0].split()[-1]) for loop in loops) / copies


def wall_time(*arguments):
    start = time.perf_counter()
    subprocess.run([*ORTFUZZ, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def show_limits(plan, count, rate, clean, store, folder):
    build = plan.runtime
    pool = InlinePool(plan)
    same = sessions_of(Campaign(plan, Store(store), pool, Budget(cases=count)).run)
    pool.close()
    limits = {
        "the same sessions": count / bare_loops(build, same, folder),
        "clean cases with the log off": len(clean) / bare_loops(build, sum(clean, []), folder),  # noqa: RUF017
    }
    for name, limit in limits.items():
        print(f"bare loop over {name}: {limit:.1f} cases/s, of which the campaign has {rate / limit:.2f}")
    start = time.perf_counter()
    for case in clean[:20]:
        bare_loops(build, case, folder)
    print(f"a process per case: {20 / (time.perf_counter() - start):.1f} cases/s")


def show_against(commit, arguments, folder):
    root, packages = Path(__file__).parents[1], ["corpus", "crashers", "fuzz", "generators", "oracles"]
    archive = subprocess.check_output(["git", "-C", root, "archive", "--prefix=ortfuzz/", commit, *packages])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "ortfuzz" / "__init__.py").touch()
    for start in ("its catalogue", "an empty store"):
        rates = []
        for name, tree, path in ((commit, folder / "ortfuzz", str(folder)), ("this tree", root, "")):
            store = tempfile.mkdtemp(dir=folder)
            if start == "its catalogue":
                shutil.copytree(tree / "crashers", store, dirs_exist_ok=True)
            with mock.patch.dict(os.environ, PYTHONPATH=path):
                # The first release has only patterns, and no name for them.
                own = [*arguments, "--no-catalogue"] if not path else arguments[: arguments.index("--generator")]
                totals = ortfuzz(*own, "--out", store).result
            rates.append((totals["valid_cases"] - totals["unjudged_cases"]) / totals["seconds"])
            new = sum(each["state"] == "new" for each in totals["findings"])
            print(f"{name} from {start}: {rates[-1]:.1f} judged cases/s, {new} new causes", flush=True)
        print(f"ratio: {rates[1] / rates[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu@1.32.0")
    parser.add_argument("--cases", type=int, default=4000, help="for each job")
    parser.add_argument("--jobs", type=int, nargs="*", default=[2], help="to compare with one job")
    parser.add_argument("--store", type=Path, default=Path(__file__).parents[1] / "crashers", help="to start from")
    parser.add_argument("--generator", default="patterns")
    parser.add_argument("--scaling-only", action="store_true")
    parser.add_argument("--against", metavar="COMMIT")
    args = parser.parse_args()
    build, cores = runtime(args.ort, "dry"), sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        common = ["run", "--ort", args.ort, "--cuda", "dry", "--seed", 0, "--generator", args.generator]

        def store():
            return Path(shutil.copytree(args.store, tempfile.mkdtemp(dir=folder), dirs_exist_ok=True))

        print(f"--help: {min(wall_time('--help') for _ in range(3)):.2f} s")
        first = min(wall_time(*common, "--cases", 1, "--out", folder / f"first{n}") for n in range(3))
        print(f"start, first case and exit: {first:.2f} s")
        clean, rates = clean_sessions(build, args.cases // 4, [args.generator]), {}
        for jobs in (1, *args.jobs):
            os.sched_setaffinity(0, cores[:jobs])
            totals = ortfuzz(*common, "--cases", args.cases * jobs, "--jobs", jobs, "--out", store()).result
            bare = jobs / bare_loops(build, [request for case in clean for request in case], folder, jobs)
            rate, _ = rates[jobs] = totals["cases"] / totals["seconds"], bare
            print(
                f"campaign on {jobs} cores: {rate:.1f} cases/s, {rate / rates[1][0]:.2f} times one core; "
                f"bare loops scale {bare / rates[1][1]:.2f} times",
                flush=True,
            )
            if jobs == 1 and not args.scaling_only:
                show_limits(Plan(build, 0, (args.generator,)), args.cases, rate, clean, store(), folder)
            if jobs == 1 and args.against:
                sizes = ["--cases", args.cases, "--jobs", 1]
                show_against(args.against, [*common[:-2], *sizes, *common[-2:]], folder)


if __name__ == "__main__":
    main()
