"""The committed crashers are live in the newest release, and their index is current."""

import shutil

from support import NEW, ROOT, ortfuzz

from ortfuzz.fuzz.store.store import read_crashers

# These depend on which kernels and layouts ORT picks for the processor.
BY_PROCESSOR = (
    "Avx2WeightS8ToU8Transformer",
    "NchwcTransformer",
    "MatMulNBits",
    "QLinearMatMul",
    "QDQS8ToU8Transformer",
)


def test_the_committed_crashers_show_and_are_in_the_index(tmp_path):
    store = shutil.copytree(ROOT / "crashers", tmp_path / "crashers", ignore=shutil.ignore_patterns(".*"))
    ortfuzz("report", store, "--markdown", tmp_path / "index.md")
    assert (tmp_path / "index.md").read_text() == (store / "README.md").read_text()
    run = ortfuzz("replay", store, "--ort", NEW, "--cuda", "dry")
    gpu_only = {each.id for each in read_crashers(store) if each.record.found_with == "gpu"}
    assert {each["id"] for each in run.data["skipped"] if each["detail"].endswith("it needs a GPU")} == gpu_only
    absent = [each["title"] for each in run.data["fixed"] + run.data["skipped"] if each["id"] not in gpu_only]
    # A bug that reads freed memory can fail in another way on another machine.
    assert len([title for title in absent if not title.startswith(BY_PROCESSOR)]) <= 2, absent
    assert (run.status, len(run.findings) >= 30) == (0, True)


def test_every_committed_crasher_is_minimized_and_bisected_and_those_on_cuda_are_confirmed():
    records = {each.id: each.record for each in read_crashers(ROOT / "crashers")}
    assert [name for name, each in records.items() if each.cuda == "dry" or not (each.ranges and each.minimized)] == []
