"""The WebGPU provider, on Vulkan. With Mesa's lavapipe as the driver, its real shaders run without a GPU."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from ortfuzz.fuzz.builds import cache, index
from ortfuzz.fuzz.builds.interpreters import RUNNING
from ortfuzz.fuzz.errors import ProviderUnavailable
from ortfuzz.fuzz.providers.provider import Named, Plugin, Provider, library_path

_DRIVER_PACKAGES = "-c conda-forge mesa-lavapipe libvulkan-loader"
_PLUGIN = Plugin("onnxruntime-ep-webgpu", "onnxruntime_ep_webgpu")

PROVIDER = Provider(
    "webgpu",
    "WebGpuExecutionProvider",
    "WebGPU",
    # Else the device goes with the last session, and each new one takes a tenth of a second.
    options={"preserveDevice": "1"},
    variants={
        "preferredLayout=NCHW": ("Conv", "ConvTranspose", "AveragePool", "MaxPool", "InstanceNormalization", "Resize"),
        "enableInt64=1": ("Cast", "Expand", "Range", "Unsqueeze"),
    },
    plugin=_PLUGIN,
    variables={"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"},
    needs=f"a GPU with a Vulkan driver, or Mesa's software driver (`micromamba install {_DRIVER_PACKAGES}`)",
    # Each new shader is compiled, which in software means LLVM.
    start_seconds=20,
    start_bytes=2 << 30,
    busy_seconds=5,
    poison=re.compile(r"device (is |was )?lost", re.IGNORECASE),
)

# ORT does not tell which adapter it took. A driver can crash, so Vulkan is asked in a process of its own.
_LIST_ADAPTERS = """
import ctypes, struct
vulkan, instance, count = ctypes.CDLL("libvulkan.so.1"), ctypes.c_void_p(), ctypes.c_uint32(16)
if vulkan.vkCreateInstance(struct.pack("i60x", 1), None, ctypes.byref(instance)) == 0:
    devices, properties = (ctypes.c_void_p * count.value)(), ctypes.create_string_buffer(4096)
    failed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) < 0
    for device in [] if failed else devices[: count.value]:
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), properties)
        kind, name = struct.unpack_from("16xi256s", properties)
        print({2: 0, 1: 1}.get(kind, 2), name.rstrip(bytes(1)).decode())
"""


def load(named: Named) -> Provider:
    adapter, driver = _adapter()
    return replace(
        PROVIDER,
        summary=f"WebGPU on {adapter}",
        adapter=adapter,
        environment={**PROVIDER.variables, **_mesa_settings(), **driver},
        library=named.library or (None if named.built_in else _fetched()),
    )


def _fetched() -> Path:
    folder = cache.entry("plugins", _PLUGIN.package, partial(index.install, _PLUGIN.package, RUNNING))
    return next((folder / _PLUGIN.module).glob("*onnxruntime_providers_webgpu*"))


def _mesa_settings() -> dict[str, str]:
    """Workers take a core each. Compiled shaders are kept, which makes a second run several times as fast."""
    return {
        "LP_NUM_THREADS": "1",
        "MESA_SHADER_CACHE_DIR": str(cache.cache_root() / "shaders"),
        "MESA_SHADER_CACHE_MAX_SIZE": "256M",
        "XDG_RUNTIME_DIR": os.environ.get("XDG_RUNTIME_DIR") or str(cache.cache_root()),
    }


def _adapter() -> tuple[str, dict[str, str]]:
    """The adapter that WebGPU prefers, and the variables that lead to its driver."""
    named = os.environ.get("ORTFUZZ_VULKAN")
    own = Path(named) if named else cache.cache_root() / "vulkan"
    prefixes = [own, *map(Path, filter(None, [None if named else os.environ.get("CONDA_PREFIX")]))]
    found = [(prefix, file) for prefix in prefixes for file in prefix.glob("share/vulkan/icd.d/lvp_icd*.json")]
    adapters: list[tuple[str, str, dict[str, str]]] = []
    for driver in (*(_leading_to(*each) for each in found[:1]), {}):
        asked = subprocess.run(
            [sys.executable, "-I", "-c", _LIST_ADAPTERS],
            env={**os.environ, **_mesa_settings(), **driver},
            capture_output=True,
            text=True,
            check=False,
        )
        adapters += [(line[0], line[2:], driver) for line in asked.stdout.splitlines()]
    if not adapters:
        raise ProviderUnavailable(
            "WebGPU needs a Vulkan driver, and none was found. Install the GPU's, or Mesa's lavapipe, which needs no "
            f"GPU: micromamba create -p {own} {_DRIVER_PACKAGES}"
        )
    _, name, driver = min(adapters, key=lambda each: each[0])
    return name, driver


def _leading_to(prefix: Path, driver: Path) -> dict[str, str]:
    return {"VK_ICD_FILENAMES": str(driver), **library_path(before=[prefix / "lib"])}
