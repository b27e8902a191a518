"""Compiles stand-in CUDA libraries, with which a GPU build runs its CUDA optimizers on a machine without a GPU."""

import hashlib
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ortfuzz.fuzz.builds import cache
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.compiler import compiler
from ortfuzz.fuzz.errors import ProviderUnavailable, UnusableBuild
from ortfuzz.fuzz.system import IS_LINUX_X86, ONLY_LINUX_X86

_BODIES = ("state.c", "device.c", "memory.c", "launches.c", "libraries.c")
# A function that answers a question, or whose effect a later call relies on. Without a body it stops a run.
_UNANSWERABLE = re.compile(r"Get|Find|Occupancy|Backend|Capture|Library|Symbol|Cooperative|^(cu|cufft|nvrtc)[A-Z]")
_DRIVER = "libcuda.so.1"
_CUDNN = "libcudnn.so.9"
_NVIDIA_LIBRARY = re.compile(r"lib(cu|nv|nccl)")
# Some releases dlopen these, and look functions up by names that they hold as strings. Each has its prefix.
_LOOKED_UP = {
    _DRIVER: "cu",
    _CUDNN: "cudnn",
    **dict.fromkeys(("libcufft.so.11", "libcufft.so.12"), "cufft"),
    **dict.fromkeys(("libnvrtc.so.12", "libnvrtc.so.13"), "nvrtc"),
}


def stand_in_libraries(build: Build) -> Path:
    """The folder to put first on LD_LIBRARY_PATH, compiled once for each build."""
    if not IS_LINUX_X86:
        raise ProviderUnavailable(f"dry CUDA is off: {ONLY_LINUX_X86}")
    source = hashlib.sha256(_bodies().encode() + Path(__file__).read_bytes()).hexdigest()[:8]
    return cache.entry("dry-cuda", f"{build.fingerprint}-{source}", lambda folder: _compile(build, folder))


def _bodies() -> str:
    return "\n".join((Path(__file__).with_name("dry") / name).read_text() for name in _BODIES)


def _stub(name: str) -> str:
    if _UNANSWERABLE.search(name):
        return f'long {name}(void) {{ return stop("{name}"); }}\n'
    # ORT takes a null handle to mean that a library is missing.
    creation = "*handle = next_handle(); " if "Create" in name else ""
    return f"long {name}(void **handle) {{ {creation}return 0; }}\n"


def _compile(build: Build, folder: Path) -> None:
    cc = compiler()
    if cc is None:
        raise ProviderUnavailable("dry CUDA needs a C compiler; install gcc or clang, or set CC")
    libraries = _imports([*filter(None, [build.cuda_provider]), *build.bindings])
    major = next((name.split(".")[2] for name in libraries if name.startswith("libcudart.so.")), "13")
    bodies = _bodies()
    with_body = set(re.findall(r"^\w[\w *]*?\b(_*cu\w+)\(", bodies, re.MULTILINE))
    for soname, symbols in libraries.items():
        source, script = folder / f"{soname}.c", folder / f"{soname}.map"
        source.write_text(bodies + "".join(map(_stub, symbols.keys() - with_body)))
        script.write_text(_version_script(soname, symbols))
        options = [f"-DCUDA_MAJOR={major}", f"-Wl,-soname,{soname}", "-Xlinker", f"--version-script={script.name}"]
        command = [*cc, "-shared", "-fPIC", "-pthread", "-w", *options, "-o", soname, source.name]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise UnusableBuild(f"the C compiler failed on dry CUDA's {soname}: {result.stderr.strip()[-400:]}")
        source.unlink()
        script.unlink()
        if not (plain := folder / f"{soname.partition('.so')[0]}.so").exists():
            plain.symlink_to(soname)


def _version_script(soname: str, symbols: dict[str, str]) -> str:
    by_version: dict[str, list[str]] = defaultdict(list)
    for name, version in symbols.items():
        by_version[version or soname].append(name)
    nodes = [f"{version} {{ global: {'; '.join(names)}; }};\n" for version, names in by_version.items()]
    return "".join(nodes) + "ORTFUZZ_PRIVATE { local: *; };\n"


def _imports(binaries: list[Path]) -> dict[str, dict[str, str]]:
    """For each NVIDIA library that the binaries use, the version of each symbol that they take from it."""
    libraries: dict[str, dict[str, str]] = defaultdict(dict)
    for binary in binaries:
        try:
            _read_imports(binary, libraries)
        except (ELFError, AttributeError) as error:
            raise UnusableBuild(f"{binary} is not a readable shared library: {error}") from error
    return libraries


def _read_imports(binary: Path, libraries: dict[str, dict[str, str]]) -> None:
    with binary.open("rb") as file:
        sections = {section.name: section for section in ELFFile(file).iter_sections()}
        dynamic, needs, versions, symbols, strings = (
            sections.get(name) for name in (".dynamic", ".gnu.version_r", ".gnu.version", ".dynsym", ".rodata")
        )
        for tag in dynamic.iter_tags("DT_NEEDED"):  # type: ignore[union-attr]
            if _NVIDIA_LIBRARY.match(tag.needed):
                libraries.setdefault(tag.needed, {})
        origins = {
            version["vna_other"]: (library.name, version.name)
            for library, its_versions in needs.iter_versions()  # type: ignore[union-attr]
            for version in its_versions
        }
        for position, symbol in enumerate(symbols.iter_symbols()):  # type: ignore[union-attr]
            if symbol["st_shndx"] != "SHN_UNDEF":
                continue
            soname, version = origins.get(versions.get_symbol(position)["ndx"], ("", ""))  # type: ignore[union-attr]
            if _NVIDIA_LIBRARY.match(soname):
                libraries[soname][symbol.name] = version
            elif re.match(r"cu[A-Z]", symbol.name):
                libraries[_DRIVER][symbol.name] = ""
        if "providers_cuda" in binary.name:
            text = strings.data()  # type: ignore[union-attr]
            for soname, prefix in _LOOKED_UP.items():
                for name in re.findall(rf"\0({prefix}[A-Z]\w+)(?=\0)".encode(), text):
                    libraries[soname].setdefault(name.decode(), "")
