"""What `builds` and `doctor` do."""

import shlex
import sys
from collections.abc import Sequence

from ortfuzz.fuzz.builds import cache, releases
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cli.options import BuildsAction
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.examine.sanitizer import find_sanitizer
from ortfuzz.fuzz.harness import dry_cuda, gpus
from ortfuzz.fuzz.harness.runtime import open_runtime

_BUILD_SECTIONS = (releases.SECTION, "wheels", "commits")
_DERIVED_SECTIONS = ("dry-cuda", "surveys", "needs")


def _label(section: str, name: str) -> str:
    return "@".join(name.split("-")[:2]) if section == releases.SECTION else name


def builds(output: Output, action: BuildsAction, names: Sequence[str], index: Index) -> int:
    if action is BuildsAction.FETCH and not names:
        raise BadInput("name the builds to fetch, such as gpu@1.27.0")
    for name in names if action is BuildsAction.FETCH else ():
        resolve_build(name, index)
    if action is BuildsAction.PRUNE:
        sections = _BUILD_SECTIONS if names else _BUILD_SECTIONS + _DERIVED_SECTIONS
        cached = [(section, name) for section in sections for name in cache.entries(section)]
        if absent := set(names) - {_label(*each) for each in cached}:
            raise BadInput(f"{min(absent)} is not in the cache")
        for section, name in cached:
            if not names or _label(section, name) in names:
                cache.remove(section, name)
    listed = [
        {"build": _label(section, name), "bytes": cache.size(folder), "path": str(folder)}
        for section in _BUILD_SECTIONS
        for name, folder in cache.entries(section).items()
    ]
    total = cache.size(cache.cache_root())
    output.table(("build", "MB"), ((each["build"], int(str(each["bytes"])) // 10**6) for each in listed))
    output.say(f"{total / 1e6:,.0f} MB in {cache.cache_root()}")
    output.result({"builds": listed, "bytes": total, "cache": str(cache.cache_root())})
    return 0


def _mode(build: Build, cuda: str) -> tuple[bool, str]:
    try:
        runtime = open_runtime(build, cuda)
    except OrtfuzzError as error:
        return False, str(error)
    return True, {"off": runtime.name, "dry": "CUDA's optimizers can be tested", "gpu": str(runtime.device)}[cuda]


def doctor(output: Output, ort: str | None) -> int:
    compiler, sanitizer = dry_cuda.compiler(), find_sanitizer()
    checks = {
        "compiler": (
            bool(compiler),
            shlex.join(compiler or ["none"]),
            "install gcc or clang, or set CC; dry CUDA needs it",
        )
    }
    try:
        build = resolve_build(ort)
    except OrtfuzzError as error:
        checks["build"] = False, str(error), "check pip's index, or give --ort a wheel, folder or interpreter"
    else:
        gpu_build = "" if build.cuda_provider else "use --ort gpu"
        libraries = "install the build's CUDA and cuDNN: pip install 'onnxruntime-gpu[cuda,cudnn]'"
        checks["build"] = *_mode(build, "off"), "try another build with --ort"
        checks["dry CUDA"] = (
            *_mode(build, "dry"),
            gpu_build or ("install a C compiler" if sys.platform == "linux" else "use Linux"),
        )
        checks["GPU"] = (
            *_mode(build, "gpu"),
            gpu_build or (libraries if gpus.gpus() else "only CUDA's kernels need one"),
        )
    checks["sanitizer"] = (
        bool(sanitizer),
        sanitizer or "none",
        "only check --sanitize needs it; it comes with the CUDA toolkit",
    )
    rows = [
        (name, "ok" if works else "no", detail if works else f"{detail}. To mend: {remedy}")
        for name, (works, detail, remedy) in checks.items()
    ]
    output.table(("", "", ""), rows)
    output.result({"checks": [{"name": name, "ok": works == "ok", "detail": detail} for name, works, detail in rows]})
    return 0 if checks["build"][0] else 2
