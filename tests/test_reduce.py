"""The reducer, against a fake test and against real releases."""

import sys
from pathlib import Path

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    NEW,
    NEW_CPU,
    OLD,
    OLD_CPU,
    PADDED_MAX_POOL,
    case_of,
    catalog_for,
    crasher_of,
    ortfuzz,
    recipe,
    saved,
    source_for,
)

from ortfuzz.fuzz.cause.blame import blame
from ortfuzz.fuzz.investigate.isolate import resized
from ortfuzz.fuzz.investigate.same_finding import SameFinding
from ortfuzz.fuzz.reduce.problem import Problem, node_count, size
from ortfuzz.fuzz.reduce.reducer import reduce
from ortfuzz.fuzz.reduce.values import observe
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.validator import checker_error
from ortfuzz.oracles.registry import symptoms


def chain(ops):
    body = "  ".join(f"v{at + 1} = {op}(v{at})" for at, op in enumerate(ops))
    return case_of(f"secret (float[4,8] v0) => (float[4,8] v{len(ops)}) {{ {body} }}")


def holds_both(case):
    return {"Sin", "Cos"} <= {node.op_type for node in case.model.graph.node} and checker_error(case.model) is None


@settings(max_examples=20)
@given(st.permutations(["Sin", "Cos", *["Abs", "Neg", "Relu"] * 6]), st.integers(1, 3))
def test_two_needles_anywhere_are_all_that_is_left_whatever_the_jobs(ops, jobs):
    case = chain(ops)
    before, steps = case.serialized, []
    best = reduce(Problem(case, [holds_both] * jobs, observe, on_progress=steps.append)).case
    assert sorted(node.op_type for node in best.model.graph.node) == ["Cos", "Sin"]
    assert {array.shape for array in best.feeds.values()} == {(1, 1)}
    assert best.serialized == reduce(Problem(case, [holds_both], observe)).case.serialized
    assert list(map(size, steps)) == sorted(map(size, steps), reverse=True)
    assert case.model.SerializeToString() == before
    assert b"secret" not in best.serialized


def test_a_stopped_reduction_keeps_the_best_so_far_and_says_so():
    steps = []
    reduction = reduce(
        Problem(chain(["Sin", "Cos", *["Abs"] * 30]), [holds_both], observe, lambda: bool(steps), steps.append),
        private=True,
    )
    assert not reduction.complete
    assert 2 < node_count(reduction.case) < 32
    assert "original weights" in reduction.notes[0]


@pytest.mark.parametrize("nest", ["an If", "a Loop", "a function"])
def test_it_enters_subgraphs_and_functions(examiner, nest):
    on = examiner(OLD_CPU)
    nested = catalog_for(on).case(recipe("padded_window", the_consumer="MaxPool").plus(Twist("nest", "", nest)))
    assert [node.op_type for node in crasher_of(on, nested).case.model.graph.node] == ["Pad", "MaxPool"]


def test_a_size_that_the_bug_needs_is_kept(examiner):
    on = examiner(OLD_CPU)
    twists = (Twist("size", "columns", 40), Twist("nest", "", "a constant If"))
    crasher = crasher_of(on, catalog_for(on).case(Recipe("matmul_add", twists)))
    branches = [each.g for each in crasher.case.model.graph.node[0].attribute]
    assert 128 <= max(len(tensor.raw_data) for graph in branches for tensor in graph.initializer) < 200


def test_heads_shrink_with_the_sizes_that_are_tied_to_them(examiner):
    on = examiner(OLD)
    big = recipe("gqa_rotary_block", there_is_no_past=True, the_head_size=64, the_hidden_size=32)
    crasher = crasher_of(on, catalog_for(on).case(big.plus(Twist("option", "(num_heads, kv_num_heads)", (4, 2)))))
    assert len(crasher.case.serialized) <= 748


def test_reduce_saves_a_crasher(tmp_path):
    run = ortfuzz("reduce", saved(tmp_path / "m.onnx", PADDED_MAX_POOL), "--ort", OLD_CPU, "--out", tmp_path / "store")
    assert (run.status, run.findings[0]["nodes"]) == (1, 2)
    assert {path.name for path in Path(run.findings[0]["path"]).iterdir()} == {
        "model.onnx",
        "inputs.npz",
        "finding.json",
        "repro.py",
        "README.md",
    }
    assert ortfuzz("reduce", tmp_path / "m.onnx", "--ort", NEW_CPU, "--out", tmp_path / "none").status == 0


@pytest.mark.parametrize("command", ["grep -q MaxPool", "! grep -q MaxPool {}"])
def test_the_users_own_check_may_use_either_convention(tmp_path, command):
    run = ortfuzz("reduce", saved(tmp_path / "m.onnx", PADDED_MAX_POOL), "--check", command, "--out", tmp_path / "out")
    assert [node.op_type for node in onnx.load(Path(run.data["path"], "model.onnx")).graph.node] == ["MaxPool"]


def test_a_check_that_cannot_run_is_refused(tmp_path):
    run = ortfuzz(
        "reduce", saved(tmp_path / "m.onnx", PADDED_MAX_POOL), "--check", f"{sys.executable}-absent", "--out", tmp_path
    )
    assert run.status == 2
    assert "cannot be run" in run.text


def test_sizes_that_go_together_shrink_through_the_pattern(examiner):
    on = examiner(NEW)
    catalog, exposed = catalog_for(on), recipe("bert_attention").plus(Twist("dtype", "dtype", "float16"))
    case = catalog.case(exposed)
    finding = blame(on, case, symptoms(on.examine(case))[0])
    smaller = resized(source_for(on), exposed, case, SameFinding(on, case, finding))
    assert len(smaller.serialized) < 0.85 * len(case.serialized)
    assert on.ask(smaller, finding.symptom)


def test_a_reduction_keeps_to_the_first_of_two_optimizers_that_make_one_mistake(examiner):
    twists = Twist("opset", "opset", 24), Twist("attribute", "LayerNormalization", ("axis", 1))
    crasher = crasher_of(examiner(NEW), catalog_for(examiner(NEW)).case(recipe("embeddings").plus(*twists)))
    assert crasher.finding.optimizers == ("EmbedLayerNormFusion", "SkipLayerNormFusion")
