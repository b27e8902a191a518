"""`ortfuzz doctor`."""

import shlex
import shutil

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.compiler import compiler as find_compiler
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.investigate.sanitizer import find_sanitizer
from ortfuzz.fuzz.providers import gpus
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.fuzz.system import IS_LINUX_X86, ONLY_LINUX_X86


def doctor(ort: o.Ort = None, as_json: o.Json = False, config: o.Config = None) -> int:
    output = Output(as_json)
    compiler, sanitizer = find_compiler(), find_sanitizer()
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
            (gpu_build or "install a C compiler") if IS_LINUX_X86 else ONLY_LINUX_X86,
        )
        checks["GPU"] = (
            *_mode(build, "gpu"),
            gpu_build or (libraries if gpus.gpus() else "only CUDA's kernels need one"),
        )
        for each in providers.known():
            checks[each.summary] = *_provider(build, each.name), f"only --provider {each.name} needs it"
    checks["coverage"] = IS_LINUX_X86, "ORT's blocks are counted" if IS_LINUX_X86 else "off", ONLY_LINUX_X86
    for name, program in (("older x86", "qemu-x86_64"), ("Arm", "micromamba")):
        found, remedy = IS_LINUX_X86 and shutil.which(program), f"only --processor needs {program}"
        checks[f"emulating {name}"] = bool(found), found or "off", remedy if IS_LINUX_X86 else ONLY_LINUX_X86
    checks["sanitizer"] = (
        bool(sanitizer),
        sanitizer or "none",
        "only check --sanitize needs it; it comes with the CUDA toolkit",
    )
    rows = [
        {"name": name, "ok": works, "detail": detail if works else f"{detail}; {remedy}"}
        for name, (works, detail, remedy) in checks.items()
    ]
    output.table(("", "", ""), ((each["name"], "ok" if each["ok"] else "no", each["detail"]) for each in rows))
    output.result({"checks": rows})
    return 0 if checks["build"][0] else 2


def _mode(build: Build, cuda: str) -> tuple[bool, str]:
    try:
        runtime = open_runtime(build, cuda)
    except OrtfuzzError as error:
        return False, str(error)
    return True, {"off": runtime.name, "dry": "CUDA's optimizers can be tested", "gpu": str(runtime.device)}[cuda]


def _provider(build: Build, name: str) -> tuple[bool, str]:
    try:
        return True, open_runtime(build, "off", [Named(name)]).provider(name).summary
    except OrtfuzzError as error:
        return False, str(error)
