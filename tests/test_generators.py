"""Patterns make their optimizers fire, and twisted cases stay valid."""

import json
from collections import Counter

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version
from support import NEW, OLD, case_of, catalog_for, recipe

from ortfuzz.fuzz.campaign.tally import category
from ortfuzz.generators.builder import Builder
from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.catalog import KNOB_WEIGHTS
from ortfuzz.generators.dtypes import INT64
from ortfuzz.generators.lowering import to_case
from ortfuzz.generators.model_types import case_types, model_types
from ortfuzz.generators.pattern_source import PatternSource
from ortfuzz.generators.patterns import all_patterns
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Steering
from ortfuzz.generators.twists import twist_kinds
from ortfuzz.generators.validator import checker_error
from ortfuzz.oracles.optimizers import RULES, hosts
from ortfuzz.oracles.outcome import Target, Verdict
from ortfuzz.oracles.witnesses import verdict_of

CLAIMS = [(name, optimizer) for name, pattern in all_patterns().items() for optimizer in pattern.optimizers]


def sampled(catalog, patterns, count, parents=()):
    source = PatternSource(catalog, patterns)
    source.steer(Steering(parents))
    return [source.draw(7, index) for index in range(count)]


@pytest.mark.parametrize(("name", "optimizer"), CLAIMS)
def test_a_pattern_makes_its_optimizer_fire(examiner, name, optimizer):
    on = examiner(NEW)
    case = catalog_for(on).case(Recipe(name))
    target = Target("cuda" if all_patterns()[name].cuda_only else "cpu", "all")
    outcome = on.harness.session(case, target, run=False)
    if optimizer in ("Avx2WeightS8ToU8Transformer", "NchwcTransformer") and optimizer not in dict(outcome.passes):
        pytest.skip("ORT does not register it on this processor")
    if hosts(optimizer) == [optimizer]:
        assert optimizer in outcome.fired
    else:
        # Rules are not logged. One fires if its host changes the graph while all the other rules are disabled.
        others = tuple({rule for rules in RULES.values() for rule in rules} - {optimizer})
        assert set(hosts(optimizer)) & set(on.harness.session(case, Target("cpu", "extended", others), run=False).fired)


def test_every_rule_and_nearly_every_transformer_has_a_pattern(examiner):
    claimed = {optimizer for _, optimizer in CLAIMS}
    assert claimed >= {rule for rules in RULES.values() for rule in rules}
    unclaimed = set(examiner(NEW).runtime.transformer_order) - claimed - set(RULES)
    assert unclaimed == {"MatMulActivationFusion", "MemcpyTransformer"}


@pytest.mark.parametrize("name", [name for name, pattern in all_patterns().items() if not pattern.optimizers])
def test_a_kernel_pattern_is_judged_without_twists(examiner, name):
    assert category(examiner(NEW).examine(catalog_for(examiner(NEW)).case(Recipe(name)))) == "judged"


@pytest.mark.parametrize(
    ("name", "fused"), [("unit_swish", "ScaledSiLU"), ("convolution_with_history", "CausalConvWithState")]
)
def test_the_cuda_providers_own_fusions_fire_and_are_judged(examiner, name, fused):
    outcome = examiner(NEW).examine(catalog_for(examiner(NEW)).case(Recipe(name))).outcomes[Target("cuda", "all")]
    assert fused.encode() in outcome.optimized
    assert outcome.outputs


@pytest.mark.parametrize("build", [OLD, NEW])
def test_98_percent_of_attention_cases_are_valid(examiner, build):
    catalog = catalog_for(examiner(build))
    cases = filter(
        None, map(catalog.case, sampled(catalog, ["gqa", "gqa_rotary_block", "gqa_norm_block", "rotary"], 400))
    )
    valid = Counter(category(examiner(build).examine(case)) not in ("invalid", "unsupported") for case in cases)
    assert valid.total() > 380
    assert valid[True] / valid.total() >= 0.98


@pytest.mark.parametrize("build", [OLD, NEW])
def test_gqa_uses_every_slot_and_attribute_of_the_builds_schema(examiner, build):
    catalog = catalog_for(examiner(build))
    # Some options appear only beside another, which a campaign reaches through its corpus.
    corpus = [recipe("gqa", GQA_has_Q_and_K_norm_weights=True)]
    nodes = [
        node
        for each in sampled(catalog, ["gqa"], 2500, corpus)
        for node in catalog.draft(each).graph.nodes
        if node.name == "gqa"
    ]
    signature = catalog.capabilities.signatures["com.microsoft", "GroupQueryAttention"]
    assert {slot for node in nodes for slot, name in enumerate(node.inputs) if name} == set(
        range(len(signature.inputs))
    )
    assert {name for node in nodes for name, _ in node.attributes} == signature.attributes
    assert {len(node.outputs) for node in nodes} == {1, 3, 4}


def test_every_kind_of_twist_is_drawn(examiner):
    catalog = catalog_for(examiner(NEW))
    kinds = {twist.kind for each in sampled(catalog, list(catalog.library), 1200) for twist in each.twists}
    assert kinds == {*(name for name, kind in twist_kinds().items() if kind.weight), *KNOB_WEIGHTS}


@given(seed=st.integers(0, 2**32))
def test_a_drawn_case_passes_the_checker_and_its_recipe_rebuilds_it(examiner, seed):
    catalog = catalog_for(examiner(NEW))
    drawn = PatternSource(catalog, ["matmul_add", "rms_norm", "padded_window", "quantized_product"]).draw(seed, 0)
    stored = Recipe.from_json(json.loads(json.dumps(drawn.to_json())))
    assert stored == drawn
    case = to_case(catalog.draft(drawn).graph, drawn.seed)
    assert checker_error(case.model) is None
    assert catalog.case(stored).serialized == case.serialized


def test_a_twist_whose_site_is_gone_is_left_out(examiner):
    catalog = catalog_for(examiner(NEW))
    stale = Recipe("identity", (Twist("output", "Conv", None), Twist("option", "no such option", 1)))
    assert catalog.draft(stale).recipe(0) == Recipe("identity")


def test_choices_that_a_kernel_forbids_give_no_graph(examiner):
    catalog = catalog_for(examiner(NEW))
    assert catalog.draft(recipe("gqa", GQA_rotates=True))
    assert catalog.draft(recipe("gqa", GQA_rotates=True, the_head_size=8)) is None


def test_a_rule_holds_through_the_nodes_on_an_edge():
    text = "g (float[3] x) => (float y) <int64 i = {%d}> { c = Cast<to = 7>(i)  y = Gather(x, c) }"
    assert case_types(case_of(text % 2)).broken_rule is None
    assert "indices must be from -3 to 2" in case_types(case_of(text % 3)).broken_rule


def test_an_empty_axis_is_not_split_into_a_negative_part(examiner):
    catalog, split = catalog_for(examiner(NEW)), recipe("quantized_operator", the_operator="Split")
    assert catalog.draft(split.plus(Twist("empty", "empty", -1)))
    assert catalog.draft(split.plus(Twist("empty", "empty", -3))) is None


def test_a_norm_has_the_type_of_its_scale_in_the_rules_the_reference_and_ort(examiner):
    case = case_of(
        "g (float16[2,3] x) => (float[2,3] y) <float[3] s = {1, 2, 3}> { y = SimplifiedLayerNormalization(x, s) }"
    )
    evidence = examiner(NEW).examine(case)
    assert model_types(case.model, {}).types["y"].dtype == onnx.TensorProto.FLOAT
    assert verdict_of(evidence, evidence.outcomes[Target("cpu", "disable")]) is Verdict.CLEAN


def test_a_case_does_not_depend_on_what_was_drawn_before_it(examiner):
    source = PatternSource(catalog_for(examiner(NEW)), ["matmul_add", "rms_norm"])
    whole = [source.draw(7, index) for index in range(50)]
    assert [source.draw(7, index) for index in reversed(range(50))] == whole[::-1]
    assert len({each.twists for each in whole}) > 25


def test_a_value_that_is_named_like_a_retired_operator_is_no_such_operator():
    function = '<domain: "own", opset_import: ["": 17]> f (Scale) => (r) { r = Relu(Scale) }'
    header = '<ir_version: 9, opset_import: ["": 17, "own": 1]>'
    model = onnx.parser.parse_model(f"{header} g (float[2] x) => (float[2] y) {{ y = own.f(x) }} {function}")
    assert checker_error(model) is None


def test_scalars_that_agree_in_six_digits_keep_their_own_values():
    g = Builder(Capabilities(Version("1.32"), 24, (), {}), {})
    first, second, again = (g.scalar(value, INT64) for value in (1_000_001, 1_000_000, 1_000_001))
    leaves = g.finish([g.Sub(first, second)]).leaves
    assert (leaves[first.name].values, leaves[second.name].values, again) == ((1_000_001,), (1_000_000,), first)
