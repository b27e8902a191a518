"""Equal strings share an object, which keeps a long run's memory flat, and changes nothing else."""

import numpy as np
import pytest
from support import NEW_CPU, case_of

from ortfuzz.generators.case import Case

COUNT = 3000
SPELLING = {
    "Cast": f"g (int32[{COUNT}] x) => (string[{COUNT}] y) {{ y = Cast<to = 8>(x) }}",
    "StringConcat": f"g (int32[{COUNT}] x) => (string[{COUNT}] y) {{ s = Cast<to = 8>(x)  y = StringConcat(s, s) }}",
}


@pytest.mark.parametrize("graph", SPELLING.values(), ids=SPELLING)
def test_equal_strings_are_one_object_in_a_sessions_output_and_in_the_reference(examiner, graph):
    case = Case(case_of(graph, 20).model, {"x": np.arange(COUNT, dtype=np.int32) % 3 + 10})
    evidence = examiner(NEW_CPU).examine(case)
    results = [each.outputs["y"] for each in evidence.outcomes.values()]
    for texts in (*results, evidence.reference.evaluation.outputs["y"].values):
        assert (texts.size, len({*map(id, texts)}), len({*texts})) == (COUNT, 3, 3)
    assert results


def test_a_cases_digest_goes_by_its_feeds_names_and_content_and_not_by_their_objects():
    model, text = case_of("g (string[2] x) => (string[2] y) { y = Identity(x) }").model, "ab"

    def digest(name, *texts):
        return Case(model, {name: np.array(texts, object)}).digest

    assert digest("x", text, text) == digest("x", text, "".join(text[at] for at in (0, 1)))
    others = digest("x", "a", "bab"), digest("z", text, text), Case(model).digest, Case(model, {}).digest
    assert len({digest("x", text, text), *others}) == 5
