"""A crash, a hang or an error is pinned to a place in ORT's source."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    ENDLESS,
    HARMLESS,
    HOSTILE,
    NEW_CPU,
    OLD_CPU,
    WHERE_WITHOUT_ZERO_POINT,
    case_of,
    crasher_of,
    ortfuzz,
    runtime_for,
    saved,
    stored,
)

from ortfuzz.fuzz.binary.classes import Classes
from ortfuzz.fuzz.binary.names import qualified
from ortfuzz.fuzz.binary.symbols import symbols_of
from ortfuzz.fuzz.builds.compiler import compiler
from ortfuzz.fuzz.cause.severity import of_symptom
from ortfuzz.fuzz.harness.death import outcome_of_death, stack_environment
from ortfuzz.fuzz.harness.harness import Harness
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.providers.provider import CPU
from ortfuzz.fuzz.report.readme import readme
from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.oracles.failure import symptom_of
from ortfuzz.oracles.frames import NO_FILE, Frame, frames_in_message, telling_frame
from ortfuzz.oracles.outcome import ON_HOST

KERNEL = "onnxruntime/core/providers/cpu/math/faulty.c"
# Ways to die that no release offers on demand, as a library that was built from ORT's tree.
FAULTS = """#include <stdlib.h>
#include <string.h>
static inline __attribute__((always_inline)) void store(volatile int *at) { *at = 1; }
void null_store(void) { store(0); }
void bad_call(void) { void (*volatile target)(void) = (void (*)(void))64; target(); null_store(); }
int overflow(void) { volatile char room[256]; room[0] = 0; return overflow() + room[0]; }
void damaged_stack(void) { memset(__builtin_frame_address(0), 1, 64); abort(); }
void overrun(void) { volatile char *heap = malloc(8); heap[8] = 1; }
"""
MAIN = "#include <dlfcn.h>\nint main(int n, char **v) { ((void (*)(void))dlsym(dlopen(v[1], RTLD_NOW), v[2]))(); }"


def death_in(folder, function, *flags):
    (source := folder / KERNEL).parent.mkdir(parents=True)
    source.write_text(FAULTS)
    (folder / "main.c").write_text(MAIN)
    library, (handler,) = folder / "libonnxruntime faulty.so", stack_environment().values()
    sanitize = [each for each in flags if "sanitize" in each]
    subprocess.run([*compiler(), "-w", "-shared", "-fPIC", *flags, "-o", library, source], check=True)
    linked = [*compiler(), *sanitize, "-o", folder / "main", folder / "main.c", "-Wl,--no-as-needed", handler, "-ldl"]
    subprocess.run(linked, check=True)
    result = subprocess.run([folder / "main", library, function], capture_output=True, text=True, cwd=folder)
    return result.returncode, symptom_of(outcome_of_death(ON_HOST, "death", result.stderr, Limits()))


def test_a_crash_in_a_stripped_wheel_names_its_file_and_links_to_it(examiner, tmp_path):
    crasher = stored(tmp_path / "store", crasher_of(examiner(OLD_CPU), case_of(WHERE_WITHOUT_ZERO_POINT)))
    symptom = load_crasher(crasher.path).finding.symptom
    assert symptom.stack == crasher.finding.symptom.stack
    assert "abort" in [each.function for each in symptom.stack if each.module == "libc.so.6"]
    assert symptom.stack[-1].module.startswith("onnxruntime_pybind11_state")
    assert symptom.source.file == "onnxruntime/core/optimizer/qdq_transformer/where_dummy_dq.cc"
    link = f"https://github.com/microsoft/onnxruntime/blob/v1.27.0/{symptom.source.file}"
    ortfuzz("report", tmp_path / "store", "--html", tmp_path / "page.html")
    assert f"({link})" in (crasher.path / "README.md").read_text()
    assert f'href="{link}"' in (tmp_path / "page.html").read_text()
    frames = json.loads((crasher.path / "finding.json").read_text())["frames"]
    named = [each for each in frames if each["function"] and each["module"] != "libc.so.6"]
    assert named
    assert all("function" in each["inferred"] for each in named)


def test_a_hang_shows_where_it_is_stuck():
    with runtime_for(NEW_CPU).harness(Limits(seconds=0.5)) as harness:
        stack = harness.session(case_of(ENDLESS), ON_HOST).stack
    assert "onnxruntime/core/providers/cpu/controlflow/loop.cc" in [each.file for each in stack]


def test_an_error_has_the_line_in_its_message(tmp_path):
    model = saved(tmp_path / "m.onnx", 'g (float[1,2] x) => (float[?] y) { y = Squeeze(x, "") }')
    run = ortfuzz("check", model, "--ort", NEW_CPU)
    (frame,) = run.findings[0]["frames"]
    assert (frame["file"], frame["line"], frame["offset"]) == (run.findings[0]["source"], 78, None)
    assert "in onnxruntime/core/providers/cpu/tensor/squeeze.h:78" in run.text


def test_a_worker_that_cannot_write_its_stack_is_still_stopped():
    with Harness(
        runtime_for(NEW_CPU).build, [CPU], dict.fromkeys(stack_environment(), ""), Limits(seconds=0.5)
    ) as harness:
        outcome = harness.session(case_of(ENDLESS), ON_HOST)
        assert (outcome.status, outcome.stack) == ("hang", ())
        assert harness.session(case_of(HARMLESS), ON_HOST).outputs


def test_debug_information_gives_lines_and_inlined_functions(tmp_path):
    _, symptom = death_in(tmp_path, "null_store", "-g")
    found = [(each.function, each.file, each.line, each.inferred) for each in symptom.stack]
    assert found == [("store", KERNEL, 3, ()), ("null_store", KERNEL, 4, ())]


@pytest.mark.parametrize(("function", "status"), [("bad_call", -11), ("overflow", -11), ("damaged_stack", -6)])
def test_a_stack_that_is_hard_to_walk_keeps_its_signal_and_its_innermost_frame(tmp_path, function, status):
    returned, symptom = death_in(tmp_path, function)
    first = next(each for each in symptom.stack if "faulty" in each.module)
    assert (returned, first.function, first.inferred) == (status, function, ())


def test_a_sanitizers_report_is_kept(tmp_path):
    found = subprocess.run([*compiler(), "-print-file-name=libasan.so"], capture_output=True, text=True).stdout
    if not Path(found.strip()).is_absolute():
        pytest.skip("the compiler has no AddressSanitizer")
    _, symptom = death_in(tmp_path, "overrun", "-g", "-fsanitize=address")
    assert (symptom.message, of_symptom(symptom)) == ("death: AddressSanitizer: heap-buffer-overflow", "critical")
    assert "WRITE of size 1" in symptom.report
    assert (symptom.source.function, symptom.source.line) == ("overrun", 8)


def test_a_readme_says_when_no_file_is_known_and_keeps_a_frames_text_inert(examiner, tmp_path):
    crasher = stored(tmp_path, crasher_of(examiner(OLD_CPU), case_of(WHERE_WITHOUT_ZERO_POINT)))

    def with_stack(*stack, optimizers=()):
        symptom = replace(crasher.finding.symptom, stack=stack)
        return readme(replace(crasher, finding=replace(crasher.finding, symptom=symptom, optimizers=optimizers)))

    generic = Frame("m.so", 1, "onnxruntime/core/framework/sequential_executor.cc")
    assert NO_FILE in with_stack(generic)
    assert "In [onnxruntime/core/optimizer/qdq_transformer/where" in with_stack(generic, optimizers=("WhereDummyDq",))
    assert "<script>" not in with_stack(Frame(HOSTILE, 1, HOSTILE, None, HOSTILE))


def test_a_frame_whose_file_is_sure_tells_more_than_an_inner_one_in_doubt():
    doubtful, sure = Frame("m", 1, "onnxruntime/contrib_ops/a.cc", inferred=("file",)), Frame("m", 2, KERNEL)
    assert (telling_frame([doubtful, sure]), telling_frame([doubtful])) == (sure, doubtful)


@given(st.text(), st.integers(1, 9999), st.sampled_from(["/onnxruntime_src", "/home/me/onnxruntime", "/build/work"]))
def test_a_line_is_read_from_any_checkout_and_links_only_into_orts_tree(noise, line, checkout):
    file = "onnxruntime/core/providers/cpu/tensor/pad.cc"
    frames = frames_in_message(f"{noise} {checkout}/{file}:{line} void f() was false")
    assert frames[0].link("cpu@1.2.3").endswith(f"/blob/v1.2.3/{file}#L{line}")
    assert frames[0].link("cpu@1.2.3.dev1") is None


def test_a_file_name_that_climbs_out_of_orts_tree_is_no_frame():
    assert frames_in_message("Name:'/x/onnxruntime/core/../../../../../../other/repo/a.cc:1'") == ()


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("virtual Status onnxruntime::Pad<T>::Compute(Context*) const [with T = float]", "onnxruntime::Pad::Compute"),
        ("std::vector<std::pair<int, int> > onnxruntime::{anonymous}::Split(int)", "onnxruntime::Split"),
        ("const Node* onnxruntime::Finder::operator()(int) const", "onnxruntime::Finder::operator()"),
    ],
)
def test_a_name_is_what_one_searches_the_source_for(signature, name):
    assert qualified(signature) == name


def test_a_kernel_with_no_error_macro_of_its_own_gets_the_file_that_is_named_like_its_class():
    symbols = symbols_of(runtime_for(NEW_CPU).build.bindings[0])
    pairs = zip(symbols.names, symbols.files, strict=True)
    assert {file for name, file in pairs if name == "onnxruntime::TopK::Compute"} == {
        "onnxruntime/core/providers/cpu/math/top_k.cc"
    }


def test_replay_gives_a_crash_that_was_stored_without_frames_its_stack_only_when_asked(examiner, tmp_path):
    bug = crasher_of(examiner(OLD_CPU), case_of(WHERE_WITHOUT_ZERO_POINT))
    bare = replace(bug.finding, symptom=replace(bug.finding.symptom, stack=()))
    folder = stored(tmp_path, replace(bug, finding=bare)).path
    assert ortfuzz("replay", tmp_path, "--ort", OLD_CPU).findings[0]["frames"] == []
    (finding,) = ortfuzz("replay", tmp_path, "--ort", OLD_CPU, "--frames").findings
    assert finding["source"] == load_crasher(folder).finding.symptom.source.file == bug.finding.symptom.source.file
    assert finding["source"] in (folder / "README.md").read_text()


def test_bases_that_lead_in_a_circle_end():
    assert list(Classes({}, {1: 2, 2: 3, 3: 2}, {}, {}).lineage(1)) == [1, 2, 3]
