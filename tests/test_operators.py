"""Operator entries, and the sources that draw from them."""

import json
import random
from functools import cache

import numpy as np
import pytest
from conformance import reference_fault
from hypothesis import given
from hypothesis import strategies as st
from support import NEW_CPU, ROOT, case_of, model_of, ortfuzz, saved

from ortfuzz.fuzz.campaign.node_tests import node_tests
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.sources import source_for
from ortfuzz.fuzz.examine.probes import kernels_of
from ortfuzz.fuzz.triage.extraction import extract_seeds
from ortfuzz.generators import operators
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.growth import Grower
from ortfuzz.generators.drafting.kernels import Kernels, Support
from ortfuzz.generators.drafting.sizes import drawn_shape
from ortfuzz.generators.drafting.splicing import spliced
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.operator_source import OperatorSource
from ortfuzz.generators.operators.shapes import Axes, Broadcast, Size, fits
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.signature import standard_signature
from ortfuzz.generators.value import fingerprint
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.assessment import assess
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.reference.nodes import own_kernels

pytestmark = pytest.mark.xdist_group("operators")


@cache
def single_nodes(on):
    kernels = kernels_of([on])
    return OperatorSource(kernels, kernels.candidates())


def cases_of(source, name, count):
    recipes = [source.drawn(name, random.Random(f"{name} {index}")) for index in range(count)]
    return [case for case in map(source.case, recipes) if case]


def drawn(on, count, **options):
    source = source_for(Plan(on.runtime, 0, **options), [on])
    recipes = [source.draw(0, index) for index in range(count)]
    return [(recipe, case) for recipe in recipes if (case := source.case(recipe))]


sizes = st.builds(
    lambda *rules: Size(*rules), st.integers(0, 9), st.none() | st.integers(16, 40), st.sampled_from([1, 2, 8])
)
plain_forms = st.lists(st.integers(0, 4) | sizes, max_size=3).map(tuple)
runs = st.builds(lambda *rules: Axes(*rules), st.integers(0, 2), st.none() | st.integers(2, 3), sizes)
broadcasts = st.builds(Broadcast, st.lists(st.integers(0, 3), max_size=4).map(tuple), st.booleans())


@given(plain_forms | st.builds(lambda form, run: (*form, run), plain_forms, runs) | broadcasts, st.integers(0, 999))
def test_a_drawn_shape_fits_its_form_and_comes_back_from_its_recipe(form, seed):
    choices = Choices(Recipe("any"), random.Random(seed))
    shape = drawn_shape(choices, "x", form)
    assert fits(shape, form)
    assert drawn_shape(Choices(choices.recipe), "x", form) == shape


def test_what_an_entry_draws_passes_its_own_rules_and_has_a_reference(examiner):
    on = examiner(NEW_CPU)
    source, refused, referenced = single_nodes(on), {}, set()
    for key in on.runtime.capabilities.kernels:
        for case in cases_of(source, operators.name_of(key), 4):
            evidence = on.evidence(case)
            if rule := evidence.broken_rule:
                refused[key] = rule
            referenced |= {key} if not evidence.gaps else set()
    assert refused == {}
    assert len(referenced) >= 280


@pytest.mark.parametrize("generator", ["operators", "graphs"])
def test_a_stored_recipe_gives_the_same_case_in_a_new_source(examiner, generator):
    on = examiner(NEW_CPU)
    fresh, pairs = source_for(Plan(on.runtime, 0), [on]), drawn(on, 96, generators=(generator,))
    assert len(pairs) > 85
    for recipe, case in pairs:
        again = fresh.case(Recipe.from_json(json.loads(json.dumps(recipe.to_json()))))
        assert (again.serialized, again.settings) == (case.serialized, case.settings)
        assert repr(fingerprint(list(again.feeds.values()))) == repr(fingerprint(list(case.feeds.values())))


def test_graphs_are_valid_and_reach_control_flow_functions_sequences_and_computed_shapes(examiner):
    on = examiner(NEW_CPU)
    pairs = drawn(on, 200, generators=("graphs",))
    kinds = {node.domain or node.op_type for _, case in pairs for node in all_nodes(case.model)}
    assert {"If", "Loop", "Scan", "local", "SequenceConstruct"} <= kinds
    assert any(twist.how == "computed from shapes" for recipe, _ in pairs for twist in recipe.twists)
    assert {recipe.pattern for recipe, _ in pairs} == {"free graph", "grown pattern", "grown node test"}
    assert sum(bool(on.evidence(case).broken_rule) for _, case in pairs) <= 4


def test_single_nodes_reach_the_edges_of_shapes_values_and_slots(examiner):
    source = single_nodes(examiner(NEW_CPU))
    cases = cases_of(source, "Clip", 400)
    inputs = [case.feeds["input"] for case in cases if "input" in case.feeds]
    floats = np.concatenate([each.ravel() for each in inputs if each.dtype == np.float32])
    assert np.isnan(floats).any() and np.isinf(floats).any() and (np.signbit(floats) & (floats == 0)).any()
    assert any(each.dtype == np.int64 and ((each > 2**31) & (each < 2**33)).any() for each in inputs)
    assert {0, 1} <= {each.size for each in inputs} and max(each.size for each in inputs) > 1024
    slots = {tuple(map(bool, case.model.graph.node[0].input)) for case in cases}
    assert {(True,), (True, False, False), (True, False, True), (True, True, True)} <= slots
    assert {case.model.opset_import[0].version for case in cases} >= {7, 11, 12, 13}


def test_an_operator_without_an_entry_is_drawn_from_its_schema_and_judged_by_its_function_body(examiner, monkeypatch):
    on = examiner(NEW_CPU)
    monkeypatch.delitem(operators.all_entries(), ("", "Softsign"))
    monkeypatch.delitem(own_kernels(), ("", "Softsign"), False)
    cases = [each for each in cases_of(single_nodes(on), "Softsign", 20) if each.model.opset_import[0].version > 18]
    traces = [len(on.evidence(case).arbiter.evaluation.trace) for case in cases]
    assert len(traces) > 3 and min(traces) > 1


def test_named_generators_draw_nothing_else(examiner):
    on = examiner(NEW_CPU)
    pairs = drawn(on, 300, generators=("padded_window",))
    chained = {twist.how[0] for recipe, _ in pairs for twist in recipe.twists if twist.kind == "chain"}
    assert chained == {recipe.pattern for recipe, _ in pairs} == {"padded_window"}
    assert {case.model.graph.node[0].op_type for _, case in drawn(on, 32, operators=("Tile",))} == {"Tile"}


def test_a_run_on_one_operator_says_what_it_tested(tmp_path):
    run = ortfuzz("run", "--ort", NEW_CPU, "--operator", "Trilu", "--cases", 96, "--seed", 0, "--out", tmp_path)
    assert (run.data["operators_tested"], len(run.data["operators_known"])) == (["Trilu"], 311)
    forms = run.data["operator_forms"]["Trilu"]
    assert {"float", "int64"} <= {*forms["types"]} and forms["attributes"] == ["upper"]
    assert forms["slots"] == ["k absent", 'k named ""', "k present"]
    assert "Trilu was tested with" in run.text


def test_an_unknown_operator_is_refused_with_a_near_one(tmp_path):
    run = ortfuzz("run", "--ort", NEW_CPU, "--operator", "Resise", "--out", tmp_path)
    assert run.status == 2 and "did you mean 'Resize'" in run.text


def test_graphs_grow_from_a_folder_of_models_without_their_names(examiner, tmp_path):
    saved(tmp_path / "m.onnx", "g (float[2,3] secret) => (float[2,3] y) { t = Cosh(secret)  y = Atan(t) }")
    pairs = drawn(examiner(NEW_CPU), 64, generators=("graphs",), seeds=extract_seeds([tmp_path]))
    grown = [case for recipe, case in pairs if recipe.pattern == "grown model"]
    assert grown and all({"Cosh", "Atan"} & {node.op_type for node in case.model.graph.node} for case in grown)
    assert not any(b"secret" in case.serialized for case in grown)


def test_the_entry_in_the_manual_is_the_one_in_use():
    example = (ROOT / "docs/extending.md").read_text().split("```python\n")[2].split("```")[0]
    entries = "".join(path.read_text() for path in (ROOT / "generators/operators/entries").glob("*.py"))
    assert example[example.index("@operator") :] in entries
    assert len(example.splitlines()) < 20


def test_invented_inputs_suit_the_entry():
    case = case_of(
        "g (float[4,6] x, int64[2] s, int64[1] k) => (float[a,b] y, int64[a,b] i) { t = Tile(x, s)  y, i = TopK(t, k) }"
    )
    assert case_types(case).broken_rule is None
    assert not Arbiter(case).evaluation.gaps
    variance = case_of(
        "g (float[2,3] x, float[3] s, float[3] b, float[3] m, float[3] v) => (float[2,3] y) { y = BatchNormalization(x, s, b, m, v) }"
    )
    assert (variance.feeds["v"] >= 0).all()


def test_an_index_past_the_end_breaks_a_named_rule_however_many_there_are():
    model = model_of("g (float[3] x, int64[40] i) => (float[40] y) { y = Gather(x, i) }")
    with pytest.raises(InvalidGraph, match="indices must be from -3 to 2"):
        Arbiter(Case(model, {"x": np.zeros(3, np.float32), "i": np.arange(40) % 4}))


def judge(text, actual, **feeds):
    arbiter = Arbiter(Case(model_of(text), {name: np.array(each, np.float32) for name, each in feeds.items()}))
    return arbiter.judge("y", np.array(actual, np.float32)).verdict


def test_infinite_inputs_are_judged():
    leaky = "g (float[2] x) => (float[2] y) { y = LeakyRelu<alpha = 0.5>(x) }"
    assert judge(leaky, [np.inf, -np.inf], x=[np.inf, -np.inf]) is Verdict.CLEAN
    assert judge(leaky, [np.nan, -np.inf], x=[np.inf, -np.inf]) is Verdict.FAILS


def test_only_the_elements_that_depend_on_an_open_nan_are_spared():
    pool, x = (
        "g (float[1,1,4] x) => (float[1,1,2] y) { y = MaxPool<kernel_shape = [2], strides = [2]>(x) }",
        [[[np.nan, 1, 2, 3]]],
    )
    assert judge(pool, [[[1, 3]]], x=x) is judge(pool, [[[np.nan, 3]]], x=x) is Verdict.CLEAN
    assert judge(pool, [[[1, 2]]], x=x) is Verdict.FAILS


def test_an_exact_tie_is_judged_and_one_after_arithmetic_is_not():
    assert judge("g (float[2] x) => (float[2] y) { y = Round(x) }", [3, 40], x=[2.5, 40]) is Verdict.FAILS
    assert (
        judge("g (float[2] x) => (float[2] y) { r = Sqrt(x)  y = Round(r) }", [3, 40], x=[6.25, 1600]) is Verdict.CLEAN
    )


def test_the_reference_passes_onnx_node_tests_but_for_the_exceptions_in_the_manual():
    manual = (ROOT / "docs/extending.md").read_text().partition("### Node tests that it does not pass")[2]
    listed = [
        each.rstrip("*")
        for row in manual.splitlines()
        if row.startswith("| `test_")
        for each in row.split("|")[1].split("`")[1::2]
    ]
    faults = {
        name: fault
        for name, case in node_tests().items()
        if "expanded" not in name and (fault := reference_fault(case))
    }
    assert [name for name, fault in faults.items() if fault.startswith("refused")] == []
    assert {name: fault for name, fault in faults.items() if not name.startswith(tuple(listed))} == {}
    assert [each for each in listed if not any(name.startswith(each) for name in faults)] == []


def test_a_model_that_bends_a_rule_is_still_judged(examiner):
    text = "g (float[3] x) => (float[3] y) <float[1] low = {0.5}> { y = Clip(x, low) }"
    evidence = examiner(NEW_CPU).examine(case_of(text))
    assert "min" in evidence.broken_rule
    assert assess(evidence).witnesses == {"the float64 reference": ["y"]}


def test_an_operator_that_onnx_lacks_does_not_hide_what_onnx_refuses(examiner):
    text = (
        "g (string[{}] x, float[2] w) => (string[c,d] y, float[2] v) {{ v = MemcpyToHost(w)  y = StringNormalizer(x) }}"
    )
    feeds = {"x": np.array([["a"]], object), "w": np.ones(2, np.float32)}
    valid, refused = (examiner(NEW_CPU).evidence(Case(model_of(text.format(each)), feeds)) for each in ("1,b", "a,b"))
    assert valid.broken_rule is None
    assert "StringNormalizer" in refused.broken_rule


def test_a_run_that_names_no_source_opens_with_patterns_and_goes_on_with_kernels(examiner):
    on = examiner(NEW_CPU)
    source = source_for(Plan(on.runtime, 0), [on])
    early, late = (sum(source.seeks_edges(source.draw(0, at + n)) for n in range(1024)) for at in (0, 3200))
    assert (early, late) == (128, 960)


@pytest.mark.parametrize("name", ["float8e4m3fn", "float8e5m2", "float4e2m1", "int4"])
def test_inputs_are_invented_for_narrow_types(name):
    values = case_of(f"g ({name}[64] x) => (float[64] y) {{ y = Cast<to = 1>(x) }}", 23).feeds["x"].astype(np.float32)
    assert np.isfinite(values).all() and len(np.unique(values)) > 1


def test_a_seed_that_is_older_than_the_entries_is_not_grown(examiner):
    kernels = kernels_of([examiner(NEW_CPU)])
    seed = case_of("g (float[2] x) => (float[2] y) { y = Identity(x) }", opset=4)
    with pytest.raises(InvalidGraph, match="older than the entries"):
        spliced(seed, kernels, Grower(kernels), Choices(Recipe("grown model"), random.Random(0)))


def test_a_probe_is_made_once_and_again_after_very_many_others(examiner):
    probed = []
    kernels = Kernels(examiner(NEW_CPU).runtime.capabilities, lambda model: probed.append(model) or Support.RUNS)
    for identity in (0, 0, *range(1, 20_000), 0):
        assert kernels.support(identity, lambda identity=identity: identity) is Support.RUNS
    assert probed == [*range(20_000), 0]


def test_opsets_share_the_signature_of_one_version_and_no_other():
    signatures = [standard_signature("Relu", "", opset) for opset in (6, 12, 13, 14, 21)]
    assert [each.since for each in signatures] == [6, 6, 13, 14, 14]
    assert len(set(map(id, signatures))) == 3
