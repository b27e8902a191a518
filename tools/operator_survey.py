"""Draws cases for some operators, and prints what came of them. It is the tool for writing an entry or a kernel.

python benchmarks/operator_survey.py [--ort BUILD] [--cases N] [--seed N] [--show N] OPERATOR...

Each distinct symptom is isolated, and printed with its model and inputs. Nothing is stored.
"""

import argparse
import random
import time
from collections import Counter

import numpy as np
import onnx

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.probes import kernels_of
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.investigate.isolate import isolated
from ortfuzz.generators.operator_source import OperatorSource
from ortfuzz.generators.operators import key_of, name_of
from ortfuzz.generators.operators.checking import Given, operand_of
from ortfuzz.generators.protos import domain_of, opsets
from ortfuzz.generators.signature import attribute_values
from ortfuzz.oracles.assessment import assess
from ortfuzz.oracles.outcome import ON_HOST, Verdict
from ortfuzz.oracles.reference.tensor import rounded
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.signatures import signature


def show(examiner, source, sighting):
    case, evidence = sighting.case, examiner.examine(sighting.case)
    print(f"  FINDING {sighting.symptom.kind} at {sighting.symptom.target.level}: {sighting.symptom.message[-300:]}")
    print("    when", "; ".join(source.origin(sighting.recipe).words), opsets(case.model))
    print("   ", " ".join(onnx.printer.to_text(case.model.graph).split())[:700])
    reference = rounded(evidence.arbiter.evaluation.outputs) if evidence.arbiter else {}
    for label, values in (("fed", case.feeds), ("ORT", evidence.outcomes[ON_HOST].outputs), ("reference", reference)):
        with np.printoptions(threshold=24, edgeitems=2, precision=5):
            print(f"    {label}", " ".join(str(values).split())[:400])


def checks_to_the_end(case):
    """Whether the entry, read as a validator, gets through a case that it drew."""
    values = {each.name: onnx.numpy_helper.to_array(each) for each in case.model.graph.initializer} | dict(case.feeds)
    node = case.model.graph.node[0]
    inputs = [operand_of(values[name]) if name else None for name in node.input]
    opset, outputs = opsets(case.model)[domain_of(node)], list(map(bool, node.output))
    given = Given(node.op_type, domain_of(node), opset, attribute_values(node), inputs, outputs)
    given.check()
    return given.complete or len(case.model.graph.node) > 1


def survey(examiner, source, name, options):
    verdicts, remarks, seen, used, started = Counter(), Counter(), {}, set(), time.process_time()
    for index in range(options.cases):
        recipe = source.drawn(name, random.Random(f"{options.seed} {name} {index}"))
        if (case := source.case(recipe)) is None:
            verdicts["not drawn"] += 1
            continue
        node, evidence = case.model.graph.node[-1], examiner.examine(case)
        used |= {*(each.name for each in node.attribute), *(slot for slot, each in enumerate(node.input) if each)}
        remarks.update(f"reference: {type(gap).__name__}: {signature(str(gap))}" for gap in evidence.gaps[:1])
        if not evidence.meaningless and not checks_to_the_end(case):
            remarks["as a check, the entry stops early"] += 1
        found = symptoms(evidence)
        verdict = assess(evidence) if not found else None
        verdicts[verdict.verdict.value if verdict else "finding"] += 1
        if verdict and verdict.verdict is not Verdict.CLEAN:
            remarks[f"{verdict.verdict}: {signature(verdict.reason[-400:])}"] += 1
        if found and len(seen) < options.show and verdicts["finding"] <= 4 * options.show:
            small = isolated(examiner, source, Sighting(case, found[0], recipe))
            if small:
                seen.setdefault((small.symptom.kind, small.symptom.words or source.origin(small.recipe).themes), small)
    milliseconds = 1000 * (time.process_time() - started) / max(options.cases, 1)
    print(f"{name}: {dict(verdicts)}, {milliseconds:.1f} ms a case")
    key = key_of(name)
    newest = source.kernels.signature(key, source.kernels.opsets(key)[0])
    if unused := [
        *sorted(newest.attributes - used),
        *(each for at, each in enumerate(newest.inputs) if at not in used),
    ]:
        print("  never drawn:", ", ".join(unused))
    rejected = Counter()
    for (kind, reason), count in source.rejected.items():
        rejected[f"redrawn: {signature(reason)}"] += count * (kind == name)
    for remark, count in remarks.most_common(5) + [
        each for each in rejected.most_common(2) if each[1] > options.cases / 3
    ]:
        print(f"  {count} {remark}")
    for sighting in seen.values():
        show(examiner, source, sighting)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--ort", default="cpu@1.32.0")
    parser.add_argument("--cases", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=3, help="how many distinct symptoms to print for each")
    options = parser.parse_args()
    with Examiner(open_runtime(resolve_build(options.ort), "off")) as examiner, examiner.impatient():
        kernels = kernels_of([examiner])
        source = OperatorSource(kernels, kernels.candidates())
        for name in options.operators or map(name_of, kernels.candidates()):
            if kernels.opsets(key_of(name)):
                survey(examiner, source, name, options)
            else:
                print(f"{name}: this build does not have it")


if __name__ == "__main__":
    main()
