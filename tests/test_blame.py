"""The culprit is the code at fault, and not whatever led there."""

from dataclasses import replace

import numpy as np
from support import NEW, OLD_CPU, PADDED_MAX_POOL, case_of, catalog_for, crasher_of, recipe

from ortfuzz.fuzz.campaign.isolate import isolate
from ortfuzz.fuzz.examine.blame import blame
from ortfuzz.fuzz.examine.recheck import Result, recheck_crasher
from ortfuzz.fuzz.reduce.finish import finish
from ortfuzz.generators.recipe import Twist
from ortfuzz.oracles.registry import distinct_bugs, symptoms

# The CPU alone has this MatMulInteger, so both devices read `a`.
SPLIT_OVER_DEVICES = """g (uint8[1,1] a) => (int32[1,1] e, uint8[1,1] f) <uint8[1,1] a = {33}, uint8[1,1] b = {80}> {
    e = MatMulInteger(a, b)  f = Abs(a) }"""


def test_a_wrong_rewrite_is_the_optimizers_alone(examiner):
    finding = crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL)).finding
    assert (finding.optimizers, finding.operator) == (("Pad_Fusion",), "")


def test_a_right_rewrite_into_a_wrong_kernel_names_the_kernel(examiner):
    on = examiner(OLD_CPU)
    empty = catalog_for(on).case(recipe("quantized_product").plus(Twist("size", "axis -1", 0)))
    finding = crasher_of(on, empty).finding
    assert (finding.optimizers, finding.operator) == (("QDQSelectorActionTransformer",), "QLinearMatMul")


def test_dry_cuda_sees_a_mandatory_pass_lose_a_fed_initializer(examiner):
    case = replace(case_of(SPLIT_OVER_DEVICES), feeds={"a": np.uint8([[10]])})
    assert [each.target.level for each in symptoms(examiner(NEW).examine(case))] == ["disable"]
    crasher = crasher_of(examiner(NEW), case)
    assert (crasher.finding.culprit, crasher.finding.optimizers) == ("MemcpyTransformer", ())
    assert recheck_crasher(examiner(NEW), crasher).result is Result.SAME


def test_a_kernels_cause_leaves_out_the_twists_that_only_led_to_it(examiner):
    on = examiner(OLD_CPU)
    twists = Twist("dtype", "dtype", "float16"), Twist("opset", "opset", 21)
    long_way = recipe("where_not").plus(*twists, Twist("edge", "Where", (1, "a Q/DQ pair in int8", False)))
    (symptom,) = symptoms(on.examine(catalog_for(on).case(long_way)))
    finding = isolate(on, catalog_for(on), long_way, symptom).finding
    assert (finding.culprit, finding.themes) == ("QuantizeLinear", ())
    assert "Where" not in finding.title


def test_a_size_that_only_set_the_scene_is_left_out_of_the_cause(examiner):
    on = examiner(NEW)
    empty = recipe("biased_skip_layer_norm").plus(Twist("size", "axis -3", 0), Twist("axis", "w", (2, 1)))
    (symptom,) = distinct_bugs(symptoms(on.examine(catalog_for(on).case(empty))))
    assert isolate(on, catalog_for(on), empty, symptom, thorough=True).finding.themes == ("operand shape",)


def test_a_fed_constant_that_only_changes_a_value_is_named_for_the_value(examiner):
    on, twists = examiner(NEW), (Twist("computed", "c2_1", "Identity"), Twist("form", "c2_1_fed", "overridable"))
    fed = recipe("layer_norm").plus(*twists)
    (symptom,) = distinct_bugs(symptoms(on.examine(catalog_for(on).case(fed))))
    assert isolate(on, catalog_for(on), fed, symptom).finding.themes == ("operand value",)


def test_a_kernels_title_says_what_its_reduced_node_is_given(examiner):
    on = examiner(NEW)
    strings = recipe("between_transposes", the_node_between_the_Transposes="Gather").plus(
        Twist("dtype", "dtype", "string")
    )
    case = catalog_for(on).case(strings)
    suspect = isolate(on, catalog_for(on), strings, symptoms(on.examine(case))[0])
    title = finish([on], catalog_for(on).case(suspect.recipe), suspect.finding).finding.title
    assert title.startswith("Gather on CPU gives a wrong result when it is given string[")


def test_a_wrong_result_that_needs_its_subgraph_is_laid_on_the_control_flow(examiner):
    on = examiner(NEW)
    strings = recipe("between_transposes", the_node_between_the_Transposes="Gather").plus(
        Twist("dtype", "dtype", "string")
    )
    nested = strings.plus(Twist("nest", "", "an If"))
    case = catalog_for(on).case(nested)
    symptom = symptoms(on.examine(case))[0]
    assert blame(on, case, symptom).culprit == "If"
    assert isolate(on, catalog_for(on), nested, symptom).finding.culprit == "Gather"
    assert crasher_of(on, case).finding.culprit == "Gather"


def test_a_fusion_inside_the_provider_is_named_and_not_the_node_that_completes_it(examiner):
    on, name = examiner(NEW), "convolution_with_history"
    case = catalog_for(on).case(recipe(name).plus(Twist("chain", "then", (name, "follows with the same weights"))))
    assert blame(on, case, symptoms(on.examine(case))[0]).culprit == "The causal_conv_with_state fusion"
