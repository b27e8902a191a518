"""Makes ORT's mistakes with memory visible, inside the worker: poison, guard bytes and exact allocations."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime as ort

from .worker_session import element_type, run_synchronized

# Repeated, this byte is a huge number in every floating-point type of 16 bits or more.
POISON = 0x7B
# Another one, so that a copy which runs past an input and an output together still changes the output's guard.
_INPUT_GUARD = 0x7A
# A multiple of every alignment that a kernel may count on.
_GUARD_BYTES = 256
_M_PERTURB = -6
_CUDA_RUNTIMES = ("libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0")

WITHOUT_REUSE = {"enable_cpu_mem_arena": False, "enable_mem_pattern": False, "enable_mem_reuse": False}


@contextlib.contextmanager
def poisoned_heap() -> Iterator[None]:
    """glibc fills freed memory with the byte that it is given, and fresh memory with its complement."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(_M_PERTURB, POISON ^ 0xFF)
    try:
        yield
    finally:
        if mallopt:
            mallopt(_M_PERTURB, 0)


def overwrite(value: Any) -> None:
    """Change every byte of the arrays in a value, in place."""
    if isinstance(value, list):
        for item in value:
            overwrite(item)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        value.reshape(-1).view(np.uint8)[:] ^= 1 if value.dtype == bool else POISON


class _Guarded:
    """A tensor on a session's device, with guard bytes on both sides."""

    def __init__(self, tensor: Any, guard: int, device: str) -> None:
        self._dtype, self._shape, content = tensor
        self._guard = bytes([guard]) * _GUARD_BYTES
        self._first = np.frombuffer(self._guard + content + self._guard, np.uint8)
        self._value = ort.OrtValue.ortvalue_from_numpy(self._first.copy(), device, 0)
        self.address = (device, 0, element_type(self._dtype), self._shape, self._value.data_ptr() + _GUARD_BYTES)

    def refill(self) -> None:
        self._value.update_inplace(self._first)

    def read(self, role: str) -> Any:
        memory = self._value.numpy().tobytes()
        if not memory.startswith(self._guard):
            raise RuntimeError(f"ortfuzz: the run wrote before the start of {role}")
        if not memory.endswith(self._guard):
            raise RuntimeError(f"ortfuzz: the run wrote past the end of {role}")
        return self._dtype, self._shape, memory[_GUARD_BYTES:-_GUARD_BYTES]


def run_guarded(
    session: Any,
    feeds: dict[str, Any],
    plain: dict[str, Any],
    device: str,
    earlier_runs: int = 0,
    meanwhile: Callable[[], object] = tuple,
) -> dict[str, Any]:
    """Run with guarded inputs, and with guarded, poisoned outputs in the shapes of the `plain` results.

    `meanwhile` is called between the earlier runs and the last.
    """
    inputs = {name: _Guarded(tensor, _INPUT_GUARD, device) for name, tensor in feeds.items()}
    outputs = {
        name: _Guarded((dtype, shape, bytes([POISON]) * len(content)), POISON, device)
        for name, (dtype, shape, content) in plain.items()
    }
    binding = session.io_binding()
    for name, buffer in inputs.items():
        binding.bind_input(name, *buffer.address)
    for name, buffer in outputs.items():
        binding.bind_output(name, *buffer.address)
    for _ in range(earlier_runs):
        session.run_with_iobinding(binding)
    meanwhile()
    for buffer in outputs.values() if earlier_runs else ():
        buffer.refill()
    run_synchronized(session, binding)
    for name, buffer in inputs.items():
        if buffer.read(f"input {name!r}")[2] != feeds[name][2]:
            raise RuntimeError(f"ortfuzz: the run changed input {name!r}")
    return {name: buffer.read(f"output {name!r}") for name, buffer in outputs.items()}


@functools.lru_cache(None)
def _device_allocator() -> dict[str, Any]:
    """ORT calls these for as long as a session lives, so they are kept for good."""
    runtime = _cuda_runtime()

    def allocate(size: int) -> int | None:
        pointer = ctypes.c_void_p()
        runtime.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(size))
        runtime.cudaMemset(pointer, POISON, ctypes.c_size_t(size))
        runtime.cudaDeviceSynchronize()
        return pointer.value

    def free(pointer: int | None) -> None:
        runtime.cudaFree(ctypes.c_void_p(pointer))

    return {
        "gpu_external_alloc": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(allocate),
        "gpu_external_free": ctypes.CFUNCTYPE(None, ctypes.c_void_p)(free),
        "gpu_external_empty_cache": ctypes.CFUNCTYPE(None)(lambda: None),
    }


def _cuda_runtime() -> ctypes.CDLL:
    """The one that the provider has loaded."""
    for name in _CUDA_RUNTIMES:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)
    raise RuntimeError("ortfuzz: the provider has loaded no CUDA runtime library")


def device_is_lost() -> bool:
    """Whether an error has stuck to the device. Any other is cleared, or the next session's kernel would report it."""
    with contextlib.suppress(RuntimeError):
        runtime = _cuda_runtime()
        runtime.cudaGetLastError()
        return bool(runtime.cudaDeviceSynchronize())
    return False


def exact_allocator_options() -> dict[str, str]:
    """Provider options that replace CUDA's arena with one poisoned `cudaMalloc` of the very size for each request."""
    return {name: str(ctypes.cast(each, ctypes.c_void_p).value) for name, each in _device_allocator().items()}
