"""Does the arbiter catch a fault planted in a correct model?

The faulty model runs on ORT's CPU provider, and its outputs are judged against the correct model. A fault counts if
it moves the float64 result by more than 4 last bits of the largest element of an output.
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np
from common import drawn, runtime
from onnx import helper

from ortfuzz.generators.dtypes import epsilon, is_float
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.signature import attribute_values
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.judgement import distance, magnitude
from ortfuzz.oracles.outcome import Target, Verdict

BIAS_SLOTS = {"GroupQueryAttention": 10, "MatMulNBits": 5, "Conv": 2, "LayerNormalization": 2, "MultiHeadAttention": 5}


def set_attribute(node, name, value):
    kept = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])
    return True


def drop_bias(node, values):
    slot = BIAS_SLOTS.get(node.op_type, 99)
    if any(node.input[slot : slot + 1]):
        node.input[slot:] = ["", *node.input[slot + 1 :]] if len(node.input) > slot + 1 else []
        return True
    return False


def swap_cos_and_sin(node, values):
    slot = {"GroupQueryAttention": 7, "RotaryEmbedding": 2 if node.domain else 1}.get(node.op_type, 99)
    if any(node.input[slot : slot + 1]):
        node.input[slot : slot + 2] = node.input[slot : slot + 2][::-1]
        return True
    return False


def widen_window(node, values):
    attributes = attribute_values(node)
    windowed = attributes.get("local_window_size", 0) > 0 and not attributes.get("sliding_window_cache")
    return windowed and set_attribute(node, "local_window_size", attributes["local_window_size"] + 1)


def scale_by_5_percent(node, values):
    if node.op_type != "GroupQueryAttention" or node.output[0] not in values:
        return False
    attributes = attribute_values(node)
    head_size = values[node.output[0]].values.shape[-1] // attributes["num_heads"]
    return set_attribute(node, "scale", 1.05 * attributes.get("scale", head_size**-0.5))


def beyond_rounding(correct, faulty):
    for name, (values, dtype, *_) in correct.evaluation.outputs.items():
        gap = np.where(
            np.isnan(correct.expected((name, 0))), 0, distance(faulty.evaluation.outputs[name].values, values)
        )
        if is_float(dtype) and gap.max(initial=0) > 4 * epsilon(dtype) * magnitude(values):
            return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ort", default="cpu@1.32.0")
    parser.add_argument("--cases", type=int, default=4000)
    args = parser.parse_args()
    build, planted, caught = runtime(args.ort, "off"), Counter(), Counter()
    generators = ("gqa", "gqa_cache", "rotary", "conv_add", "skip_layer_norm", "multi_head_attention")
    with build.harness() as harness:
        for _, case in drawn(build, args.cases, generators=generators):
            correct = Arbiter(case)
            baseline = harness.session(case, Target("cpu", "disable")).outputs
            if not baseline or correct.judge_all(baseline).verdict is not Verdict.CLEAN:
                continue
            # A real fault comes with optimizers that fired, and so with their allowances.
            fired = harness.session(case, Target("cpu", "all"), run=False).fired
            for fault in (drop_bias, swap_cos_and_sin, widen_window, scale_by_5_percent):
                faulty = replace(case, model=copy_of(case.model))
                if any(fault(node, correct.evaluation.values) for node in faulty.model.graph.node):
                    outputs = harness.session(faulty, Target("cpu", "disable")).outputs
                    if outputs and beyond_rounding(correct, Arbiter(faulty)):
                        key = fault.__name__, str(next(iter(outputs.values())).dtype)
                        planted[key] += 1
                        judgements = [correct.judge(name, outputs[name], fired, baseline.get(name)) for name in outputs]
                        caught[key] += any(each.verdict is Verdict.FAILS for each in judgements)
    for key, count in sorted(planted.items()):
        print(f"{key[0]:20} {key[1]:8} {caught[key]:5} of {count:5}  {caught[key] / count:.1%}")
    print(f"all: {caught.total()} of {planted.total()}, {caught.total() / planted.total():.1%}")


if __name__ == "__main__":
    main()
