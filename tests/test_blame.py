"""The culprit is the code at fault, and not whatever led there."""

from dataclasses import replace

import numpy as np
import onnx.parser
from support import NEW, NEW_CPU, OLD_CPU, PADDED_MAX_POOL, case_of, catalog_for, crasher_of, explained, recipe

from ortfuzz.fuzz.cause.blame import blame
from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.examine.examiner import Answer
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.generators.case import Case
from ortfuzz.generators.feeds import invent_feeds
from ortfuzz.generators.recipe import Twist
from ortfuzz.oracles.excuses import KNOWN_LIMIT
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.registry import screened, symptoms

# The CPU alone has this MatMulInteger, so both devices read `a`.
SPLIT_OVER_DEVICES = """g (uint8[1,1] a) => (int32[1,1] e, uint8[1,1] f) <uint8[1,1] a = {33}, uint8[1,1] b = {80}> {
    e = MatMulInteger(a, b)  f = Abs(a) }"""
GATHERED_STRINGS = recipe("between_transposes", the_node_between_the_Transposes="Gather").plus(
    Twist("dtype", "dtype", "string")
)


def test_a_wrong_rewrite_is_the_optimizers_alone(examiner):
    finding = crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL)).finding
    assert (finding.optimizers, finding.kernel) == (("Pad_Fusion",), None)


def test_a_right_rewrite_into_a_wrong_kernel_names_the_kernel(examiner):
    on = examiner(OLD_CPU)
    empty = catalog_for(on).case(recipe("quantized_product").plus(Twist("size", "axis -1", 0)))
    finding = crasher_of(on, empty).finding
    assert (finding.optimizers, finding.kernel) == (("QDQSelectorActionTransformer",), "QLinearMatMul")


def test_dry_cuda_sees_a_mandatory_pass_lose_a_fed_initializer(examiner):
    case = replace(case_of(SPLIT_OVER_DEVICES), feeds={"a": np.uint8([[10]])})
    assert [each.target.level for each in symptoms(examiner(NEW).examine(case))] == ["disable"]
    crasher = crasher_of(examiner(NEW), case)
    assert (crasher.finding.culprit, crasher.finding.optimizers) == ("MemcpyTransformer", ())
    assert recheck(examiner(NEW), crasher).verdict is Verdict.FAILS


def test_a_kernels_cause_leaves_out_the_twists_that_only_led_to_it(examiner):
    on = examiner(OLD_CPU)
    twists = Twist("dtype", "dtype", "float16"), Twist("opset", "opset", 21)
    long_way = recipe("where_not").plus(*twists, Twist("edge", "Where", (1, "a Q/DQ pair in int8", False)))
    finding = crasher_of(on, long_way).finding
    assert (finding.culprit, "x is float16" in finding.title) == ("QuantizeLinear", True)
    assert "Where" not in finding.title


def test_a_size_that_only_set_the_scene_is_left_out_of_the_cause(examiner):
    on = examiner(NEW)
    empty = recipe("biased_skip_layer_norm").plus(Twist("size", "axis -3", 0), Twist("axis", "w", (2, 1)))
    assert explained(on, empty).finding.origin.themes == ("operand shape",)


def test_a_fed_constant_that_only_changes_a_value_is_named_for_the_value(examiner):
    on, twists = examiner(NEW), (Twist("computed", "c2_1", "Identity"), Twist("form", "c2_1_fed", "overridable"))
    fed = recipe("layer_norm").plus(*twists)
    assert explained(on, fed).finding.origin.themes == ("operand value",)


def test_a_kernels_title_says_what_its_reduced_node_needs(examiner):
    on = examiner(NEW)
    title = crasher_of(on, GATHERED_STRINGS).finding.title
    assert title == "Gather on CPU gives a wrong result when data is string"


def test_a_subgraph_that_a_kernels_bug_does_not_need_takes_no_blame(examiner):
    on = examiner(NEW)
    nested = GATHERED_STRINGS.plus(Twist("nest", "", "an If"))
    case = catalog_for(on).case(nested)
    assert explained(on, nested).finding.culprit == "Gather"
    assert crasher_of(on, case).finding.culprit == "Gather"


def test_a_pass_that_returns_an_error_is_blamed_and_not_the_one_that_prepared_for_it(examiner):
    case = case_of("""g (float[2,0] a) => (float[?,?] y) <float[0,4] b = {}, float s = {0.0625}> {
        q = QuantizeLinear(b, s)  d = DequantizeLinear(q, s)  y = MatMul(a, d) }""")
    symptom = symptoms(examiner(NEW).examine(case))[0]
    assert blame(examiner(NEW), case, symptom).optimizers == ("QDQSelectorActionTransformer", "ConstantFolding")


def test_a_fusion_inside_the_provider_is_named_and_not_the_node_that_completes_it(examiner):
    on, name = examiner(NEW), "convolution_with_history"
    case = catalog_for(on).case(recipe(name).plus(Twist("chain", "then", (name, "follows with the same weights"))))
    assert blame(on, case, symptoms(on.examine(case))[0]).culprit == "The causal_conv_with_state fusion"


def test_dry_cuda_goes_on_judging_what_it_found_after_a_gpu_has_confirmed_it(examiner):
    crasher = crasher_of(examiner(NEW), replace(case_of(SPLIT_OVER_DEVICES), feeds={"a": np.uint8([[10]])}))
    crasher.record.confirm("some GPU")
    assert recheck(examiner(NEW), crasher).verdict is Verdict.FAILS
    crasher.record.shows_dry = False
    assert recheck(examiner(NEW), crasher).detail == "it needs a GPU"


def test_a_kernel_that_refuses_a_valid_node_is_known_again_by_its_words(examiner):
    on, case = examiner(NEW), case_of('g (float[2,1] x) => (float[2] y) { y = Squeeze(x, "") }')
    evidence = on.examine(case)
    (error,) = symptoms(evidence)
    assert error.kind == "run-failure"
    bug = Bug(Finding(error, piece=Piece(Role.KERNEL, "Squeeze")), case, Record("gpu@1.32.0"))
    assert recheck(on, bug).verdict is Verdict.FAILS
    assert recheck(on, replace(bug, finding=Finding(replace(error, message="Other words")))).result == "another failure"


def test_a_pass_that_trips_over_an_earlier_ones_wrong_shape_is_not_blamed(examiner):
    case = case_of("""g (float[1] a, float[2,1] b) => (float[?] y) <float two = {2}, float tiny = {0.01}, float[2] w = {1, 3}> {
        p = Pow(a, two)  m = ReduceMean<axes = [-1]>(p)  e = Add(m, tiny)  r = Sqrt(e)  n = Div(a, r)  s = Mul(n, w)
        t = Mul(s, two)  y = MatMul(t, b) }""")
    symptom = symptoms(examiner(NEW).examine(case))[0]
    assert symptom.at_load
    assert blame(examiner(NEW), case, symptom).optimizers == ("SimplifiedLayerNormFusion",)


def test_a_type_that_only_hid_a_case_from_the_cpu_is_left_out_of_the_cause(examiner):
    on = examiner(NEW)
    halved = recipe("layer_norm").plus(Twist("dtype", "dtype", "bfloat16"), Twist("broadcast", "c2_16", (1, 1, 1)))
    assert symptoms(on.examine(catalog_for(on).case(halved)))[0].target.provider == "cuda"
    assert explained(on, halved).finding.origin.themes == ("operand shape",)


def test_twin_passes_are_blamed_before_the_folding_that_prepared_for_them(examiner):
    case = case_of("""g () => (float[?,?] y) <float[1,2] a = {0.2, 0.4}, float s = {0.0625}, int8 z = {0}> {
        q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, "")  y = Transpose(d) }""")
    assert blame(examiner(NEW), case, symptoms(examiner(NEW).examine(case))[0]).place == ("TransposeOptimizer",)


def test_a_declared_limit_that_folding_only_uncovers_is_no_finding(examiner):
    on, twists = examiner(NEW), (Twist("empty", "empty", -1), Twist("edge", "product", (1, "an Identity", True)))
    empty = recipe("four_bit_matmul_add").plus(*twists)
    assert [explained(on, each) for each in (empty, catalog_for(on).case(empty))] == [None, None]


def test_a_kernels_limit_that_folding_only_uncovers_is_no_finding(examiner):
    case = case_of('g () => (float[1] y) <float[1] a = {1}> { y = Cast<to = 1, round_mode = "nearest">(a) }', 25)
    # CUDA's kernel takes it, and folding runs the host's.
    excused = {(each.target.provider, each.optimized): why for each, why in screened(examiner(NEW).examine(case))}
    assert excused == {("cpu", False): KNOWN_LIMIT, ("cuda", True): KNOWN_LIMIT}


def test_a_loop_that_a_crash_needs_is_blamed_and_not_a_node_of_its_body(examiner):
    case = case_of("""g (float[1] x) => (float[2,1] s) <int64 n = {2}> { "", s = Loop<body = b (int64 i, bool c, float[1] a) =>
        (bool d, float[1] e, float[1] f) { d = Identity(c)  e = Sin(a)  f = Abs(a) }>(n, "", x) }""")
    assert explained(examiner(NEW), case).finding.culprit == "Loop"


def test_any_mandatory_pass_is_blamed_for_its_wrong_rewrite(examiner):
    case = case_of("g (float[40] x) => (bool[40] y) { i = Cast<to = 6>(x)  y = Cast<to = 9>(i) }")
    assert explained(examiner("cpu@1.23.2"), case).finding.culprit == "RemoveDuplicateCastTransformer"


def test_a_kernel_that_trips_over_an_earlier_ones_wrong_shape_is_not_blamed(examiner):
    case = case_of("""g (float[1,1,4,4] x, float[1,1,4,4] b) => (float[?,?,?,?] y) {
        p = MaxPool<auto_pad = "SAME_UPPER", dilations = [2, 2], kernel_shape = [2, 2]>(x)  y = Add(p, b) }""")
    finding = explained(examiner(NEW), case).finding
    assert (finding.symptom.kind, finding.culprit) == ("run-failure", "MaxPool")


def test_a_kernel_is_blamed_from_inside_two_subgraphs(examiner):
    case = case_of("""g (float[1,1,4,4] x) => (float[?,?,?,?] y) <bool c = {1}> { y = If<
        then_branch = t () => (float[?,?,?,?] a) { a = If<
            then_branch = u () => (float[?,?,?,?] p) {
                m = MaxPool<auto_pad = "SAME_UPPER", dilations = [2, 2], kernel_shape = [2, 2]>(x)  p = Abs(m) },
            else_branch = v () => (float[?,?,?,?] q) { q = Neg(x) }>(c) },
        else_branch = e () => (float[?,?,?,?] b) { b = Neg(x) }>(c) }""")
    on = examiner(NEW_CPU)
    assert blame(on, case, symptoms(on.examine(case))[0]).culprit == "MaxPool"


def test_a_node_after_the_wrong_output_is_not_blamed(examiner, monkeypatch):
    case = case_of("""g (float[1,1,4,4] x) => (float[?,?,?,?] y, float[?,?,?,?] z) {
        y = MaxPool<auto_pad = "SAME_UPPER", dilations = [2, 2], kernel_shape = [2, 2]>(x)  z = Abs(x) }""")
    on = examiner(NEW_CPU)
    symptom = symptoms(on.examine(case))[0]
    # Memory that a kernel leaves unwritten can hold the right values in every part of a graph that is tried.
    monkeypatch.setattr(on, "ask", lambda part, _: Answer(Verdict.CLEAN, on.evidence(part)))
    assert blame(on, case, symptom).culprit == "MaxPool"


def test_an_operator_answers_for_the_function_body_that_ort_expands_it_into(examiner):
    text = "g (float[3,1,0] x, float[1] s, float[1] b) => (float[?,?,?] y) { n = GroupNormalization<num_groups = 1>(x, s, b)  y = Abs(n) }"
    on, case = examiner(NEW_CPU), case_of(text, 21)
    symptom = symptoms(on.examine(case))[0]
    assert "running Reshape node" in symptom.message
    assert blame(on, case, symptom).culprit == "GroupNormalization"


def test_a_kernel_that_an_error_names_is_blamed_though_its_body_cannot_run_alone(examiner):
    case = case_of("""g (float[1,2] x) => (float[?,?] y) <int64 n = {2}, bool c = {1}, int64 z = {0}> {
        s = SequenceConstruct(x, x)  t, y = Loop<body = b (int64 i, bool k, seq(float[1,2]) p) =>
            (bool o, seq(float[1,2]) q, float[?] a) {
                o = Identity(k)  q = Identity(p)  e = SequenceAt(p, z)  a = Squeeze(e, "") }>(n, c, s) }""")
    on = examiner(NEW_CPU)
    assert blame(on, case, symptoms(on.examine(case))[0]).culprit == "Squeeze"


def test_a_function_of_the_model_lends_no_name_to_a_culprit(examiner):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (uint4[1,2] x) => (uint4[2,1] y) { y = local.outer(x) }
        <domain: "local", opset_import: ["": 21]> inner (a) => (b) { b = Transpose(a) }
        <domain: "local", opset_import: ["": 21, "local": 1]> outer (a) => (b) { b = local.inner(a) }""")
    on, case = examiner(OLD_CPU), Case(model, invent_feeds(model, {})[0])
    assert blame(on, case, symptoms(on.examine(case))[0]).culprit == "A function call"


def test_a_pass_that_breaks_the_graph_without_a_word_answers_for_the_crash_of_a_later_one(examiner):
    text = """g (float[2,1,3] a, double[4,2] b) => (double[?,?,?] y) {
        t = Transpose<perm = [1, 0, 2]>(a)  c = Cast<to = 11>(t)  y = MatMul(b, c) }"""
    assert crasher_of(examiner(NEW_CPU), case_of(text)).finding.culprit == "MatmulTransposeFusion"


def test_orts_own_operator_answers_for_a_standard_node_that_refuses_its_inferred_shape(examiner):
    model = case_of("""g (uint8[?,?,?] a, uint8[?,?] w, float[?] b, float s, float[1,1,2] c) => (float[?,?,?] y) {
        p = com.microsoft.QAttention<num_heads = 1>(a, w, b, s, s)  y = Add(p, c) }""").model
    shapes = {"a": (1, 1, 2), "w": (2, 6), "b": (6,)}
    finding = crasher_of(examiner(NEW_CPU), Case(model, invent_feeds(model, shapes)[0])).finding
    assert finding.title.startswith("QAttention on CPU gives another shape than was inferred")


def test_a_mandatory_pass_answers_for_a_value_that_a_subgraph_then_misses(examiner):
    text = """g (float[2] x, bool c) => (float[?] y) { w = Cast<to = 11>(x)  n = Cast<to = 1>(w)
        y = If<then_branch = t () => (float[?] a) { a = Abs(n) },
            else_branch = e () => (float[?] b) { b = Neg(n) }>(c) }"""
    assert crasher_of(examiner(NEW_CPU), case_of(text)).finding.culprit == "RemoveDuplicateCastTransformer"
