"""The committed crashers are live in the newest release, and their index is current."""

import re
import shutil

from support import NEW, ROOT, committed_on, ortfuzz

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cause.owners import source_of
from ortfuzz.fuzz.harness.processor import processor
from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.oracles.frames import NO_FILE

# NchwcTransformer works in blocks of 8 channels with AVX2, as these have, and of 16 with AVX-512.
NEED_BLOCKS_OF_8 = {"871cfa82", "19c27552"}
# A bad memory access, which does not kill the process on every machine.
MAY_SURVIVE = {"5ee648e1"}


def test_the_committed_crashers_show_and_are_in_the_index(tmp_path):
    store = shutil.copytree(ROOT / "crashers", tmp_path / "crashers", ignore=shutil.ignore_patterns(".*"))
    ortfuzz("report", store, "--markdown", store / "index.md")
    assert (store / "index.md").read_text() == (store / "README.md").read_text()
    run = ortfuzz("replay", store, "--ort", NEW, "--cuda", "dry")
    gpu_only = {each.id for each in read_folder(store).crashers if each.record.found_with == "gpu"}
    not_shown = gpu_only - {each["id"] for each in run.data["findings"]}
    assert {
        each["id"] for each in run.data["skipped"] if re.search("it needs a GPU$|this is no device", each["detail"])
    } == not_shown
    has_blocks_of_8 = "avx2" in (here := processor(resolve_build(NEW))) and "avx512f" not in here
    emulated = {each.id for each in read_folder(store).crashers if each.record.emulated}
    # test_providers.py replays these.
    plugged_in = {each.id for each in committed_on("webgpu")}
    assert emulated | plugged_in <= {each["id"] for each in run.data["skipped"]}
    skipped = {each["id"] for each in run.data["skipped"]} - gpu_only - emulated - plugged_in - MAY_SURVIVE
    assert (run.data["fixed"], skipped) == ([], set() if has_blocks_of_8 else NEED_BLOCKS_OF_8)
    assert (run.status, run.data["damaged"]) == (0, [])


def test_every_committed_crasher_is_minimized_and_confirmed_and_bisected_unless_that_takes_a_device_or_emulation():
    records = {each.id: each.record for each in read_folder(ROOT / "crashers").crashers}
    assert [name for name, each in records.items() if each.cuda == "dry" or not each.minimized] == []
    unbisected = {name for name, e in records.items() if not (e.ranges or e.found_with == "gpu" or e.emulated)}
    # A plugin's kernels are the same with every release.
    assert unbisected <= {each.id for each in committed_on("webgpu")}


def test_no_committed_crasher_is_lost_by_regrouping_or_merging(tmp_path):
    ids = sorted(each.id for each in read_folder(ROOT / "crashers").crashers)
    store = shutil.copytree(ROOT / "crashers", tmp_path / "crashers", ignore=shutil.ignore_patterns(".*"))
    for out in (tmp_path / "empty", store):
        assert sorted(each["id"] for each in ortfuzz("merge", ROOT / "crashers", "--out", out).findings) == ids


def test_every_committed_crash_has_a_stack_and_names_a_file_or_says_that_it_cannot():
    native = [each for each in read_folder(ROOT / "crashers").all if not each.record.emulated]
    crashes = [each for each in native if each.finding.symptom.kind == "crash"]
    assert crashes
    for crasher in crashes:
        symptom = crasher.finding.symptom
        assert symptom.stack
        if not crasher.cause:
            readme = (crasher.path / "README.md").read_text()
            assert (f"In [{source.file}" if (source := source_of(crasher.finding)) else NO_FILE) in readme


def test_nine_in_ten_name_a_file_and_a_wrong_result_names_its_kernels_or_its_optimizers():
    files = {each.id: source_of(each.finding) for each in read_folder(ROOT / "crashers").crashers}
    assert sum(map(bool, files.values())) > 0.9 * len(files)
    assert [files[each].file.rpartition("/")[2] for each in ("3b88e034", "5902cf3c")] == [
        "div_mul_fusion.cc",
        "qlinear_pool.cc",
    ]
