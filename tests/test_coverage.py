"""Blocks of the released binary: finding them, seeing which a case meets, and steering towards a file."""

import json
import random
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import HARMLESS, NEW, NEW_CPU, OLD_CPU, WHERE_WITHOUT_ZERO_POINT, case_of, ortfuzz, runtime_for

from ortfuzz.fuzz.binary.blocks import blocks_of, sweep
from ortfuzz.fuzz.builds.cache import cache_root
from ortfuzz.fuzz.builds.compiler import compiler
from ortfuzz.fuzz.campaign.blocks import Blocks
from ortfuzz.fuzz.campaign.checkpoint import load_feedback
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tracing import Trace, Tracer
from ortfuzz.fuzz.cause.confirm import confirmed
from ortfuzz.fuzz.harness.breakpoints import Breakpoints
from ortfuzz.fuzz.store.coverage import Coverage, add_coverage, load_coverage
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.recipe import Recipe
from ortfuzz.oracles.outcome import ON_HOST, Target
from ortfuzz.oracles.registry import symptoms

TILE = "g (float[2,2] x) => (float[4,2] y) <int64[2] r = {2, 1}> { y = Tile(x, r) }"
QUIET = ("--operator", "Tile", "--operator", "Transpose", "--operator", "Concat", "--cuda", "off")


def files_of(code, blocks):
    files = np.repeat([file for file, _ in code.spans], [count for _, count in code.spans])
    return {file.rpartition("/")[2] for file in files[list(blocks)]}


@pytest.fixture(scope="module")
def code():
    return runtime_for(NEW_CPU).code_map()


@pytest.fixture
def breakpoints(code):
    made = Breakpoints(code)
    made.seek(~code.none())
    yield made
    made.close()


def test_a_branch_into_the_middle_of_an_instruction_gets_no_breakpoint():
    # je past the lock prefix; lock inc dword [rax]; jmp to the ret; nop; ret
    assert sweep(bytes.fromhex("7401 f0ff00 eb01 90 c3"), 100) == ({100, 102, 108}, False)


@pytest.mark.parametrize(
    ("instructions", "hashing"),
    [("660fd7c0 c3", True), ("48f7f1 488b04d7 c3", True), ("48f7f1 c3", False), ("48f7f9 488b04d7 c3", False)],
    ids=["tags compared at once", "a remainder as an index", "a plain division", "a signed one"],
)
def test_a_search_of_a_hash_table_is_known_by_its_instructions(instructions, hashing):
    assert sweep(bytes.fromhex(instructions), 0)[1] is hashing


def test_debug_information_gives_the_file_of_code_that_names_none(tmp_path):
    (source := tmp_path / "onnxruntime/core/mlas/quiet.c").parent.mkdir(parents=True)
    source.write_text("int clamp(int x) { if (x < 0) return 0; return x; }")
    for name, flags in (("with.so", ["-g"]), ("without.so", [])):
        subprocess.run([*compiler(), "-shared", "-fPIC", *flags, "-o", tmp_path / name, source], check=True)
    assert dict(blocks_of(tmp_path / "with.so").spans)["onnxruntime/core/mlas/quiet.c"] >= 3
    assert set(dict(blocks_of(tmp_path / "without.so").spans)) == {""}


def test_a_block_costs_once_in_any_worker_and_changes_no_result(code, breakpoints):
    with runtime_for(NEW_CPU).harness() as harness:
        plain = harness.session(case_of(TILE), ON_HOST)
        with harness.tracing(breakpoints, []):
            other, first = (harness.session(case_of(text), ON_HOST) for text in (HARMLESS, TILE))
            harness.refresh()
            again = harness.session(case_of(TILE), ON_HOST)
            breakpoints.arm(first.blocks)
            rearmed = harness.session(case_of(TILE), ON_HOST)
    assert "tile.cc" in files_of(code, first.blocks) - files_of(code, other.blocks)
    assert first.blocks.isdisjoint(again.blocks)
    assert len(rearmed.blocks & first.blocks) > 0.9 * len(first.blocks)
    assert first.outputs["y"].tolist() == plain.outputs["y"].tolist()


def test_hits_that_a_stray_write_has_damaged_are_no_blocks(breakpoints):
    assert breakpoints.met_in({"hits": np.array([1.5, -2.0, np.nan], np.float32).tobytes()}) == set()


def test_a_crash_under_breakpoints_keeps_its_signal_and_is_confirmed_without_them(examiner):
    on, case = examiner(OLD_CPU), case_of(WHERE_WITHOUT_ZERO_POINT)
    tracer = Tracer([on])
    with tracer.tracing():
        (symptom,) = symptoms(on.examine(case))
    assert symptom.message.startswith("SIGABRT") and symptom.source.file.endswith("where_dummy_dq.cc")
    # A worker that still asked for the image would now fail to find it.
    tracer.close()
    assert confirmed(on, case, symptom)


def test_the_cuda_providers_host_code_is_traced_under_dry_cuda(examiner):
    on = examiner(NEW)
    tracer, code = Tracer([on]), on.runtime.code_map()
    with tracer.tracing():
        on.observe(on.evidence(case := case_of(TILE)), Target("cuda", "disable"))
    (own,) = tracer.take([case]).by_case
    tracer.close()
    bindings, _ = code.libraries.values()
    assert max(own) >= len(bindings.addresses)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    store = tmp_path_factory.mktemp("night")
    return store, ortfuzz("run", "--ort", NEW_CPU, *QUIET, "--cases", 640, "--seed", 1, "--jobs", 1, "--out", store)


@pytest.mark.xdist_group("coverage")
@pytest.mark.usefixtures("all_cores")
def test_jobs_change_neither_the_cases_nor_the_corpus(night, tmp_path):
    store, one = night
    three = ortfuzz(
        "run", "--ort", NEW_CPU, *QUIET, "--cases", 640, "--seed", 1, "--jobs", 3, "--out", tmp_path, env={}
    )
    assert one.data["cases_digest"] == three.data["cases_digest"]
    assert load_feedback(Store(store)).parents == load_feedback(Store(tmp_path)).parents != {}
    assert 40_000 < one.data["blocks_reached"] == one.data["blocks_new"] < one.data["blocks_known"]


@pytest.mark.xdist_group("coverage")
def test_stores_merge_their_reach_and_the_corpus_exports(night, tmp_path):
    other = ortfuzz("run", "--ort", NEW_CPU, "--operator", "Relu", "--cases", 16, "--out", tmp_path / "other")
    ortfuzz("merge", night[0], tmp_path / "other", "--out", tmp_path / "both")
    both = load_coverage(Store(tmp_path / "both"))
    (run,) = json.loads((tmp_path / "both/.state/history.json").read_text())["runs"]
    assert run["blocks_reached"] == both.count > max(each.data["blocks_reached"] for each in (night[1], other))
    assert load_feedback(Store(tmp_path / "both")).parents.keys() == {"Tile", "Transpose", "Concat", "Relu"}
    exported = ortfuzz("export", tmp_path / "other", "--corpus", "--ort", NEW_CPU, "--out", tmp_path / "cases")
    assert len(exported.data["exported"]) == len(load_feedback(Store(tmp_path / "other")).parents["Relu"])


def test_source_steers_to_a_file_and_says_how_much_of_it_ran(tmp_path):
    run = ortfuzz("run", "--ort", NEW_CPU, "--source", "cpu/tensor/tile", "--cases", 96, "--seed", 0, "--out", tmp_path)
    ((file, counts),) = run.data["source_files"].items()
    assert file == "onnxruntime/core/providers/cpu/tensor/tile.cc"
    assert 50 < counts["blocks_reached"] < counts["blocks_known"]
    assert f"{file}: {counts['blocks_reached']:,} of {counts['blocks_known']:,} blocks" in run.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--source", "tensor/upsampel"), "did you mean 'onnxruntime/core/providers/cpu/tensor/upsample.cc'"),
        (("--source", "tile", "--no-coverage"), "cannot go with --no-coverage"),
    ],
)
def test_a_source_that_cannot_be_steered_to_is_refused(tmp_path, options, words):
    run = ortfuzz("run", "--ort", NEW_CPU, "--out", tmp_path, *options)
    assert (run.status, words in run.text) == (2, True)


def test_where_breakpoints_cannot_be_set_a_run_says_so_once_and_goes_on(tmp_path):
    (tmp_path / "deny.c").write_text(
        "#define _GNU_SOURCE\n#include <errno.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n"
        "void *mmap(void *a, size_t n, int p, int f, int d, long o) {"
        " if ((p & 6) == 6 && d >= 0) { errno = EACCES; return (void *)-1; }"
        " return (void *)syscall(SYS_mmap, a, n, p, f, d, o); }"
    )
    subprocess.run([*compiler(), "-shared", "-fPIC", "-o", tmp_path / "deny.so", tmp_path / "deny.c"], check=True)
    options = ("--ort", NEW_CPU, "--operator", "Relu", "--cases", 48, "--seed", 0)
    run = ortfuzz("run", *options, "--out", tmp_path / "a", env={"LD_PRELOAD": str(tmp_path / "deny.so")})
    off = ortfuzz("run", *options, "--out", tmp_path / "b", "--no-coverage")
    assert run.text.count("without coverage: ORT's code cannot be made writable: Permission denied") == 1
    assert "coverage" not in off.text.replace(str(tmp_path), "")
    assert (run.status, run.data["blocks_known"], run.data["cases_digest"]) == (0, 0, off.data["cases_digest"])


def test_with_no_compiler_a_run_goes_on_with_its_other_feedback(tmp_path, code):
    shutil.copytree(cache_root() / "blocks", tmp_path / "cache/blocks")
    bare = {"CC": "absent-compiler", "ORTFUZZ_CACHE": str(tmp_path / "cache")}
    options = ("--ort", runtime_for(NEW_CPU).build.package.parent, "--generator", "identity", "--cases", 16)
    run = ortfuzz("run", *options, "--seed", 0, "--out", tmp_path / "store", env=bare)
    assert run.text.count("without coverage: there is no C compiler") == 1
    assert (run.data["valid_cases"], run.data["blocks_known"]) == (16, 0)


def test_a_file_that_no_kind_is_named_after_draws_the_kinds_that_reach_it(code):
    blocks = Blocks(Plan(runtime_for(NEW_CPU), 0, files=("tensor/upsample",)), None)
    inside, recipes = np.flatnonzero(blocks.focus.blocks).tolist(), [Recipe("a"), Recipe("b"), Recipe("c")]
    for at in range(5):
        assert blocks.meet(Trace(code.digest, [], [[inside[at]], [at], [inside[at]]]), recipes) == recipes[:1]
    batches = [blocks.focus.kinds([[*"abcd"], [*"efgh"]], at, 16, random.Random(at)) for at in range(60)]
    assert Counter(kind for kinds in batches for kind in kinds)["a"] > 0.7 * 60 * 16
    assert [] in batches


def coverage_of(blocks, digest="d"):
    return Coverage("b", digest, [("a.cc", 5), ("", 3), ("a.cc", 4)], np.isin(np.arange(12), list(blocks)))


BLOCKS = st.sets(st.integers(0, 11))


@given(BLOCKS, BLOCKS)
def test_a_merge_keeps_every_block_of_the_same_code_and_none_of_other_code(first, second):
    both = Coverage.from_json(json.loads(json.dumps(coverage_of(first).plus(coverage_of(second)).to_json())))
    assert sorted(first | second) == list(np.flatnonzero(both.reached))
    assert both.by_file(both.reached)["a.cc"] == (len((first | second) - {5, 6, 7}), 9)
    assert coverage_of(first).plus(coverage_of(second, "other")).count == len(first)


def test_two_campaigns_on_one_store_keep_each_others_blocks(tmp_path):
    for blocks in ({1}, {2}, {1, 3}):
        add_coverage(Store(tmp_path), coverage_of(blocks))
    assert list(np.flatnonzero(load_coverage(Store(tmp_path)).reached)) == [1, 2, 3]
