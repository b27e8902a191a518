"""The store keeps what it is given, and what it writes is faithful and inert."""

import ast
import errno
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import (
    HOSTILE,
    INTEGER_RECIPROCAL,
    NEW,
    NEW_CPU,
    OLD_CPU,
    PADDED_MAX_POOL,
    case_of,
    catalog_for,
    crasher_of,
    hostile,
    ortfuzz,
    run_repro,
    stored,
)

from ortfuzz.fuzz.builds import cache
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.report.model_source import model_source, value_source
from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.fuzz.store.npz import load_npz, npz_bytes
from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.pattern_source import PatternSource
from ortfuzz.generators.protos import copy_of
from ortfuzz.oracles.outcome import Verdict


@pytest.fixture
def crasher(examiner):
    return crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL))


def bloated(crasher):
    model = copy_of(crasher.case.model)
    model.doc_string = "padding"
    return replace(
        crasher,
        case=replace(crasher.case, model=model),
        record=replace(crasher.record, upstream="https://example.invalid/1"),
    )


def test_a_crasher_is_replaced_only_by_a_smaller_one_and_keeps_its_link(tmp_path, crasher):
    store = Store(tmp_path)
    assert [store.add([each])[0][1] for each in (bloated(crasher), replace(crasher), bloated(crasher))] == [
        True,
        False,
        False,
    ]
    (kept,) = store.read().crashers
    assert (kept.case.serialized, kept.finding) == (crasher.case.serialized, crasher.finding)
    assert kept.record.upstream == "https://example.invalid/1"


@pytest.mark.parametrize(
    ("function", "fails_at"), [*(("fsync", n) for n in range(5)), *(("rename", n) for n in range(3))]
)
def test_a_failure_at_any_write_leaves_one_whole_crasher(tmp_path, crasher, monkeypatch, function, fails_at):
    stored(tmp_path, bloated(crasher))
    real, calls = getattr(os, function), iter(range(99))

    def failing(*arguments):
        if next(calls) >= fails_at:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OrtfuzzError, match="No space left"):
        patch.setattr(os, function, failing)
        stored(tmp_path, crasher)
    (kept,) = Store(tmp_path).read().crashers
    assert len(list(kept.path.iterdir())) == 5


def test_a_newer_format_is_refused_by_name(tmp_path, crasher):
    path = stored(tmp_path, crasher).path / "finding.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    with pytest.raises(BadInput, match="format 99"):
        load_crasher(path.parent)


@given(seed=st.integers(0, 2**32))
def test_source_and_npz_rebuild_a_case_exactly(examiner, tmp_path_factory, seed):
    catalog = catalog_for(examiner(NEW_CPU))
    case = catalog.case(
        PatternSource(catalog, ["gqa", "four_bit_weights", "relabelled_twice", "whole_slice", "rms_norm"]).draw(seed, 0)
    )
    if case:
        scope = {
            "np": np,
            "onnx": onnx,
            "T": onnx.TensorProto,
            "helper": onnx.helper,
            "numpy_helper": onnx.numpy_helper,
        }
        scope |= {"node": onnx.helper.make_node, "value": onnx.helper.make_tensor_value_info}
        scope["array"] = lambda dtype, shape, values: np.array(
            values, onnx.helper.tensor_dtype_to_np_dtype(dtype)
        ).reshape(shape)
        assert onnx.printer.to_text(eval(model_source(case.model), scope)) == onnx.printer.to_text(case.model)
        (path := tmp_path_factory.mktemp("npz") / "x.npz").write_bytes(npz_bytes(case.feeds))
        feeds = load_npz(path, case.model)
        assert {k: (v.dtype, v.tolist()) for k, v in feeds.items()} == {
            k: (v.dtype, v.tolist()) for k, v in case.feeds.items()
        }


def test_hostile_names_stay_text_in_the_script_the_readme_and_the_path(examiner, tmp_path, crasher):
    folder = stored(tmp_path, hostile(crasher)).path
    assert folder.parent.parent == tmp_path
    assert HOSTILE in [
        node.value for node in ast.walk(ast.parse((folder / "repro.py").read_text())) if isinstance(node, ast.Constant)
    ]
    results = [run_repro(examiner(OLD_CPU).runtime, folder, *flags) for flags in ([], ["--disable"])]
    assert ("Not equal to tolerance" in results[0].stderr, results[1].returncode) == (True, 0)
    assert "<script" not in MarkdownIt().render((folder / "README.md").read_text())
    assert set(read_folder(folder).crashers[0].case.feeds) == set(hostile(crasher).case.feeds)


def test_replay_remembers_and_a_muted_crasher_fails_no_run(tmp_path, crasher):
    folder = stored(tmp_path, crasher).path

    def replayed(build):
        run = ortfuzz("replay", tmp_path, "--ort", build)
        return run.status, [each["state"] for each in run.findings + run.data["fixed"]]

    assert [replayed(build) for build in (OLD_CPU, NEW_CPU, OLD_CPU)] == [
        (0, ["known"]),
        (0, ["fixed"]),
        (1, ["regressed"]),
    ]
    assert (
        ortfuzz("mark", folder, "--mute", "accepted", "--upstream", "https://example.invalid/7", as_json=False).status
        == 0
    )
    assert [replayed(build) for build in (NEW_CPU, OLD_CPU)] == [(0, ["fixed"]), (0, ["regressed"])]
    assert "example.invalid/7" in (folder / "README.md").read_text()


def test_a_folded_duplicate_is_kept_as_a_variant_and_never_new_again(examiner, tmp_path, crasher):
    store, other = Store(tmp_path), crasher_of(examiner(OLD_CPU), case_of(INTEGER_RECIPROCAL))
    kept, folded = stored(tmp_path, crasher).path, stored(tmp_path, replace(other)).path
    assert ortfuzz("mark", kept, "--same-as", kept, as_json=False).status == 2
    assert ortfuzz("mark", folded, "--same-as", kept, as_json=False).status == 0
    assert store.add([other])[0][1] is False
    (group,) = store.read().crashers
    assert [each.finding for each in (group, *group.variants)] == [crasher.finding, other.finding]


def test_pytest_treats_open_bugs_as_strict_expected_failures(examiner, tmp_path, crasher):
    stored(tmp_path, crasher_of(examiner(OLD_CPU), case_of(INTEGER_RECIPROCAL)))
    folder = stored(tmp_path, crasher).path

    def summary(build, *options):
        command = [sys.executable, "-m", "pytest", "-q", *options, f"--ort={build}", "."]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()[-1]

    assert summary(OLD_CPU).startswith("2 xfailed")
    assert summary(NEW_CPU, "-n", "2").startswith("1 failed, 1 xfailed")
    ortfuzz("bisect", folder, "--from", "1.31.1", "--to", "1.32.0")
    assert summary(NEW_CPU).startswith("1 passed, 1 xfailed")


def test_a_model_that_only_cuda_refuses_still_shows_once_it_is_saved(examiner, tmp_path):
    text = "g (uint8[2] x) => (float[2] y) <float s = {0.5}> { n = Cast<to = 21>(x)  y = DequantizeLinear(n, s) }"
    folder = stored(tmp_path, crasher_of(examiner(NEW), case_of(text, opset=21))).path
    crasher = load_crasher(folder)
    assert (crasher.finding.culprit, crasher.finding.symptom.target.level) == ("MemcpyFromHost", "disable")
    assert recheck(examiner(NEW), crasher).verdict is Verdict.FAILS


def test_a_script_keeps_sparse_weights_and_large_integers_in_maps():
    model = case_of("g (float[2] x) => (float[2] y) { y = Relu(x) }").model
    values, indices = (onnx.numpy_helper.from_array(each, "w") for each in (np.float32([3]), np.int64([1])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2]))
    scope = {"onnx": onnx, "T": onnx.TensorProto, "helper": onnx.helper, "node": onnx.helper.make_node}
    scope["value"] = onnx.helper.make_tensor_value_info
    assert eval(model_source(model), scope).graph.sparse_initializer == model.graph.sparse_initializer
    assert eval(value_source({1: 2**53 + 1})) == {1: 2**53 + 1}


def test_prune_leaves_nothing_of_what_ortfuzz_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTFUZZ_CACHE", str(tmp_path))
    for section in ("surveys", "blocks", "emulators", "plugins", "node-tests"):
        cache.entry(section, "some", lambda folder: (folder / "file").write_text("content"))
    assert ortfuzz("builds", "prune", env={}).data == {"builds": [], "bytes": 0, "cache": str(tmp_path)}
