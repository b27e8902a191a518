"""The committed crashers are live in the newest release, and their index is current."""

import re
import shutil

from support import NEW, ROOT, ortfuzz

from ortfuzz.fuzz.builds.resolve import resolve_build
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
    skipped = {each["id"] for each in run.data["skipped"]} - gpu_only - MAY_SURVIVE
    assert (run.data["fixed"], skipped) == ([], set() if has_blocks_of_8 else NEED_BLOCKS_OF_8)
    assert (run.status, run.data["damaged"]) == (0, [])


def test_every_committed_crasher_is_minimized_and_confirmed_and_bisected_unless_that_takes_a_gpu():
    records = {each.id: each.record for each in read_folder(ROOT / "crashers").crashers}
    assert [name for name, each in records.items() if each.cuda == "dry" or not each.minimized] == []
    assert [name for name, each in records.items() if not (each.ranges or each.found_with == "gpu")] == []


def test_no_committed_crasher_is_lost_by_regrouping_or_merging(tmp_path):
    ids = sorted(each.id for each in read_folder(ROOT / "crashers").crashers)
    store = shutil.copytree(ROOT / "crashers", tmp_path / "crashers", ignore=shutil.ignore_patterns(".*"))
    for out in (tmp_path / "empty", store):
        assert sorted(each["id"] for each in ortfuzz("merge", ROOT / "crashers", "--out", out).findings) == ids


def test_every_committed_crash_has_a_stack_and_names_a_file_or_says_that_it_cannot():
    crashes = [each for each in read_folder(ROOT / "crashers").all if each.finding.symptom.kind == "crash"]
    assert crashes
    for crasher in crashes:
        symptom = crasher.finding.symptom
        assert symptom.stack
        if not crasher.cause:
            readme = (crasher.path / "README.md").read_text()
            assert (f"In [{symptom.source.file}" if symptom.source else NO_FILE) in readme
