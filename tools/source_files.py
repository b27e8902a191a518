"""Measures which operators run the code of each of ORT's kernel files, and writes the gate's table of that."""

import argparse
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.placement import unlisted
from ortfuzz.fuzz.examine import dry_runs
from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.probes import kernels_of
from ortfuzz.fuzz.harness.breakpoints import Breakpoints
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.harness.harness import VERBOSE
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.generators.drafting.control_flow import CONSTRUCTS
from ortfuzz.generators.operator_source import OperatorSource
from ortfuzz.oracles.outcome import Target

TABLE = Path(__file__).parents[1] / "fuzz" / "gate" / "kernel_files.json"
KERNELS = ("onnxruntime/core/providers/", "onnxruntime/contrib_ops/")
# A file that more operators reach is a helper of them all. Fewer blocks are a stray inlined helper's.
MOST_USERS, FEWEST_BLOCKS = 60, 8


def is_own_kernel(examiner, case, target):
    """An operator that ORT expands into others runs their files."""
    saved = saved_graph(examiner.harness.session(case, target, run=False, save=True))
    nodes = case.model.graph.node
    return len(nodes) == 1 and saved and nodes[0].op_type in [node.op_type for node in saved.graph.node]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="gpu@1.32.0")
    parser.add_argument("--cases", type=int, default=12, help="for each operator")
    args = parser.parse_args()
    build = open_runtime(resolve_build(args.ort), "dry")
    code, users = build.code_map(), defaultdict(Counter)
    files = np.repeat([file for file, _ in code.spans], [count for _, count in code.spans]).astype(object)
    sought, breakpoints = code.in_files(lambda file: file.startswith(KERNELS)), Breakpoints(code)
    breakpoints.seek(sought)
    targets, sessions = [Target(name, "disable") for name in build.providers], []
    with Examiner(build) as examiner, examiner.impatient():
        keys = [key for key in unlisted(build).candidates() if ".internal." not in key[0]]
        source = OperatorSource(kernels_of([examiner]), keys)
        for name in dict.fromkeys(source.menu):
            rng = random.Random(name)
            cases = [source.case(source.drawn(name, rng)) for _ in range(args.cases)]
            own = [
                (case, target) for case in cases for target in targets if case and is_own_kernel(examiner, case, target)
            ]
            with examiner.harness.tracing(breakpoints, sessions):
                # A new worker registers every kernel.
                examiner.harness.refresh()
                for target in targets:
                    examiner.harness.session(canary(), target, run=False)
                sessions.clear()
                for case, target in own:
                    if examiner.runs_kernels(target):
                        examiner.harness.session(case, target)
                    else:
                        dry_runs.session(examiner.harness, examiner.evidence(case), target, VERBOSE)
            met = [block for each in sessions for block in each.blocks]
            for file, count in Counter(files[met]).items():
                if name not in CONSTRUCTS or "controlflow" in file:
                    users[file][name] = count
            breakpoints.arm(met)
    table = {
        file.removeprefix("onnxruntime/"): " ".join(name for name, n in own.most_common() if n >= FEWEST_BLOCKS)
        for file, own in sorted(users.items())
        if len(own) <= MOST_USERS
    }
    TABLE.write_text(json.dumps({file: names for file, names in table.items() if names}, indent=0) + "\n")
    print(f"{len(table)} files")


if __name__ == "__main__":
    main()
