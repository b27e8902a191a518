"""Every form of --ort, and a cache that holds whole builds or none."""

import os
import resource
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from packaging.version import Version
from support import HARMLESS, NEW_CPU, ORTFUZZ, ortfuzz, runtime_for, saved, wheel_of

from ortfuzz.fuzz.bisect.candidates import release_candidates
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.interpreters import RUNNING
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.errors import BuildUnavailable
from ortfuzz.fuzz.harness.runtime import open_runtime


@pytest.fixture
def cache(tmp_path, monkeypatch):
    runtime_for(NEW_CPU), wheel_of(NEW_CPU)
    monkeypatch.setenv("ORTFUZZ_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_wheel_a_folder_and_an_interpreter_are_builds(cache, tmp_path):
    build = runtime_for(NEW_CPU).build
    folder = build.package.parent
    subprocess.run([build.python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    (site / "ort.pth").write_text("\n".join(map(str, (*build.paths, f"{np.__path__[0]}/.."))))
    for spec in (wheel_of(NEW_CPU), folder, folder / "onnxruntime", tmp_path / "env/bin/python"):
        assert open_runtime(resolve_build(str(spec))).name == NEW_CPU


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("gpu@new", "not a version"),
        ("tpu@1.0", "is not a build"),
        (".", "holds no onnxruntime"),
        (sys.executable, "no onnxruntime installed"),
    ],
)
def test_a_wrong_build_is_refused_by_its_cause(spec, words):
    with pytest.raises(BuildUnavailable, match=words):
        resolve_build(spec)


def test_a_release_from_before_numpy_2_brings_its_own_numpy():
    assert runtime_for("cpu@1.17.3").version == "1.17.3"


@pytest.mark.usefixtures("all_cores")
def test_two_processes_fetch_one_release_at_once(cache):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: ortfuzz("builds", "fetch", NEW_CPU), range(2)))
    assert [run.status for run in runs] == [0, 0]
    assert sum("fetching" in run.text for run in runs) == 1
    assert ortfuzz("builds", "prune", NEW_CPU).data["builds"] == []


def test_an_interrupted_download_leaves_no_half_build(cache):
    process = subprocess.Popen([*ORTFUZZ, "builds", "fetch", NEW_CPU], stderr=subprocess.DEVNULL)
    while not any(cache.glob("releases/*/.partial-*")):
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert ortfuzz("builds").data["builds"] == []
    assert open_runtime(resolve_build(NEW_CPU)).name == NEW_CPU


def test_a_corrupt_wheel_or_a_full_disk_leaves_the_cache_usable(cache, tmp_path):
    good = wheel_of(NEW_CPU)
    (cut := tmp_path / good.name).write_bytes(good.read_bytes()[:100_000])
    corrupt = ortfuzz("builds", "fetch", cut)
    full = ortfuzz(
        "builds", "fetch", good, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    )
    assert (corrupt.status, full.status) == (2, 2)
    assert "is corrupt" in corrupt.text
    assert "cannot write" in full.text
    assert ortfuzz("builds").data["builds"] == []
    assert len(ortfuzz("builds", "fetch", good).data["builds"]) == 1


def test_orts_own_build_folder_is_a_build_if_it_holds_one_configuration(tmp_path):
    (tmp_path / "Linux/Release/onnxruntime/capi").mkdir(parents=True)
    assert resolve_build(str(tmp_path)).package == tmp_path / "Linux/Release/onnxruntime"
    (tmp_path / "Linux/Debug/onnxruntime/capi").mkdir(parents=True)
    with pytest.raises(BuildUnavailable, match=r"several builds.*Debug.*Release"):
        resolve_build(str(tmp_path))


def test_a_wheel_that_was_not_built_makes_git_bisect_skip(tmp_path):
    run = ortfuzz("check", saved(tmp_path / "m.onnx", HARMLESS), "--ort", tmp_path / "dist/*.whl")
    assert (run.status, "there is no wheel" in run.text) == (125, True)


def test_releases_are_listed_though_pip_is_set_to_be_quiet(monkeypatch):
    monkeypatch.setenv("PIP_QUIET", "1")
    assert Version("1.32.0") in Index().versions("cpu", RUNNING)


def test_a_range_from_a_version_takes_in_its_nightly_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTFUZZ_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "index/onnxruntime").mkdir(parents=True)
    wheels = [f"onnxruntime-{version}-py3-none-any.whl" for version in ("90.1", "90.2.0.dev1", "90.2.0")]
    (folder / "index.html").write_text("".join(f'<a href="{each}">{each}</a>' for each in wheels))
    found, _ = release_candidates("cpu", Index(folder.parent.as_uri(), pre=True), Version("90.2"), None)
    assert [each.name for each in found] == ["90.2.0.dev1", "90.2.0"]


def test_one_version_from_another_index_is_another_build(cache, tmp_path):
    wheel = wheel_of(NEW_CPU)
    packages = []
    for name in ("cuda-12", "cuda-13", "cuda-12/"):
        (folder := tmp_path / name / "onnxruntime").mkdir(parents=True, exist_ok=True)
        (folder / "index.html").write_text(f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
        packages.append(resolve_build(NEW_CPU, Index(f"{tmp_path.as_uri()}/{name}")).package)
    assert packages[0] == packages[2] != packages[1]


def test_an_index_that_wants_credentials_is_named_as_the_cause(monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(BuildUnavailable, match="answers 401"):
            Index(f"http://127.0.0.1:{server.server_port}").versions("gpu", RUNNING)
        server.shutdown()


def test_tensorrts_library_is_unpacked_and_an_entry_without_it_is_completed(cache, tmp_path):
    library, wheel = "onnxruntime/capi/libonnxruntime_providers_tensorrt.so", tmp_path / "ort-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("onnxruntime/__init__.py", "")
        archive.writestr(library, "code")
        archive.writestr("ort-1.0.dist-info/RECORD", f"{library},,4")
    unpacked = resolve_build(str(wheel)).package.parent / library
    unpacked.unlink()
    resolve_build(str(wheel))
    assert unpacked.read_text() == "code"
