"""Holds the reference and the operator entries against ONNX's node tests, and with --ort a build's verdicts too.

python benchmarks/node_tests.py [--ort BUILD] [--expanded] [OPERATOR...]
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.node_tests import node_tests
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.oracles.assessment import assess
from ortfuzz.oracles.outcome import ON_HOST, Verdict
from ortfuzz.oracles.registry import symptoms

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from conformance import agrees, reference_fault


def verdict(examiner, case):
    """ORT is judged without the test's outputs, which then say whether that was right."""
    evidence = examiner.examine(replace(case, expected=None))
    outputs, found = evidence.outcomes[ON_HOST].outputs, symptoms(evidence)
    passes = outputs is not None and all(agrees(outputs[name], case.expected[name]) for name in outputs)
    if found:
        return f"{found[0].kind} at {found[0].target.level}, and ORT {'passes' if passes else 'fails'} it", found[
            0
        ].message
    assessment = assess(evidence)
    if assessment.verdict is Verdict.CLEAN and not passes:
        return "clean, but ORT misses its tolerance", " "
    return assessment.verdict.value, assessment.reason * (assessment.verdict is not Verdict.UNSUPPORTED)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--ort")
    parser.add_argument("--expanded", action="store_true", help="also the tests that are function bodies")
    options = parser.parse_args()
    examiner = Examiner(open_runtime(resolve_build(options.ort), "off")) if options.ort else None
    counts = Counter()
    for name, case in node_tests().items():
        wanted = not options.operators or {node.op_type for node in case.model.graph.node} & {*options.operators}
        if wanted and (options.expanded or "expanded" not in name):
            fault = reference_fault(case)
            counts[f"reference: {fault.partition(':')[0] or 'agrees'}"] += 1
            kind, detail = verdict(examiner, case) if examiner else ("", "")
            counts.update([f"verdict: {kind}"] * bool(kind))
            for line in filter(None, [fault, detail and f"{kind}: {detail[-160:]}"]):
                print(name, " ".join(line.split())[:260])
    print(dict(sorted(counts.items())))


if __name__ == "__main__":
    main()
