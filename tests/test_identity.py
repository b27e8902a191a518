"""Which bugs are one cause: by experiment, and by the place where ORT dies."""

from dataclasses import replace

import pytest
from support import INTEGER_RECIPROCAL, NEW_CPU, OLD_CPU, PADDED_MAX_POOL, case_of, crasher_of, explained

from ortfuzz.fuzz.cause.experiment import specimen_of
from ortfuzz.fuzz.cause.explaining import explain, keeping_clear
from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.cause.known import Known, may_share_a_fault
from ortfuzz.fuzz.cause.likeness import agree, die_alike
from ortfuzz.generators.conditions import Condition
from ortfuzz.generators.conditions.attributes import input_given
from ortfuzz.oracles.frames import Frame
from ortfuzz.oracles.outcome import ON_HOST, Target
from ortfuzz.oracles.symptom import Kind, Symptom

DILATED = 'auto_pad = "SAME_UPPER", dilations = [2], kernel_shape = [2]'
SHRINK = "g () => (int64[?] y) <int64[{}] a = {{{}}}> {{ y = Shrink{}(a) }}"


def pool(attributes, values="1, 2, 3, 4, 5, 6"):
    return case_of(f"g () => (float[?,?,?] y) <float[1,1,6] x = {{{values}}}> {{ y = MaxPool<{attributes}>(x) }}")


def test_a_cause_explains_another_case_that_needs_its_conditions(examiner):
    on = examiner(NEW_CPU)
    other = case_of("""g (float[2,3,7,5] x) => (float[?,?,?,?] y) {
        y = MaxPool<auto_pad = "SAME_LOWER", dilations = [3, 2], kernel_shape = [2, 2]>(x) }""")
    cause, seen = crasher_of(on, pool(DILATED)).finding, explained(on, other)
    assert explain(on, seen.case, seen.finding, [cause]).cause is cause


def test_a_cause_whose_conditions_hold_but_are_not_needed_explains_nothing(examiner):
    on = examiner(NEW_CPU)
    real = explained(on, case_of(SHRINK.format(2, "9007199254740993, 1", "<lambd = 2.0>")))
    dilations = crasher_of(on, pool(DILATED)).finding.conditions[0]
    idle = replace(dilations, operator="Shrink", part="lambd", failing=(2.0,), passing=(None,))
    cause, rest, _ = explain(on, real.case, real.finding, [replace(real.finding, conditions=(idle,))])
    assert (cause, list(rest.model.graph.node[0].attribute)) == (None, [])


def test_a_narrower_crasher_that_no_longer_needs_its_other_condition_hides_no_broad_bug(examiner):
    on = examiner(NEW_CPU)
    broad = crasher_of(on, case_of(SHRINK.format(1, "9007199254740993", "")))
    case = case_of(SHRINK.format(1, "9007199254740993", "<lambd = 2.0>"))
    once = Condition("attribute", "Shrink", "lambd", (2.0,), (None,))
    narrow = replace(broad, case=case, finding=replace(broad.finding, conditions=(*broad.finding.needs, once)))
    assert Known(on).cause_of(broad, [narrow]) is None


def test_a_cause_with_no_conditions_explains_only_its_own_graph(examiner):
    on = examiner(NEW_CPU)
    bug = crasher_of(on, pool(DILATED))
    bare = replace(bug, finding=replace(bug.finding, conditions=()))
    other = replace(bare, finding=replace(bare.finding, outline=bare.finding.outline._replace(digest="another")))
    assert [Known(on).cause_of(each, [bare]) for each in (bare, other)] == [bare, None]


def test_two_bugs_of_one_kernel_stay_apart(examiner):
    on, text = examiner(NEW_CPU), "g (float[{}] x) => (float[{}] y) {{ y = LRN<size = {}>(x) }}"
    bugs = [crasher_of(on, case_of(text.format(*each))) for each in [("1,2,2", "?,?,?", 3), ("1,1,1,1", "?,?,?,?", 2)]]
    assert [Known(on).cause_of(new, [stored]) for stored, new in (bugs, bugs[::-1])] == [None, None]


def test_one_name_in_a_list_is_a_condition_and_explains_no_other_name(examiner):
    on = examiner(NEW_CPU)
    text = """g () => (float[?,?,?,?] y) <float[1,1,1] x = {{{}}}, float[1,1,1] w = {{1}}> {{
        y = RNN<hidden_size = 1, activations = ["{}"]>(x, w, w) }}"""
    bugs = [crasher_of(on, case_of(text.format(*each))) for each in [(0.5, "ThresholdedRelu"), (400, "Softplus")]]
    assert bugs[0].finding.title.endswith("when activations has ThresholdedRelu")
    assert [Known(on).cause_of(new, [stored]) for stored, new in (bugs, bugs[::-1])] == [None, None]


def test_a_bug_that_needs_only_a_slot_is_not_laid_on_the_input_in_it(examiner):
    on, text = examiner(NEW_CPU), "g (float[1,2] x, float[2] w) => (float[?,?] y) {{ y = LayerNormalization({}) }}"
    cases = [case_of(text.format(inputs)) for inputs in ("x, w, w", 'x, w, ""', "x, w")]
    (given,) = (each for each in input_given(specimen_of(on, cases[0])))
    assert [edit().model for _, edit in given.edits] == [cases[2].model, cases[1].model]
    count = Condition("input_count", "LayerNormalization", "", (3,), (2,), "{operator}")
    assert [count.holds(specimen_of(on, each)) for each in cases] == [True, True, False]
    assert count.words() == "LayerNormalization has more than 2 inputs"


def test_what_only_moves_a_value_off_a_near_tie_is_no_condition(examiner):
    case = case_of(
        """g () => (uint8[?] y) <float16[1] x = {48235}, float16 s = {11264}, uint8 z = {128}> {
        y = QuantizeLinear(x, s, z) }""",
        21,
    )
    needs = crasher_of(examiner("gpu@1.27.0"), case).finding.firm_needs
    assert [each.words() for each in needs] == ["x is float16"]


def test_an_output_that_is_left_off_or_unnamed_is_one_condition(examiner):
    text = """g (float[1,1,8] q, float[1,1,2,8] past) => (float[?,?,?] y) <int32[1] seen = {{1}}, int32 total = {{2}}> {{
        {} = com.microsoft.GroupQueryAttention<kv_num_heads = 1, num_heads = 1>(q, q, q, past, past, seen, total) }}"""
    found = [crasher_of(examiner(NEW_CPU), case_of(text.format(each))).finding for each in ("y", 'y, "", ""')]
    assert [[each.words() for each in one.firm_needs] for one in found] == [["output present_key is not asked for"]] * 2


def test_a_mode_that_was_only_tried_against_the_default_admits_no_other():
    lone = Condition("attribute", "Op", "mode", ("a",), (None,))
    assert [each.admits("b") for each in (lone, replace(lone, passing=(None, "c")))] == [False, True]


def test_two_operators_are_one_place_only_if_they_run_the_same_code(examiner):
    on, text = (
        examiner(NEW_CPU),
        "g () => (int64[?] y) <int64[2] a = {{9007199254740993, 9007199254740993}}> {{ y = {}(a) }}",
    )
    total, mean, shrink = (crasher_of(on, case_of(text.format(name))) for name in ("ReduceSum", "ReduceMean", "Shrink"))
    # Shrink is given the same conditions, and undoing them mends it too. Only its code is another.
    alike = tuple(each.about("Shrink", "ReduceSum") for each in total.finding.conditions)
    alike = replace(alike[0], part=24)
    wide = replace(total, finding=replace(total.finding, conditions=(alike.about("ReduceSum", "Shrink"),)))
    assert Known(on).cause_of(mean, [total]) is total
    assert shrink.finding.conditions == (alike,)
    assert Known(on).cause_of(shrink, [wide]) is None


def test_two_kernels_that_refuse_in_the_same_words_and_code_have_one_cause(examiner):
    text = """g (float[1,1,2,1] x) => (float[?,?,?,?] y) {{
        y = {}<auto_pad = "SAME_UPPER", kernel_shape = [1, 1], strides = [2, 2]>(x) }}"""
    first, second = (crasher_of(examiner(NEW_CPU), case_of(text.format(name))) for name in ("MaxPool", "AveragePool"))
    assert Known(examiner(NEW_CPU)).cause_of(second, [first]) is first


def test_two_kernels_of_a_device_are_not_joined_by_the_hosts_blocks(examiner):
    text = "g () => (int64[?] y) <int64[2] a = {{9007199254740993, 9007199254740993}}> {{ y = {}(a) }}"
    found = [crasher_of(examiner(NEW_CPU), case_of(text.format(name))).finding for name in ("ReduceSum", "ReduceMean")]
    on_cuda = [replace(each, symptom=replace(each.symptom, target=Target("cuda", "disable"))) for each in found]
    assert (may_share_a_fault(*found), may_share_a_fault(*on_cuda)) == (True, False)


def test_a_reduction_keeps_clear_of_a_cause_that_does_not_explain_its_bug(examiner):
    on = examiner(NEW_CPU)
    real = explained(on, case_of(SHRINK.format(3, "9007199254740993, 1, 2", "")))
    (needed,) = crasher_of(on, real.case).finding.needs
    short = replace(needed, kind="size", part=0, failing=(1, 2), passing=(3,))
    is_clear = keeping_clear(on, real.case, real.finding, [replace(real.finding, conditions=(short,))])
    assert (is_clear(real.case), is_clear(case_of(SHRINK.format(2, "9007199254740993, 1", "")))) == (True, False)


def test_a_broad_condition_alone_lets_no_optimizers_bug_explain_a_wrong_result(examiner):
    on = examiner(OLD_CPU)
    seen = crasher_of(on, case_of(INTEGER_RECIPROCAL))
    (broad,) = (each for each in seen.finding.conditions if each.kind == "element_type")
    assert explain(on, seen.case, seen.finding, [replace(seen.finding, conditions=(broad,))]).cause is None


def test_a_stored_bug_explains_nothing_on_a_build_that_has_fixed_it(examiner):
    fixed, live = (crasher_of(examiner(OLD_CPU), case_of(text)) for text in (PADDED_MAX_POOL, INTEGER_RECIPROCAL))
    assert Known(examiner(NEW_CPU)).cause_of(live, [live]) is live
    assert Known(examiner(NEW_CPU)).cause_of(live, [replace(fixed, finding=live.finding)]) is None


def test_a_bug_from_an_older_store_gets_its_conditions_when_it_is_near(examiner):
    on = examiner(NEW_CPU)
    old = crasher_of(on, pool(DILATED))
    old = replace(old, finding=replace(old.finding, conditions=None))
    assert Known(on).cause_of(explained(on, pool(DILATED.replace("[2],", "[3],"))), [old]) is old


KERNELS = "onnxruntime/core/providers/cpu/"
HERE, CALLER, HEAP = ("a/a.cc", 1), (None, 7), "SIGABRT: free(): invalid pointer"


def in_kernel(operator, kind=Kind.MISMATCH, message="", **more):
    return Finding(Symptom(kind, ON_HOST, message, **more), piece=Piece(Role.KERNEL, operator))


def in_optimizer(name, kind=Kind.MISMATCH, message=""):
    return Finding(Symptom(kind, Target("cpu", "basic"), message), (name,))


def crash(operator, *places, message="SIGSEGV", kind=Kind.CRASH):
    stack = tuple(Frame("onnxruntime.so", offset, file and KERNELS + file) for file, offset in places)
    return in_kernel(operator, kind, message, stack=stack)


def refusal(operator, place, raiser=None, words="no"):
    prefix = f"Non-zero status code returned while running {raiser or operator} node. Name:'' Status Message:"
    return in_kernel(operator, Kind.RUN_FAILURE, f"{prefix} /x/{KERNELS}{place} void f() {words}")


DEATHS = {
    "one address and caller, however it is blamed": (crash("A", HERE, CALLER), crash("If", HERE, CALLER), True),
    "a helper that two callers misuse": (crash("A", HERE, CALLER), crash("B", HERE, (None, 8)), False),
    "a helper that divides by zero": (
        crash("A", HERE, CALLER, message="SIGFPE"),
        crash("B", HERE, message="SIGFPE"),
        True,
    ),
    "a loop, wherever it is stopped": (
        crash("A", HERE, kind=Kind.HANG),
        crash("B", ("a/a.cc", 2), kind=Kind.HANG),
        True,
    ),
    "two addresses": (crash("A", HERE, CALLER), crash("A", ("a/a.cc", 2), CALLER), False),
    "where the allocator notices damage": (crash("A", HERE, message=HEAP), crash("B", HERE, message=HEAP), False),
    "a helper with no file, and a bad pointer": (crash("A", CALLER, HERE), crash("B", CALLER, ("b/b.cc", 2)), False),
    "one stack with no file": (crash("A", CALLER, (None, 8)), crash("B", CALLER, (None, 8)), True),
    "a bare signal": (crash("A"), crash("A"), False),
}


@pytest.mark.parametrize("name", DEATHS)
def test_which_deaths_are_one_cause(name):
    first, second, same = DEATHS[name]
    assert die_alike(first, second) is same


PLACES = {
    "one line that two kernels share": (refusal("A", "a/a.cc:9"), refusal("B", "a/a.cc:9"), True),
    "two complaints of one kernel": (refusal("A", "a/a.cc:9"), refusal("A", "a/a.cc:90", words="never ever"), False),
    "a kernel that refuses what two others made": (
        refusal("A", "a/a.cc:9", "Add"),
        refusal("B", "a/a.cc:9", "Add"),
        False,
    ),
    "a kernel's refusal and its wrong value": (refusal("A", "a/a.cc:9"), in_kernel("A"), False),
    "two kernels": (in_kernel("ReduceSum"), in_kernel("ReduceMax"), False),
    "one optimizer at two levels": (in_optimizer("Fusion"), in_optimizer("FusionL2"), True),
    "two ways that a broken graph shows": (
        in_optimizer("Fusion"),
        in_optimizer("Fusion", Kind.RUN_FAILURE, "no"),
        True,
    ),
    "an optimizer's crash": (in_optimizer("Fusion"), in_optimizer("Fusion", Kind.CRASH, "SIGSEGV"), False),
    "a fusion that tidying only led to": (
        in_optimizer("ConstantFolding"),
        replace(in_optimizer("Fusion"), optimizers=("Fusion", "ConstantFolding")),
        False,
    ),
    "two fusions that each go wrong": (
        in_optimizer("Fusion"),
        replace(in_optimizer("Other"), optimizers=("Other", "Fusion"), jointly=True),
        False,
    ),
    "a fusion, and a kernel that it brings in": (
        in_optimizer("Fusion"),
        replace(in_optimizer("Fusion"), piece=Piece(Role.KERNEL, "Fused")),
        False,
    ),
    "two optimizers": (in_optimizer("Fusion"), in_optimizer("Other"), False),
}


@pytest.mark.parametrize("name", PLACES)
def test_which_places_and_effects_agree(name):
    first, second, same = PLACES[name]
    assert (agree(first, second), agree(second, first)) == (same, same)
