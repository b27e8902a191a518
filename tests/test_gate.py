"""`ortfuzz gate`: reading a diff, aiming at its files, and what two real releases are found to do differently."""

from functools import cache

import pytest
from support import (
    HOSTILE,
    INTEGER_RECIPROCAL,
    NEW,
    NEW_CPU,
    OLD_CPU,
    PADDED_MAX_POOL,
    case_of,
    ortfuzz,
    run_repro,
    runtime_for,
    stored,
)

from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.examine.contrast import Contrasting
from ortfuzz.fuzz.gate.aims import Mapper
from ortfuzz.fuzz.gate.changes import Change, ChangeStudy, changes
from ortfuzz.fuzz.gate.diff import read_diff
from ortfuzz.fuzz.gate.exercise import exercise
from ortfuzz.fuzz.gate.repository import Repository
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.oracles.registry import symptoms

CPU = "onnxruntime/core/providers/cpu/"
PAD_FUSION = "onnxruntime/core/optimizer/pad_fusion.cc"
DIFF = f"""diff --git a/{PAD_FUSION} b/{PAD_FUSION}
index 1..2 100644
--- a/{PAD_FUSION}
+++ b/{PAD_FUSION}
@@ -1,2 +1,1 @@
--- a comment that goes
 kept
diff --git a/docs/old.md b/docs/old.md
deleted file mode 100644
--- a/docs/old.md
+++ /dev/null
"""


@cache
def mapper():
    return Mapper.of(Plan(runtime_for(NEW), 0))


@pytest.mark.parametrize(
    "content",
    [
        DIFF.encode(),
        DIFF.replace("\n", "\r\n").encode("utf-8-sig"),
        DIFF.replace("diff --git", "\x1b[1mdiff --git").encode(),
        DIFF.replace("kept", "caf\xe9").encode("latin-1"),
        f"{PAD_FUSION}\ndocs/old.md\n".encode(),
    ],
)
def test_a_diff_names_its_files_however_it_was_saved(tmp_path, content):
    (tmp_path / "diff").write_bytes(content)
    assert list(read_diff(tmp_path / "diff")) == [PAD_FUSION, "docs/old.md"]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (DIFF.encode("utf-16"), "UTF-16"), (b"a b", "no unified")]
)
def test_what_is_no_diff_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "diff").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        read_diff(tmp_path / "diff")


@pytest.mark.parametrize(
    ("path", "wanted", "unwanted"),
    [
        (CPU + "tensor/upsamplebase.h", "Resize", "Gemm"),
        (CPU + "nn/conv_transpose_attributes.h", "ConvTranspose", "Conv"),
        (CPU + "activation/activations.h", "Elu", "Gemm"),
        ("onnxruntime/core/mlas/lib/qgemm.cpp", "MatMulInteger", "MatMul"),
        ("onnxruntime/core/providers/cuda/tensor/gather_impl.cu", "Gather", "Conv"),
        ("onnxruntime/core/providers/webgpu/tensor/where.cc", "Where", "Conv"),
        ("onnxruntime/core/graph/contrib_ops/bert_defs.cc", "com.microsoft.MultiHeadAttention", "com.microsoft.QGemm"),
        ("onnxruntime/core/optimizer/relu_clip_fusion.cc", "FuseReluClip", "Pad_Fusion"),
        ("onnxruntime/core/optimizer/qdq_transformer/qdq_util.cc", "QDQPropagationTransformer", "Pad_Fusion"),
    ],
)
def test_a_file_is_mapped_by_its_name_alone(path, wanted, unwanted):
    aim = mapper().aim(path, "")
    assert wanted in aim.operators + aim.optimizers
    assert unwanted not in aim.operators + aim.optimizers


def test_hunks_name_operators_types_and_settings():
    hunk = "+Status Mod::Compute<MLFloat16>() { config.Get(kOrtSessionOptionsMlasLutGemm); }"
    aim = mapper().aim(CPU + "math/element_wise_ops.cc", hunk)
    assert (aim.named, aim.types, aim.settings) == (("Mod",), ("float16",), ("mlas.use_lut_gemm",))


def test_a_checkout_leads_from_a_header_to_the_kernels_that_include_it(tmp_path):
    files = {
        CPU + "odd/tools.h": "",
        CPU + "odd/middle.h": '#include "core/providers/cpu/odd/tools.h"',
        CPU + "math/odd.cc": '#include "core/providers/cpu/odd/middle.h"\nONNX_CPU_OPERATOR_KERNEL(\n  Det, 11)',
        CPU + "math/other.cc": "ONNX_CPU_OPERATOR_KERNEL(Round, 11)",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    reading = Mapper(mapper().operators, (), (), Repository(tmp_path))
    assert reading.aim(CPU + "odd/tools.h", "").operators == ("Det",)


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("onnxruntime/core/providers/cuda/math/softmax_impl.cu", "needs a GPU"),
        ("onnxruntime/core/mlas/lib/power/SgemmKernelPower.cpp", "another architecture"),
        ("onnxruntime/test/providers/cpu/math/softmax_test.cc", "no part of the code"),
        ("onnxruntime/core/framework/some_header.h", "nothing tells"),
        (CPU + "math/det.cc", "no case"),
        (CPU + "math/softmax.cc", None),
    ],
)
def test_a_file_has_run_only_on_evidence(path, why):
    tally = Tally()
    tally.operators.update(["Softmax", "MatMul"])
    tally.counts.update(["cases", "on cuda"])
    row = exercise(mapper().aim(path, ""), runtime_for(NEW), tally, {})
    assert row["ran"] == (why is None)
    assert why is None or why in row["why_not"]


def test_only_what_the_other_build_is_spared_is_seen(examiner):
    with Contrasting(runtime_for(OLD_CPU), Limits(), 0, examiner(NEW_CPU), is_older=True) as contrasting:
        for text, is_new in ((PADDED_MAX_POOL, True), (INTEGER_RECIPROCAL, False)):
            symptom = symptoms(examiner(OLD_CPU).examine(case := case_of(text)))[0]
            assert bool(contrasting.ask(case, symptom)) == contrasting.is_surely_spared(case, symptom) == is_new


def test_an_optimizer_that_no_longer_fires_is_a_change_with_a_script(examiner, tmp_path):
    case = case_of(PADDED_MAX_POOL.replace("Neg(a)", "Exp(a)"))
    new, old = examiner(NEW_CPU), examiner(OLD_CPU)
    (change,) = changes(new.examine(case), old.examine(case))
    assert change == Change(change.target, "Level1_RuleBasedTransformer")
    crasher = stored(tmp_path, ChangeStudy(new, old, change).bug(case, 10))
    assert "no longer fires on Pad, MaxPool" in crasher.finding.title
    runs = [run_repro(new.runtime, crasher.path, "--baseline", each.runtime.build.paths[0]) for each in (old, new)]
    assert [each.returncode for each in (*runs, run_repro(new.runtime, crasher.path))] == [1, 0, 125]


@pytest.mark.parametrize(("new", "old", "heading"), [(OLD_CPU, NEW_CPU, "introduced"), (NEW_CPU, OLD_CPU, "fixed")])
def test_a_gate_finds_what_a_file_introduced_or_fixed(tmp_path, new, old, heading):
    (tmp_path / "diff").write_text(DIFF + f"diff --git a/{HOSTILE.splitlines()[0]}.cc b/{HOSTILE.splitlines()[0]}.md\n")
    options = "--diff", "diff", "--time", 9, "--seed", 1, "--markdown", "comment.md", "--jobs", 1
    run = ortfuzz("gate", "--ort", new, "--baseline", old, *options, cwd=tmp_path)
    found = [each for each in run.data[heading] if each["optimizers"] == ["Pad_Fusion"]]
    assert found
    assert run.status == bool(run.data["introduced"])
    assert run_repro(runtime_for(OLD_CPU), tmp_path / found[0]["path"]).returncode == 1
    assert [each["ran"] for each in run.data["files"]] == [True, False, False]
    comment = (tmp_path / "comment.md").read_text()
    assert found[0]["id"] in comment
    assert "<script>" not in comment


def test_a_build_passes_against_itself_and_a_provider_that_it_lacks_is_not_passed(tmp_path):
    (tmp_path / "diff").write_text("onnxruntime/core/providers/cuda/nn/conv.cc")
    builds = "gate", "--ort", NEW_CPU, "--baseline", NEW_CPU
    run = ortfuzz(*builds, "--time", 4, "--jobs", 1, cwd=tmp_path)
    assert (run.status, run.data["introduced"], run.data["fixed"], run.data["changed"]) == (0, [], [], [])
    assert run.data["cases"]
    lacking = ortfuzz(*builds, "--diff", "diff", cwd=tmp_path)
    assert (lacking.status, lacking.data["files"][0]["why_not"]) == (125, "the build has no CUDA provider")


def test_the_comment_is_written_through_a_symbolic_link(tmp_path):
    (tmp_path / "diff").write_text("docs/old.md")
    (tmp_path / "link.md").symlink_to("comment.md")
    ortfuzz("gate", "--ort", NEW_CPU, "--baseline", NEW_CPU, "--diff", "diff", "--markdown", "link.md", cwd=tmp_path)
    assert (tmp_path / "link.md").is_symlink()
    assert "None of the changed code ran" in (tmp_path / "comment.md").read_text()
