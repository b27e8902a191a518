"""The public Python API."""

import pytest
from support import NEW_CPU, OLD_CPU, PADDED_MAX_POOL, ROOT, saved

from ortfuzz.fuzz import api
from ortfuzz.generators import value


def test_check_names_the_culprit_on_a_build_that_has_the_bug(tmp_path):
    model = str(saved(tmp_path / "m.onnx", PADDED_MAX_POOL))
    old, new = (api.check(model, ort=build) for build in (OLD_CPU, NEW_CPU))
    assert (old.fault, [each.optimizers for each in old.findings]) == ("ort", [("Pad_Fusion",)])
    assert (new.fault, new.findings) == ("none", [])


def test_crashers_reads_a_store():
    assert {each.finding.culprit for each in api.crashers(ROOT / "corpus")} == {"GroupQueryAttentionFusion"}


def test_what_released_patterns_import_is_still_there():
    from ortfuzz.generators.case import Array, Feeds, InvalidGraph

    assert (Array, Feeds, issubclass(InvalidGraph, Exception)) == (value.Array, value.Feeds, True)


def test_bad_input_raises_our_error(tmp_path):
    for call in (lambda: api.check(tmp_path / "no"), lambda: api.check("m", cuda="x"), lambda: api.crashers("no")):
        with pytest.raises(api.OrtfuzzError):
            call()
