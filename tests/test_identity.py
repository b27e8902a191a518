"""Which findings are one cause: as a pure function, and in a store."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version
from support import (
    HARMLESS,
    INTEGER_RECIPROCAL,
    NEW_CPU,
    OLD_CPU,
    PADDED_MAX_POOL,
    case_of,
    crasher_of,
    ortfuzz,
    stored,
)

from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.store.merging import merge_stores
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.frames import Frame
from ortfuzz.oracles.likeness import Variant, groups
from ortfuzz.oracles.outcome import Outcome, Status, Target
from ortfuzz.oracles.registry import sightings
from ortfuzz.oracles.symptom import Kind, Symptom

COUNT = "This is an invalid model. The sum of input arg count is not equal to size of input defs in node ({})"
DANGLING = "Invalid model. Node input 'd' is not a graph input, initializer, or output of a previous node."
ASSERTION = "SIGABRT: Assertion '__n < this->size()' failed"
SYMPTOMS = [(Kind.MISMATCH, ""), (Kind.CRASH, "SIGSEGV"), (Kind.LOAD_FAILURE, DANGLING), (Kind.RUN_FAILURE, "No")]


def finding(kind, themes, message="", optimizer="Fusion", **more):
    return Finding(Symptom(kind, Target("cpu", "basic"), message), (optimizer,), pattern="p", themes=themes, **more)


def together(*findings):
    return len(groups(Variant(str(at), each) for at, each in enumerate(findings))) == 1


findings = st.builds(
    lambda symptom, themes, optimizer, outline: finding(
        symptom[0], tuple(sorted(themes)), symptom[1], optimizer, outline=outline
    ),
    st.sampled_from(SYMPTOMS),
    st.sets(st.sampled_from("abc")),
    st.sampled_from(["Fusion", "Other"]),
    st.sampled_from(["", "Add", "Mul"]),
)
builds = st.sampled_from([((), ()), (("1",), ()), (("1",), ("2",)), (("1", "2"), ())])
variants = st.lists(st.tuples(findings, builds), max_size=12).map(
    lambda drawn: [Variant(str(at), each, (), *map(frozenset, where)) for at, (each, where) in enumerate(drawn)]
)


@given(variants, st.randoms())
def test_any_order_gives_the_same_groups_and_loses_no_variant(drawn, random):
    found = groups(drawn)
    assert groups(random.sample(drawn, len(drawn))) == found
    assert sorted(name for group in found for name in group) == sorted(each.name for each in drawn)


@given(variants)
def test_a_group_has_one_place_and_no_build_that_tells_its_variants_apart(drawn):
    for group in groups(drawn):
        members = [each for each in drawn if each.name in group]
        assert len({each.finding.code for each in members}) == 1
        assert not any(one.bad & other.good for one in members for other in members)


@settings(max_examples=15)
@given(st.lists(findings, min_size=2, max_size=7), st.randoms())
def test_any_order_of_arrival_or_merging_gives_a_store_the_same_groups(tmp_path_factory, drawn, random):
    def partition(store):
        leaders = store.read().crashers
        return sorted(sorted(each.finding.keys for each in (leader, *leader.variants)) for leader in leaders)

    bugs = [Bug(each, case_of(HARMLESS), Record("cpu@1")) for each in drawn]
    whole, shuffled, first, second, merged = (Store(tmp_path_factory.mktemp("store")) for _ in range(5))
    whole.add(bugs)
    for bug in random.sample(bugs, len(bugs)):
        shuffled.add([bug])
        random.choice([first, second]).add([bug])
    for source in (second, first):
        merge_stores([source], merged)
    assert partition(shuffled) == partition(merged) == partition(whole)
    assert {tuple(keys) for group in partition(whole) for keys in group} == {tuple(each.keys) for each in drawn}


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (finding(Kind.MISMATCH, ("perm",)), finding(Kind.MISMATCH, ("perm",), optimizer="FusionL2"), True),
        (finding(Kind.MISMATCH, ("perm",)), finding(Kind.RUN_FAILURE, ("perm",), "Dimension mismatch"), True),
        (finding(Kind.MISMATCH, ("perm",)), finding(Kind.MISMATCH, ("perm", "rank")), True),
        (finding(Kind.MISMATCH, ("perm",)), finding(Kind.MISMATCH, ("alpha",)), False),
        (finding(Kind.MISMATCH, ("perm",)), finding(Kind.CRASH, ("perm",), "SIGSEGV"), False),
        (finding(Kind.MISMATCH, ("perm",)), finding(Kind.MISMATCH, ("perm",), optimizer="Other"), False),
        (finding(Kind.MISMATCH, ()), finding(Kind.MISMATCH, ("perm",)), False),
        (
            finding(Kind.LOAD_FAILURE, ("a",), COUNT.format("")),
            finding(Kind.LOAD_FAILURE, ("b",), COUNT.format("n")),
            True,
        ),
        (finding(Kind.CRASH, ("a",), ASSERTION), finding(Kind.CRASH, ("b",), ASSERTION), True),
        (finding(Kind.CRASH, ("a",), "SIGSEGV"), finding(Kind.CRASH, ("b",), "SIGSEGV"), False),
        (
            finding(Kind.MISMATCH, ("a",), operator="QGemm"),
            finding(Kind.MISMATCH, ("a",), optimizer="Other", operator="QGemm"),
            True,
        ),
        (
            finding(Kind.MISMATCH, ("a",), trigger=("Pow's operands",)),
            finding(Kind.MISMATCH, ("b",), trigger=("Pow's operands",)),
            True,
        ),
        (
            finding(Kind.MISMATCH, ("a",), trigger=("Pow's operands",)),
            finding(Kind.MISMATCH, ("b",), trigger=("Sub's operands",)),
            False,
        ),
    ],
)
def test_what_is_evidence_of_one_cause(first, second, same):
    assert together(first, second) is same


def test_a_case_that_needs_the_twists_of_two_causes_does_not_join_them():
    assert not together(*(finding(Kind.MISMATCH, themes) for themes in (("a",), ("a", "b"), ("b",))))


def test_operators_that_share_a_kernel_share_its_causes():
    def wrong(operator):
        return Finding(Symptom(Kind.MISMATCH, Target("cuda", "disable"), ""), operator=operator, pattern="p")

    others = ("SimplifiedLayerNormalization", "BatchNormalization")
    assert [together(wrong("LayerNormalization"), wrong(each)) for each in others] == [True, False]


def test_a_bare_signal_that_an_older_store_holds_as_a_key_joins_nothing():
    crashes = [Variant(theme, finding(Kind.CRASH, (theme,), "SIGSEGV"), ["Fusion says SIGSEGV"]) for theme in "ab"]
    assert groups(crashes) == [["a"], ["b"]]


def test_two_messages_from_one_case_are_two_sightings():
    def seen(on_cuda):
        evidence = Evidence(replace(case_of(HARMLESS), feeds=None), Version("1.32"))
        for provider, message in (("cpu", DANGLING), ("cuda", on_cuda)):
            target = Target(provider, "basic")
            evidence.outcomes[target.baseline] = Outcome(target.baseline, Status.OK, True)
            evidence.outcomes[target] = Outcome(target, Status.ERROR, False, message)
        return len(sightings(evidence, Counter()))

    assert (seen(DANGLING), seen(COUNT.format(""))) == (1, 2)


def test_a_variant_that_outlives_its_groups_fix_becomes_a_crasher_of_its_own(examiner, tmp_path):
    fixed, live = (crasher_of(examiner(OLD_CPU), case_of(text)) for text in (PADDED_MAX_POOL, INTEGER_RECIPROCAL))
    live.record.keys = fixed.finding.keys
    leader = stored(tmp_path, fixed)
    assert stored(tmp_path, live).id == leader.id
    run = ortfuzz("replay", tmp_path, "--ort", NEW_CPU)
    assert [each["id"] for each in run.data["fixed"]] == [leader.id]
    assert [(each["optimizers"], each["state"]) for each in run.findings] == [(["DivMulFusion"], "known")]
    assert len(list(tmp_path.glob("*/finding.json"))) == 2


def test_a_finding_with_the_keys_of_a_fixed_crasher_is_new(examiner, tmp_path):
    options = ("--ort", NEW_CPU, "--generator", "times_reciprocal", "--cases", 100, "--seed", 1)
    fixed = crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL))
    found = ortfuzz("run", *options, "--out", tmp_path / "first").findings
    fixed.record.keys = [key for each in Store(tmp_path / "first").read().all for key in each.record.keys]
    stored(tmp_path / "second", fixed)
    run = ortfuzz("run", *options, "--out", tmp_path / "second")
    assert [each["state"] for each in run.findings] == ["new"] * len(found) != []


def test_two_crashes_with_nothing_but_a_signal_and_a_wiring_in_common_both_keep_their_repro(tmp_path):
    crash = Finding(Symptom(Kind.CRASH, Target("cpu", "basic"), "SIGSEGV"), ("Fusion",), outline="Add, Relu")
    cases = [case_of(HARMLESS.replace("n,", f"{size},")) for size in (0, 1, 1)]
    Store(tmp_path).add([Bug(crash, case, Record("cpu@1")) for case in cases])
    assert len(Store(tmp_path).read().all) == 2


KERNELS = "onnxruntime/core/providers/cpu/"


def crash(operator, themes, *places, message="SIGSEGV", kind=Kind.CRASH):
    stack = tuple(Frame("onnxruntime.so", offset, file and KERNELS + file) for file, offset in places)
    return in_kernel(operator, themes, kind, message, stack=stack)


def in_kernel(operator, themes, kind=Kind.MISMATCH, message="", outline="", **more):
    symptom = Symptom(kind, Target("cpu", "disable"), message, **more)
    return Finding(symptom, operator=operator, pattern=operator, themes=themes, outline=outline)


def refusal(operator, themes, place, raiser=None, words="no"):
    message = (
        f"Non-zero status code returned while running {raiser or operator} node. /x/{KERNELS}{place} void f() {words}"
    )
    return in_kernel(operator, themes, Kind.RUN_FAILURE, message)


HERE, CALLER, HEAP = ("a/a.cc", 1), (None, 7), "SIGABRT: free(): invalid pointer"


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (crash("A", ("x",), HERE, CALLER), crash("A", ("y",), HERE, (None, 8)), True),
        (crash("A", ("x",), HERE, CALLER), crash("If", ("y",), HERE, CALLER), True),
        (crash("A", ("x",), HERE, CALLER), crash("B", ("x",), HERE, (None, 8)), False),
        (crash("A", ("x",), HERE, CALLER, message="SIGFPE"), crash("B", ("y",), HERE, message="SIGFPE"), True),
        (crash("A", ("x",), HERE, kind=Kind.HANG), crash("B", ("y",), ("a/a.cc", 2), kind=Kind.HANG), True),
        (crash("A", ("x",), HERE, CALLER), crash("A", ("y",), ("a/a.cc", 2), CALLER), False),
        (crash("A", ("x",), HERE), crash("A", ("x",), ("a/a.cc", 2)), True),
        (crash("If", ("x",), HERE), crash("If", ("x",), ("b/b.cc", 2)), False),
        (crash("A", ("x",), HERE, CALLER, message=HEAP), crash("B", ("y",), HERE, CALLER, message=HEAP), False),
        (refusal("A", ("x",), "a/a.cc:9"), refusal("B", ("y",), "a/a.cc:9"), True),
        (refusal("A", ("x",), "a/a.cc:9"), refusal("A", ("x",), "a/a.cc:90", words="never"), False),
        (refusal("A", ("x",), "a/a.cc:9"), refusal("A", ("y",), "a/a.cc:10"), True),
        (refusal("A", ("x",), "a/a.cc:9"), refusal("A", ("x",), "a/b.cc:9"), False),
        (crash("A", (), CALLER, HERE, message="SIGFPE"), crash("B", (), CALLER, ("b/b.cc", 2), message="SIGFPE"), True),
        (crash("A", (), CALLER, HERE), crash("B", (), CALLER, ("b/b.cc", 2)), False),
        (crash("A", (), CALLER, (None, 8)), crash("B", (), CALLER, (None, 8)), True),
        (refusal("A", ("x",), "a/a.cc:9", "Add"), refusal("B", ("x",), "a/a.cc:9", "Add"), False),
        (in_kernel("ReduceSum", ("axes negative",)), in_kernel("ArgMax", ("axes negative", "rank")), True),
        (in_kernel("ReduceSum", ("NaN",)), in_kernel("ReduceMax", ("NaN",)), False),
        (in_kernel("A", ("x",)), in_kernel("A", ("x", "zero size")), False),
        (in_kernel("A", ("NaN",), outline="A"), in_kernel("A", ("zero size",), outline="A"), False),
    ],
    ids=[
        "one address in one culprit",
        "one address and caller, however it is blamed",
        "a helper that two callers misuse",
        "a helper that divides by zero",
        "a loop, wherever it is stopped",
        "two addresses",
        "two instances of a template",
        "two files",
        "where the allocator notices damage",
        "one line that two kernels share",
        "two lines",
        "a macro on two lines",
        "the same words in two files",
        "a helper with no file that divides by zero",
        "the same helper with a bad pointer",
        "one stack with no file, however it is blamed",
        "a kernel that refuses what two others made",
        "siblings share their shapes",
        "but not their arithmetic",
        "the path for empty tensors",
        "special values against none",
    ],
)
def test_what_a_place_in_ort_says_of_a_cause(first, second, same):
    assert together(first, second) is same


def test_addresses_and_lines_of_two_builds_neither_join_nor_part():
    def count(first, second):
        return len(groups([Variant("a", first, build="cpu@1"), Variant("b", second, build="cpu@2")]))

    assert count(crash("A", ("x",), HERE, CALLER), crash("B", ("y",), HERE, CALLER)) == 2
    assert count(refusal("A", ("x",), "a/a.cc:9"), refusal("A", ("x",), "a/a.cc:90")) == 1


@pytest.mark.parametrize(
    ("operator", "need", "same"),
    [("Max", "big", True), ("Min", "big", True), ("Add", "big", False), ("Max", "NaN", False)],
)
def test_cases_that_need_the_same_of_kindred_operators_are_one_cause(operator, need, same):
    first = replace(in_kernel("Max", ("one theme",)), needs=("Max", "big"))
    assert together(first, replace(in_kernel(operator, ("another",)), needs=(operator, need))) is same


@pytest.mark.parametrize(
    ("stray", "operators", "same"), [(True, "Pad", True), (True, "Add", False), (False, "Pad", False)]
)
def test_tidying_that_uncovers_a_kernels_complaint_joins_it(stray, operators, same):
    outline = f"Sub, {operators} in float with wiring 0"
    uncovered = finding(Kind.LOAD_FAILURE, ("a",), "bad axes", "ConstantFolding", stray=stray, outline=outline)
    assert together(in_kernel("Pad", ("b",), Kind.LOAD_FAILURE, "bad axes"), uncovered) is same
