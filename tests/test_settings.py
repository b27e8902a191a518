"""Options that a user types, and settings that come in a file."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import (
    HARMLESS,
    INTEGER_RECIPROCAL,
    NEW,
    NEW_CPU,
    OLD_CPU,
    case_of,
    crasher_of,
    model_of,
    ortfuzz,
    run_repro,
    runtime_for,
    saved,
    stored,
)

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.errors import BadInput, DamagedCrasher
from ortfuzz.fuzz.harness.harness import INFO
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.harness.vetting import vet
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.fuzz.report.cpp_source import cpp_test
from ortfuzz.fuzz.store import onnx_layout
from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.fuzz.store.merging import merge_stores
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators import workspace_keys
from ortfuzz.generators.attention_backends import BACKENDS
from ortfuzz.generators.case import Settings
from ortfuzz.generators.patterns import all_patterns
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.refusals import why_refused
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
        assert line in cpp_test(crasher, crasher.id, crasher.case).text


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


STATS = "session.collect_node_memory_stats_to_file"


def received(folder, bug, settings, **changes):
    """A crasher whose record someone else wrote."""
    path = stored(folder, bug).path / "finding.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "settings": settings, **changes}))
    return path.parent


@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        ("config", STATS, "notes.txt"),
        ("config", "session.resource_cuda_partitioning_settings", "64,notes.txt"),
        ("config", "session.debug_layout_transformation", "1"),
        ("config", "session.enable_profiling", "1"),
        ("config", "ep.context_enable", "1"),
        ("config", "ep.cuda.gemm_tactic_cache_dir", "1"),
        ("config", "ep.webgpuexecutionprovider.dawnProcTable", "4096"),
        ("config", "optimization.enable_my_fusion", "../x"),
        ("config", "session.disable_prepacking", ["1"]),
        ("attributes", "optimized_model_filepath", "notes.txt"),
        ("attributes", "intra_op_num_threads", "1; import os"),
        ("cuda_options", "gpu_external_alloc", "4096"),
        ("cuda_options", "trt_extra_plugin_lib_paths", "x.so"),
        ("environment", "LD_PRELOAD", "x.so"),
        ("environment", "ORT_LOAD_CONFIG_FROM_MODEL", "1"),
        ("free_dimensions", "n", "many"),
    ],
)
def test_a_stored_setting_that_may_do_harm_is_refused_by_name_and_kept(bug, opened, tmp_path, table, key, value):
    settings = {table: {key: value}}
    crasher = received(tmp_path / "store", bug, settings)
    (tmp_path / "case").mkdir()
    saved(tmp_path / "case" / "model.onnx", HARMLESS)
    (tmp_path / "case" / onnx_layout.SETTINGS).write_text(json.dumps(settings))
    for folder in (crasher, tmp_path / "case"):
        with pytest.raises(BadInput, match=f"refusing to run .*'{key}'"):
            opened(folder)
    (merged,), damaged = merge_stores([Store(tmp_path / "store")], Store(tmp_path / "merged"))
    assert (json.loads((merged.crasher.path / "finding.json").read_text())["settings"], damaged) == (settings, [])
    assert not getattr(merged.crasher.case.settings, table)


def test_what_patterns_and_earlier_releases_stored_is_harmless():
    config = {"optimization.enable_my_fusion": "1", "intra_op_num_threads": "4", "session.disable_prepacking": "true"}
    config |= {workspace_keys.BUDGET: "64,", workspace_keys.BOUND: "8 tokens", workspace_keys.SHAPE_OVERRIDE: "/q:[1]"}
    every = [Settings(config), *(Settings(each.config) for each in all_patterns().values())]
    every += [Settings(cuda_options={"sdpa_kernel": kernel}, environment=each) for kernel, each in BACKENDS.values()]
    every += [
        Settings(cuda_options=dict([each.split("=")])) for one in (*providers.known(), CUDA) for each in one.variants
    ]
    assert [each.screened().refused for each in every if each.screened().refused] == []


@pytest.mark.parametrize("command", ["replay", "export"])
def test_a_store_with_a_refused_setting_overwrites_nothing(bug, tmp_path, command):
    (notes := tmp_path / "notes.txt").write_text("mine")
    received(tmp_path / "store", bug, {"config": {STATS: notes.name}})
    more = ["--out", "tests"] if command == "export" else ["--jobs", "1"]
    run = ortfuzz(command, "store", "--ort", NEW_CPU, *more, as_json=False, cwd=tmp_path)
    assert (notes.read_text(), STATS in run.text) == ("mine", True)


@pytest.mark.parametrize("minimized", [True, False])
def test_a_path_that_a_user_typed_is_not_stored(bug, opened, tmp_path, minimized):
    typed = with_settings(bug, Settings({STATS: "secret.csv", "session.disable_prepacking": "1"}))
    path = stored(tmp_path, replace(typed, record=replace(bug.record, minimized=minimized))).path
    assert not any(b"secret" in each.read_bytes() for each in path.iterdir())
    assert STATS in load_crasher(path).record.notes[-1]
    assert bool(why_refused(load_crasher(path).case)) == minimized
    assert opened(path, session_options=[f"{STATS}=again.csv"]).case.settings.config[STATS] == "again.csv"


@pytest.mark.parametrize("changes", [{"provider": "mine=/bin/sh"}, {"id": "x/../../elsewhere"}])
def test_a_record_cannot_name_a_library_or_a_folder(bug, tmp_path, changes):
    with pytest.raises(DamagedCrasher, match="no plain name"):
        load_crasher(received(tmp_path, bug, {}, **changes))


def test_a_model_sets_no_option_and_names_no_file(opened, tmp_path):
    model = model_of(HARMLESS)
    model.metadata_props.add(key="ort_config", value='{"session_options": {"enable_profiling": 1}}')
    path = saved(tmp_path / "m.onnx", model)
    run = ortfuzz("check", path, "--ort", NEW_CPU, cwd=tmp_path, env={"ORT_LOAD_CONFIG_FROM_MODEL": "1"})
    assert (run.status, list(tmp_path.iterdir())) == (0, [path])
    text = 'g (float[1] x) => (float[1] y) { y = com.microsoft.EPContext<embed_mode = 0, ep_cache_context = "f">(x) }'
    with pytest.raises(BadInput, match=r"EPContext node .* names a file"):
        opened(saved(path, text))


def test_a_library_for_cuda_is_refused_and_not_ignored():
    with pytest.raises(BadInput, match="takes no library"):
        open_runtime(runtime_for(NEW).build, "dry", [Named.parse(f"cuda={__file__}")])


def _in_default(model):
    return model.functions.add(name="f").attribute_proto.add(name="a")


def _in_node(model):
    return model.graph.node[0].attribute.add(name="a")


PLACES = {
    "a default": lambda model: _in_default(model).t,
    "a default's list": lambda model: _in_default(model).tensors.add(),
    "a default's graph": lambda model: _in_default(model).g.node.add().attribute.add().t,
    "a default's sparse indices": lambda model: _in_default(model).sparse_tensors.add().indices,
    "a list of graphs": lambda model: _in_node(model).graphs.add().sparse_initializer.add().values,
    "training": lambda model: model.training_info.add().algorithm.initializer.add(),
}


@pytest.mark.parametrize("place", PLACES)
def test_external_data_is_found_wherever_a_tensor_sits(bug, opened, tmp_path, place):
    def with_data(location):
        model = copy_of(bug.case.model)
        tensor = onnx.TensorProto(data_type=onnx.TensorProto.UINT8, dims=[4], data_location=onnx.TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value=location)
        PLACES[place](model).CopyFrom(tensor)
        return model

    (tmp_path / "data").write_bytes(b"ours")
    assert b"ours" in opened(saved(tmp_path / "m.onnx", with_data("data"))).case.serialized
    with pytest.raises(BadInput, match="leads outside"):
        opened(saved(tmp_path / "m.onnx", with_data("../data")))
    crasher = stored(tmp_path / "store", bug).path
    saved(crasher / "model.onnx", with_data("data"))
    with pytest.raises(DamagedCrasher, match="external data"):
        load_crasher(crasher)
