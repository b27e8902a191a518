"""The rules of the source tree, and of the package that is built from it."""

import ast
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from support import NEW_CPU, ROOT


def imports(folder):
    for path in [*(ROOT / folder).rglob("*.py"), *filter(Path.exists, [ROOT / f"{folder}.py"])]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (
                    (path.name, name) for name in [getattr(node, "module", None) or alias.name for alias in node.names]
                )


@pytest.mark.parametrize(("folder", "forbidden"), [("generators", ("ortfuzz.oracles",)), ("oracles", ())])
def test_imports_run_one_way_and_start_no_process(folder, forbidden):
    banned = (*forbidden, "ortfuzz.fuzz", "subprocess", "multiprocessing", "onnxruntime")
    assert [each for each in imports(folder) if each[1].startswith(banned)] == []


# Each part of `fuzz` may import those before it.
ORDER = "errors system files external_data builds binary providers harness examine reduce regions cause investigate cost report store report.overview bisect triage campaign gate cli api pytest_plugin".split()


def part_of(module):
    return max((part for part in ORDER if f"{module}.".startswith(f"{part}.")), key=len)


def test_imports_run_one_way_within_fuzz():
    assert {path.stem for path in (ROOT / "fuzz").glob("[!_]*")} - {"py"} == {part.split(".")[0] for part in ORDER}
    for path in (ROOT / "fuzz").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT / "fuzz").with_suffix("").parts)
        if module in ("__init__", "__main__"):
            continue
        names = [name for _, name in imports(path.with_suffix("")) if name.startswith("ortfuzz.fuzz.")]
        used = {part_of(name.removeprefix("ortfuzz.fuzz.")) for name in names}
        assert used <= set(ORDER[: ORDER.index(part_of(module)) + 1]), module


def test_no_code_that_judges_or_runs_cases_spells_a_provider():
    folders = [
        "generators",
        "oracles",
        *(f"fuzz/{name}" for name in ("cause", "examine", "harness", "investigate", "reduce", "regions", "triage")),
    ]
    spelling = [
        path.name
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        # A limit in an operator's entry is data on one provider's kernel, and names it.
        if path.parent.name != "entries"
        if any(
            isinstance(node, ast.Constant) and node.value in ("cpu", "cuda")
            for node in ast.walk(ast.parse(path.read_text()))
        )
    ]
    assert spelling == ["outcome.py"]


def test_only_the_worker_imports_ort_and_it_stands_alone():
    own = {path.stem for path in (ROOT / "fuzz" / "harness").glob("worker*.py")}
    assert {file.removesuffix(".py") for file, name in imports("fuzz") if name.startswith("onnxruntime")} <= own
    used = {name.partition(".")[0] for file, name in imports("fuzz") if file.removesuffix(".py") in own}
    assert used - own - set(sys.stdlib_module_names) == {"numpy", "onnxruntime"}


def test_every_folder_is_listed_as_a_package():
    listed = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"])
    inits = [
        path
        for top in ("corpus", "crashers", "fuzz", "generators", "oracles")
        for path in (ROOT / top).rglob("__init__.py")
    ]
    assert listed == {".".join(("ortfuzz", *path.parent.relative_to(ROOT).parts)) for path in inits}


def test_a_built_wheel_runs_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "./source"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = (path for name in ("corpus", "crashers") for path in (ROOT / name).glob("[!.]*/**/finding.json"))
        assert {f"ortfuzz/{path.relative_to(ROOT)}" for path in shipped} <= {*wheel.namelist()}
        assert {name.rpartition("/")[2] for name in wheel.namelist()} >= {
            "launches.c",
            "repro.py.j2",
            "report.html.j2",
            "model.onnx",
        }
    code = "import sys, ortfuzz.fuzz.cli.main as m; assert 'site/ortfuzz' in m.__file__; m.main()"
    command = [
        sys.executable,
        "-c",
        code,
        "run",
        "--ort",
        NEW_CPU,
        "--cases",
        "8",
        "--generator",
        "identity",
        "--seed",
        "0",
    ]
    assert subprocess.run(command, cwd=tmp_path / "site", capture_output=True).returncode == 0
