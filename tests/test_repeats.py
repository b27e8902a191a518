"""A drawn node whose bug is known is counted without being isolated again, and no other is."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support import NEW_CPU, case_of, crasher_of

from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.sources import source_for
from ortfuzz.fuzz.cause.experiment import Experiment, Trial
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.likeness import refuse_alike, same_cause
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.investigate.investigator import KNOWN, Investigator
from ortfuzz.generators.case import Case
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Kind, Symptom


def sightings_of(on, source, kind):
    for recipe in (source.draw(0, index) for index in range(600)):
        case = source.case(recipe)
        seen = symptoms(on.examine(case)) if case else []
        yield from (Sighting(case, each, recipe) for each in seen if each.kind == kind and not each.optimized)


@pytest.mark.parametrize(("operator", "kind"), [("NonZero", "mismatch"), ("Squeeze", "run-failure")])
def test_a_second_sighting_is_a_repeat_only_of_its_own_cause(examiner, operator, kind):
    on = examiner(NEW_CPU)
    source, elsewhere = (source_for(Plan(on.runtime, 0, operators=(name,)), [on]) for name in (operator, "LpPool"))
    first, second = itertools.islice(sightings_of(on, source, kind), 2)
    investigator = Investigator([on], source)
    known, before = [investigator.shrink(investigator.locate(first)).finding], on.harness.sessions
    assert (investigator.unexplained(second, known), investigator.discarded[KNOWN]) == (None, 1)
    assert on.harness.sessions - before < 12
    assert investigator.unexplained(second, [])
    assert Investigator([on], elsewhere).unexplained(next(sightings_of(on, elsewhere, "mismatch")), known)


def normalized(shape, values):
    case = case_of(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = MeanVarianceNormalization<axes = [0]>(x) }}")
    return replace(case, feeds={"x": np.float32(values)})


def encoded(keys, fed):
    values = [float(at) for at in range(len(keys))]
    node = f"y = ai.onnx.ml.LabelEncoder<keys_int64s = {keys}, values_floats = {values}>(x)"
    case = case_of(f"g (int64[1] x) => (float[1] y) {{ {node} }}")
    case.model.opset_import[2].version = 4
    return Case(case.model, {"x": np.int64([fed])})


@pytest.mark.parametrize(
    ("first", "second", "ending"),
    [
        (normalized("1", [1.4]), normalized("2,2", [[0.3, 0], [-0.7, 0]]), "X is the same all along the axes"),
        (encoded([1, 2, 1], 1), encoded([2**40, 7, 7, 2**40], 2**40), "its table has a key twice"),
    ],
)
def test_a_cause_that_other_values_show_again_is_known_by_what_they_have_in_common(examiner, first, second, ending):
    on = examiner(NEW_CPU)
    known = crasher_of(on, first).finding
    assert known.title.endswith(ending)
    sighting = Sighting(second, symptoms(on.examine(second))[0])
    assert Investigator([on]).unexplained(sighting, []) and not Investigator([on]).unexplained(sighting, [known])


def test_two_refusals_in_the_words_of_shared_code_are_two_causes_if_they_turn_on_other_operands(examiner):
    cubic = 'g (%s[1,1,2,2] x) => (%s[?,?,?,?] y) <float[4] s = {1, 1, 2, 2}> { y = Resize<mode = "cubic">(x, "", s) }'
    cropped = """g (float[1,2] x, float16[4] roi) => (float[?,?] y) <int64[2] n = {2, 4}> {
        y = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, "", n) }"""
    texts = cubic % ("int32", "int32"), cubic % ("uint8", "uint8"), cropped
    first, alike, other = (crasher_of(examiner(NEW_CPU), case_of(each)).finding for each in texts)
    assert refuse_alike(first, other)
    assert (same_cause(first, alike), same_cause(first, other)) == (True, False)


def test_a_trial_on_a_provider_that_the_build_lacks_proves_nothing(examiner):
    case = normalized("1", [1.4])
    finding = Finding(Symptom(Kind.LOAD_FAILURE, Target("cuda", "basic"), "refused"))
    assert Experiment(examiner(NEW_CPU), case, finding)(case) == Trial()
