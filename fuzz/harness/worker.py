"""The only code that imports ORT. It stands alone (standard library, numpy, ORT), for any Python from 3.8.

    worker.py serve PATH...        answer requests on standard input and output
    worker.py fork SOCKET PATH...  import once, then fork a serving child for each connection sent over SOCKET

A message is a length and a pickle of built-in types; a tensor is (ONNX element type, shape, content).
A sequence is a list, a map a dict, and an empty optional None.
"""

from __future__ import annotations

import array
import ctypes
import os
import pickle
import select
import signal
import socket
import struct
import sys
import threading
import time
from typing import IO, Any

LOADED_MARK = "ortfuzz: the session loaded"
_STRING = 8
# Element type: (ORT's name, numpy dtype).
_NATIVE = {
    1: ("float", "f4"), 2: ("uint8", "u1"), 3: ("int8", "i1"), 4: ("uint16", "u2"), 5: ("int16", "i2"),
    6: ("int32", "i4"), 7: ("int64", "i8"), 8: ("string", "O"), 9: ("bool", "?"), 10: ("float16", "f2"),
    11: ("double", "f8"), 12: ("uint32", "u4"), 13: ("uint64", "u8"),
}  # fmt: skip
# Those that numpy lacks: (ORT's name, bits).
_RAW = {
    16: ("bfloat16", 16), 17: ("float8e4m3fn", 8), 18: ("float8e4m3fnuz", 8), 19: ("float8e5m2", 8),
    20: ("float8e5m2fnuz", 8), 21: ("uint4", 4), 22: ("int4", 4), 23: ("float4e2m1", 4), 24: ("float8e8m0", 8),
    25: ("uint2", 2), 26: ("int2", 2),
}  # fmt: skip
_NUMBERS = {f"tensor({entry[0]})": number for table in (_NATIVE, _RAW) for number, entry in table.items()}

np: Any = None
ort: Any = None


def send(stream: IO[bytes], message: Any) -> None:
    data = pickle.dumps(message, 4)
    stream.write(struct.pack("<Q", len(data)) + data)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    header = stream.read(8)
    size = struct.unpack("<Q", header)[0] if len(header) == 8 else 1
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return pickle.loads(data)


def _array(tensor: Any) -> Any:
    """A type that numpy lacks comes as integers, with its packed bytes at the start."""
    dtype, shape, content = tensor
    if dtype == _STRING:
        return np.array(content, dtype=object).reshape(shape)
    values = np.zeros(shape, _NATIVE[dtype][1] if dtype in _NATIVE else "u2" if _RAW[dtype][1] == 16 else "u1")
    ctypes.memmove(values.ctypes.data, content, len(content))
    return values


def _ort_value(tensor: Any) -> Any:
    if tensor[0] in _RAW:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(_array(tensor), tensor[0])
    return ort.OrtValue.ortvalue_from_numpy(_array(tensor))


def _to_ort(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_ort(item) for item in value]
    if not isinstance(value, tuple):
        return value
    return _ort_value(value) if value[0] in _RAW else _array(value)


def _from_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_numpy(item) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    dtype = next(number for number, (_, code) in _NATIVE.items() if value.dtype == code)
    return dtype, value.shape, value.ravel().tolist() if dtype == _STRING else value.tobytes()


def _from_ort_value(value: Any) -> Any:
    dtype, shape = _NUMBERS[value.data_type().lower()], tuple(value.shape())
    if dtype not in _RAW:
        return _from_numpy(value.numpy())
    size = -(-int(np.prod(shape)) * _RAW[dtype][1] // 8)
    return dtype, shape, ctypes.string_at(value.data_ptr(), size) if size else b""


def _load(request: dict[str, Any]) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, request["level"])
    options.log_severity_level = request["severity"]
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    if request["save"]:
        options.optimized_model_filepath = request["save"]
    for key, value in request["config"].items():
        options.add_session_config_entry(key, value)
    for name, size in request["free_dimensions"].items():
        options.add_free_dimension_override_by_name(name, int(size))
    provider = request["provider"]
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
        providers = [(provider, request["provider_options"])]
        session.__init__(request["model"], options, providers, disabled_optimizers=set(request["disabled"]))
    finally:
        del session._create_inference_session
        errors.clear()
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"ortfuzz: ORT fell back from {provider} to the CPU")
    return session


def _run(session: Any, feeds: dict[str, Any]) -> dict[str, Any]:
    """An output of a type that numpy lacks is left out if a feed is a string or no tensor: ORT has no call for both."""
    types = {output.name: _NUMBERS.get(output.type.lower()) for output in session.get_outputs()}
    bindable = all(isinstance(value, tuple) and value[0] != _STRING for value in feeds.values())
    raw = bindable and any(dtype in _RAW for dtype in types.values())
    plain = [name for name, dtype in types.items() if dtype not in _RAW and not (raw and dtype)]
    results: dict[str, Any] = {}
    if plain:
        values = session.run(plain, {name: _to_ort(value) for name, value in feeds.items()})
        results.update(zip(plain, map(_from_numpy, values)))  # noqa: B905
    if raw:
        tensors = [name for name, dtype in types.items() if dtype]
        values = session.run_with_ort_values(tensors, {name: _ort_value(tensor) for name, tensor in feeds.items()})
        results.update(zip(tensors, map(_from_ort_value, values)))  # noqa: B905
    return results


class _Buffer:
    """Memory on a session's device, to bind to both an input and an output."""

    def __init__(self, tensor: Any, device: str) -> None:
        self.dtype, self.shape, _ = tensor
        self.value = ort.OrtValue.ortvalue_from_numpy(_array(tensor), device, 0)
        element = self.dtype if self.dtype in _RAW else np.dtype(_NATIVE[self.dtype][1]).type
        self.address = (device, 0, element, self.shape, self.value.data_ptr())

    def read(self) -> Any:
        return self.dtype, self.shape, self.value.numpy().tobytes()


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
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    values = binding.get_outputs()
    return {n: buffers[n].read() if n in buffers else _from_ort_value(values[i]) for i, n in enumerate(names)}


class _Script:
    """Takes a session through a case's steps."""

    def __init__(self, session: Any, device: str) -> None:
        self.session, self.device = session, device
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
        session, buffers = self.session, self.buffers
        self.results.append(_run_bound(session, self.feeds, buffers) if buffers else _run(session, self.feeds))


def try_session(request: dict[str, Any]) -> dict[str, Any]:
    before = {name: os.environ.get(name) for name in request["environment"]}
    os.environ.update(request["environment"])
    try:
        script = _Script(_load(request), request["device"])
        os.write(2, f"{LOADED_MARK}\n".encode())
        for step, *arguments in request["script"]:
            getattr(script, f"do_{step}")(*arguments)
        return {"outputs": script.results}
    except Exception as error:
        return {"error": str(error) or type(error).__name__}
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _described(schema: Any) -> dict[str, Any]:
    def slots(formals: Any) -> list[Any]:
        return [[each.name, each.typeStr, each.option.name] for each in formals]

    return {
        "domain": schema.domain,
        "name": schema.name,
        "since": schema.since_version,
        "deprecated": schema.deprecated,
        "inputs": slots(schema.inputs),
        "outputs": slots(schema.outputs),
        "min_outputs": schema.min_output,
        "attributes": {name: [each.type.name, each.required] for name, each in schema.attributes.items()},
        "constraints": {each.type_param_str: list(each.allowed_type_strs) for each in schema.type_constraints},
    }


def describe(_: dict[str, Any]) -> dict[str, Any]:
    state = ort.capi.onnxruntime_pybind11_state
    schemas = state.get_all_operator_schema() if hasattr(state, "get_all_operator_schema") else []
    return {
        "version": ort.__version__,
        "levels": list(ort.GraphOptimizationLevel.__members__),
        "schemas": [_described(each) for each in schemas],
    }


def list_kernels(_: dict[str, Any]) -> list[Any]:
    state = ort.capi.onnxruntime_pybind11_state
    kernels = state.get_all_opkernel_def() if hasattr(state, "get_all_opkernel_def") else []
    return [[each.provider, each.domain, each.op_name, *each.version_range, each.type_constraints] for each in kernels]


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    send(replies, "ready")
    while True:
        try:
            request = receive(requests)
        except EOFError:
            return
        send(replies, {"session": try_session, "describe": describe, "kernels": list_kernels}[request["do"]](request))


def _exit_with_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _fork_children(control: socket.socket) -> None:
    """Fork a child for each connection, and report its id and then its exit status."""
    while True:
        _, ancillary, _, _ = control.recvmsg(1, socket.CMSG_LEN(array.array("i").itemsize))
        if not ancillary:
            return
        connection = array.array("i", ancillary[0][2])[0]
        running, exited = os.pipe()
        child = os.fork()
        if child == 0:
            control.close()
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
            try:
                serve(open(connection, "rb"), open(connection, "wb", closefd=False))  # noqa: SIM115
            finally:
                os._exit(0)
        os.close(connection)
        os.close(exited)
        control.sendall(struct.pack("<i", child))
        # ORT holds the GIL while it loads, so a stuck child cannot notice that the harness is gone. We can.
        if running not in select.select([control.fileno(), running], [], [])[0]:
            return
        os.close(running)
        status = os.waitpid(child, 0)[1]
        control.sendall(struct.pack("<i", -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)))


def main(mode: str, *arguments: str) -> None:
    global np, ort
    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # ORT writes to standard output, so the replies get a descriptor of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [*arguments[mode == "fork" :], *(path for path in sys.path if os.path.abspath(path) != here)]
    import numpy
    import onnxruntime

    np, ort = numpy, onnxruntime
    if mode == "fork":
        if preload := os.environ.get("ORTFUZZ_PRELOAD_PROVIDER"):
            _preload(*preload.split())
        _fork_children(socket.socket(fileno=int(arguments[0])))
    else:
        _exit_with_parent(parent)
        serve(requests, replies)
    os._exit(0)


def _preload(provider: str, model_hex: str) -> None:
    """Load a provider before forking. That is safe only with stand-in libraries, and saves each child 0.1 s."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        ort.InferenceSession(bytes.fromhex(model_hex), options, providers=[provider])
    except Exception as error:  # the canary meets the same error, and reports it
        print(error, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
