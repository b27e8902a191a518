"""Options that a user types, and settings that come in a file."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import (
    HARMLESS,
    INTEGER_RECIPROCAL,
    NEW,
    NEW_CPU,
    OLD_CPU,
    case_of,
    crasher_of,
    ortfuzz,
    run_repro,
    runtime_for,
    saved,
    stored,
)

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.harness import INFO
from ortfuzz.fuzz.harness.vetting import vet
from ortfuzz.fuzz.store import onnx_layout
from ortfuzz.fuzz.store.cpp_source import cpp_test
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators.case import Settings
from ortfuzz.oracles.outcome import ON_HOST


@pytest.fixture
def opened(tmp_path):
    """Call it with the fields of a request for the subject."""

    def subject_of(path=None, **options):
        with open_subject(Request(path or saved(tmp_path / "m.onnx", HARMLESS), **options)) as subject:
            return subject

    return subject_of


@pytest.fixture(scope="module")
def bug(examiner):
    return crasher_of(examiner(NEW_CPU), case_of(INTEGER_RECIPROCAL))


def with_settings(bug, settings):
    return replace(bug, case=replace(bug.case, settings=settings))


@pytest.mark.parametrize(
    ("option", "logged"),
    [
        ("intra_op_num_threads=3", "intra_op_param:OrtThreadPoolParams { thread_pool_size: 3"),
        ("session.intra_op_num_threads=3", "intra_op_param:OrtThreadPoolParams { thread_pool_size: 3"),
        ("enable_mem_pattern=false", "enable_mem_pattern:0"),
        ("enable_mem_reuse=0", "enable_mem_reuse:0"),
        ("enable_cpu_mem_arena=False", "enable_cpu_mem_arena:0"),
        ("use_deterministic_compute=true", "use_deterministic_compute:1"),
        ("execution_mode=ExecutionMode.ORT_PARALLEL", "execution_mode:1"),
        ("execution_mode=parallel", "inter_op_param:OrtThreadPoolParams { thread_pool_size: 4"),
        ("execution_order=PRIORITY_BASED", "execution_order:PRIORITY_BASED"),
    ],
)
def test_an_attribute_reaches_the_session(examiner, opened, option, logged):
    session = examiner(NEW_CPU).harness.session
    assert logged not in session(opened().case, ON_HOST, severity=INFO).log
    assert logged in session(opened(session_options=[option]).case, ON_HOST, severity=INFO).log


def test_attributes_and_dimensions_go_wherever_a_crasher_does(bug, opened, tmp_path):
    settings = Settings(attributes={"intra_op_num_threads": "3", "execution_mode": "ORT_PARALLEL"})
    crasher = stored(tmp_path, with_settings(bug, replace(settings, free_dimensions={"n": "2"})))
    assert opened(crasher.path).case.settings == crasher.case.settings
    assert '"intra_op_num_threads": "3"' in (crasher.path / "README.md").read_text()
    assert "options.execution_mode = ort.ExecutionMode.ORT_PARALLEL" in (crasher.path / "repro.py").read_text()
    assert "AssertionError" in run_repro(runtime_for(NEW_CPU), crasher.path).stderr
    assert json.loads(onnx_layout.files_of(crasher.case)[onnx_layout.SETTINGS])["attributes"] == settings.attributes
    for line in ("intra_op_param.thread_pool_size = 3;", "ExecutionMode::ORT_PARALLEL;", '{"n", FreeDimension'):
        assert line in cpp_test(crasher, crasher.case).text


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("nonsense=1", "has no session option 'nonsense'"),
        ("intra_op_threads=2", "did you mean 'intra_op_num_threads'"),
        ("disable_prepacking=1", "did you mean 'session.disable_prepacking'"),
        ("session.disable_prepackin=1", "did you mean 'session.disable_prepacking'"),
        ("ep.cuda.nonsense=1", "has no session option"),
        ("session.disable_prepacking=true", "takes 0 or 1"),
        ("session.dynamic_block_base=many", "takes an integer"),
        ("intra_op_num_threads=-1", "takes a number"),
        ("enable_mem_reuse=perhaps", "takes true or false"),
        ("execution_mode=fast", "ORT_SEQUENTIAL or ORT_PARALLEL"),
        ("execution_order=MEMORY_EFFICIENT", "refuses the session option execution_order"),
        ("graph_optimization_level=0", "tries every level"),
        ("session.optimized_model_filepath=x.onnx", "overwrite"),
        ("optimization.disable_specified_optimizers=PadFusion", "did you mean 'Pad_Fusion'"),
    ],
)
def test_a_session_option_that_would_do_nothing_is_refused(opened, option, words):
    with pytest.raises(BadInput, match=words):
        vet(opened(session_options=[option]).typed, runtime_for(NEW_CPU))


def test_a_key_is_known_however_the_build_keeps_it(opened):
    whole, in_pieces = "session.disable_prepacking=1", "session.use_memory_mapped_ort_model=0"
    in_provider, composed = "ep.cuda.runtime_fusion.unit_swish=1", "ep.cudaexecutionprovider.use_tf32=0"
    optimizers = "optimization.disable_specified_optimizers=GeluApproximation,EliminateSlice;NchwcTransformer"
    vet(opened(session_options=[whole, in_pieces, in_provider, composed, optimizers]).typed, runtime_for(NEW))


def test_a_key_has_to_suit_one_of_several_builds(caplog):
    newer = Settings({"session.strict_workspace_verification": "1"})
    vet(newer, runtime_for(OLD_CPU), runtime_for(NEW_CPU))
    assert f"{OLD_CPU} has no session option" in caplog.text
    with pytest.raises(BadInput, match="strict_workspace_verification"):
        vet(newer, runtime_for(OLD_CPU))


@pytest.mark.parametrize(
    ("build", "option", "words"),
    [(NEW_CPU, "use_tf32=1", "CPU provider alone"), (NEW, "use_tf23=1", "mean 'use_tf32'"), (NEW, "use_tf32=x", "=x")],
)
def test_a_provider_option_that_would_do_nothing_is_refused(opened, build, option, words):
    with pytest.raises(BadInput, match=words):
        vet(opened(provider_options=[option]).typed, runtime_for(build))


@pytest.mark.parametrize("command", [["check"], ["bisect"], ["compare", "--baseline", OLD_CPU]], ids=lambda c: c[0])
def test_a_command_refuses_an_unknown_option(tmp_path, command):
    run = ortfuzz(*command, saved(tmp_path / "m.onnx", HARMLESS), "--ort", NEW_CPU, "--session-option", "nonsense=1")
    assert (run.status, "'nonsense'" in run.data["error"]) == (2, True)


def test_inputs_fit_a_free_dimension(opened, tmp_path):
    subject = opened(free_dimensions=["n=5"])
    assert subject.case.settings.free_dimensions == {"n": "5"}
    assert {case.feeds["x"].shape for case in subject.cases().values()} == {(5, 3)}
    np.savez(tmp_path / "in.npz", x=np.ones((2, 3), np.float32))
    for options, words in [
        ({"inputs": tmp_path / "in.npz", "free_dimensions": ["n=5"]}, "size 2 for 'n'"),
        ({"shapes": ["n=2"], "free_dimensions": ["n=5"]}, "size 2 for 'n'"),
        ({"free_dimensions": ["nn=5"]}, "did you mean 'n'"),
        ({"free_dimensions": ["n=-1"]}, "NAME=SIZE"),
    ]:
        with pytest.raises(BadInput, match=words):
            opened(**options)
