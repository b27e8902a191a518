"""Loads and runs one session, inside the worker."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import onnxruntime as ort

STRING = 8
_PAGE = 4096
# Element type: (ORT's name, numpy dtype).
NATIVE = {
    1: ("float", "f4"), 2: ("uint8", "u1"), 3: ("int8", "i1"), 4: ("uint16", "u2"), 5: ("int16", "i2"),
    6: ("int32", "i4"), 7: ("int64", "i8"), 8: ("string", "O"), 9: ("bool", "?"), 10: ("float16", "f2"),
    11: ("double", "f8"), 12: ("uint32", "u4"), 13: ("uint64", "u8"),
}  # fmt: skip
# Those that numpy lacks: (ORT's name, bits).
RAW = {
    16: ("bfloat16", 16), 17: ("float8e4m3fn", 8), 18: ("float8e4m3fnuz", 8), 19: ("float8e5m2", 8),
    20: ("float8e5m2fnuz", 8), 21: ("uint4", 4), 22: ("int4", 4), 23: ("float4e2m1", 4), 24: ("float8e8m0", 8),
    25: ("uint2", 2), 26: ("int2", 2),
}  # fmt: skip
_NUMBERS = {f"tensor({entry[0]})": number for table in (NATIVE, RAW) for number, entry in table.items()}


def _array(tensor: Any) -> Any:
    """A type that numpy lacks comes as integers, with its packed bytes at the start."""
    dtype, shape, content = tensor
    if dtype == STRING:
        return np.array(content, dtype=object).reshape(shape)
    values = np.zeros(shape, NATIVE[dtype][1] if dtype in NATIVE else "u2" if RAW[dtype][1] == 16 else "u1")
    ctypes.memmove(values.ctypes.data, content, len(content))
    return values


def _ort_value(tensor: Any) -> Any:
    if tensor[0] in RAW:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(_array(tensor), tensor[0])
    return ort.OrtValue.ortvalue_from_numpy(_array(tensor))


def _to_ort(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_ort(item) for item in value]
    if not isinstance(value, tuple):
        return value
    return _ort_value(value) if value[0] in RAW else _array(value)


def _content(array: Any, file: IO[bytes] | None) -> bytes | int:
    if file is None or array.nbytes < _PAGE:
        return bytes(array.tobytes())
    offset = file.seek(-(-file.tell() // _PAGE) * _PAGE)
    file.write(np.ascontiguousarray(array).data)
    return offset


def _texts(array: Any) -> list[str]:
    """Equal strings become one object, which a pickle holds once. Python's heap never quite recovers from many."""
    seen: dict[str, str] = {}
    return [seen.setdefault(each, each) for each in array.flat]


def _from_numpy(value: Any, file: IO[bytes] | None = None) -> Any:
    if isinstance(value, list):
        return [_from_numpy(item, file) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    dtype = next(number for number, (_, code) in NATIVE.items() if value.dtype == code)
    return dtype, value.shape, _texts(value) if dtype == STRING else _content(value, file)


def from_ort_value(value: Any) -> Any:
    dtype, shape = _NUMBERS[value.data_type().lower()], tuple(value.shape())
    if dtype not in RAW:
        return _from_numpy(value.numpy())
    size = -(-int(np.prod(shape)) * RAW[dtype][1] // 8)
    return dtype, shape, ctypes.string_at(value.data_ptr(), size) if size else b""


def _short(name: str) -> str:
    return re.sub("executionprovider$", "", name.lower())


@functools.lru_cache(None)
def _plugged_in(provider: str, library: str) -> Any:
    """The first device of a provider that a library adds."""
    if not hasattr(ort, "register_execution_provider_library"):
        raise RuntimeError("ortfuzz: this release takes no plugin libraries")
    ort.register_execution_provider_library(_short(provider), library)
    devices = ort.get_ep_devices()
    for device in devices:
        if _short(device.ep_name) == _short(provider):
            return device
    names = ", ".join(sorted({_short(each.ep_name) for each in devices}))
    raise RuntimeError(f"ortfuzz: with its library, ORT has no device for {_short(provider)}, only for {names}")


def load(request: dict[str, Any], **attributes: Any) -> Any:
    """`attributes` are set on the session's options, unless the case has its own."""
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, request["level"])
    options.log_severity_level = request["severity"]
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    if request["save"]:
        options.optimized_model_filepath = request["save"]
    for key, value in {**attributes, **request["attributes"]}.items():
        setattr(options, key, getattr(getattr(ort, value[0]), value[1]) if isinstance(value, tuple) else value)
    for key, value in request["config"].items():
        options.add_session_config_entry(key, value)
    for name, size in request["free_dimensions"].items():
        options.add_free_dimension_override_by_name(name, int(size))
    provider = request["provider"]
    providers = [(provider, request["provider_options"])]
    if request["library"]:
        device = _plugged_in(provider, request["library"])
        options.add_provider_for_devices([device], request["provider_options"])
        provider, providers = device.ep_name, []
    errors: list[Exception] = []

    # After some errors ORT's wrapper tries again on the CPU. Raising the first error again stops that.
    def create(self: Any, *args: Any, **kwargs: Any) -> None:
        if errors:
            raise errors[0]
        try:
            ort.InferenceSession._create_inference_session(self, *args, **kwargs)
        except Exception as error:
            errors.append(error)
            raise

    session = ort.InferenceSession.__new__(ort.InferenceSession)
    session._create_inference_session = lambda *args, **kwargs: create(session, *args, **kwargs)
    try:
        session.__init__(request["model"], options, providers or None, disabled_optimizers=set(request["disabled"]))
    finally:
        del session._create_inference_session
        errors.clear()
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"ortfuzz: ORT fell back from {provider} to the CPU")
    return session


def _are_numbers(feeds: dict[str, Any]) -> bool:
    return all(isinstance(value, tuple) and value[0] != STRING for value in feeds.values())


def run(
    session: Any,
    feeds: dict[str, Any],
    before_reading: Callable[[Any], None] | None = None,
    file: IO[bytes] | None = None,
    options: Any = None,
) -> dict[str, Any]:
    """An output of a type that numpy lacks is left out if a feed is a string or no tensor: ORT has no call for both.

    `before_reading` is handed the list of values that ORT was fed. Large outputs go into `file`, if there is one.
    """
    types = {output.name: _NUMBERS.get(output.type.lower()) for output in session.get_outputs()}
    raw = _are_numbers(feeds) and any(dtype in RAW for dtype in types.values())
    plain = [name for name, dtype in types.items() if dtype not in RAW and not (raw and dtype)]
    results: dict[str, Any] = {}
    if plain:
        fed = {name: _to_ort(value) for name, value in feeds.items()}
        values = session.run(plain, fed, options)
        if before_reading:
            before_reading(list(fed.values()))
        # A sparse Constant comes back as it is, in an object that only ORT can read.
        dense = (pair for pair in zip(plain, values) if type(pair[1]).__name__ != "SparseTensor")  # noqa: B905
        results.update((name, _from_numpy(value, file)) for name, value in dense)
    if raw:
        tensors = [name for name, dtype in types.items() if dtype]
        # An output may be one of these, so they have to outlive the reading.
        fed = {name: _ort_value(tensor) for name, tensor in feeds.items()}
        values = session.run_with_ort_values(tensors, fed, options)
        results.update((name, from_ort_value(value)) for name, value in zip(tensors, values) if value.is_tensor())  # noqa: B905
    return results


def element_type(dtype: int) -> Any:
    """As IO binding takes it."""
    return dtype if dtype in RAW else np.dtype(NATIVE[dtype][1]).type


class _Buffer:
    """Memory on a session's device, to bind to both an input and an output."""

    def __init__(self, tensor: Any, device: str) -> None:
        self.dtype, self.shape, _ = tensor
        self.value = ort.OrtValue.ortvalue_from_numpy(_array(tensor), device, 0)
        self.address = (device, 0, element_type(self.dtype), self.shape, self.value.data_ptr())

    def read(self) -> Any:
        return self.dtype, self.shape, self.value.numpy().tobytes()


def run_synchronized(session: Any, binding: Any) -> None:
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()


def _run_bound(session: Any, feeds: dict[str, Any], buffers: dict[str, _Buffer]) -> dict[str, Any]:
    """`buffers` is keyed by input and by output name."""
    binding = session.io_binding()
    inputs = {name: _ort_value(tensor) for name, tensor in feeds.items() if name not in buffers}
    for name in feeds:
        if name in buffers:
            binding.bind_input(name, *buffers[name].address)
        else:
            binding.bind_ortvalue_input(name, inputs[name])
    names = [output.name for output in session.get_outputs()]
    for name in names:
        binding.bind_output(name, *(buffers[name].address if name in buffers else ()))
    run_synchronized(session, binding)
    values = binding.get_outputs()
    return {n: buffers[n].read() if n in buffers else from_ort_value(values[i]) for i, n in enumerate(names)}


def run_in_place(session: Any, feeds: dict[str, Any], plain: dict[str, Any], device: str) -> dict[str, Any] | None:
    """Each output but the first takes the buffer of the last input that is like it. None if there is no such pair."""
    inputs = {name: _Buffer(tensor, device) for name, tensor in feeds.items()}
    outputs, free = {name: _Buffer(tensor, device) for name, tensor in plain.items()}, list(feeds)[:0:-1]
    for name in list(plain)[:0:-1]:
        if state := next((each for each in free if feeds[each][:2] == plain[name][:2]), None):
            outputs[name] = inputs[state]
            free.remove(state)
    if len(free) == len(feeds) - 1:
        return None
    binding = session.io_binding()
    for name, buffer in inputs.items():
        binding.bind_input(name, *buffer.address)
    for name, buffer in outputs.items():
        binding.bind_output(name, *buffer.address)
    run_synchronized(session, binding)
    return {name: (*buffer.read()[:2], buffer.read()[2][: len(plain[name][2])]) for name, buffer in outputs.items()}


def runner(session: Any, feeds: dict[str, Any], device: str) -> Callable[[], object]:
    """Runs it again and again. Tensors of numbers stay on the device, and nothing is converted on the way."""
    types = [_NUMBERS.get(output.type.lower(), STRING) for output in session.get_outputs()]
    if STRING in types or not _are_numbers(feeds):
        return functools.partial(session.run, None, {name: _to_ort(value) for name, value in feeds.items()})
    binding, buffers = session.io_binding(), {name: _Buffer(tensor, device) for name, tensor in feeds.items()}

    def once() -> None:
        # ORT would take the last run's outputs for buffers that it has to fill.
        for output in session.get_outputs():
            binding.bind_output(output.name, device)
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    for name, buffer in buffers.items():
        binding.bind_input(name, *buffer.address)
    once.buffers = buffers  # type: ignore[attr-defined]
    return once


class Script:
    """Takes a session through the runs of a case."""

    def __init__(self, session: Any, device: str, file: IO[bytes] | None = None) -> None:
        self.session, self.device, self.file = session, device, file
        self.feeds: dict[str, Any] = {}
        self.bound: dict[str, str] = {}
        self.buffers: dict[str, _Buffer] = {}
        self.results: list[dict[str, Any]] = []

    def do_bind(self, name: str, output: str) -> None:
        self.bound[name] = output

    def do_pass(self, name: str, output: str) -> None:
        self.feeds[name] = self.results[-1][output]

    def do_run(self, feeds: dict[str, Any]) -> None:
        self.feeds.update(feeds)
        for name in self.bound.keys() - self.buffers.keys():
            self.buffers[name] = self.buffers[self.bound[name]] = _Buffer(self.feeds[name], self.device)
        session, fed, buffers = self.session, self.feeds, self.buffers
        self.results.append(_run_bound(session, fed, buffers) if buffers else run(session, fed, file=self.file))
