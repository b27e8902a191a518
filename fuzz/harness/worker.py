"""The only code that imports ORT. It stands alone (standard library, numpy, ORT), for any Python from 3.8.

    worker.py serve PATH...        answer requests on standard input and output
    worker.py fork SOCKET PATH...  import once, then fork a serving child for each connection sent over SOCKET

A message is a length and a pickle of built-in types; a tensor is (ONNX element type, shape, content).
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
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
LEVEL_NAMES = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
_STRING = 8
# Element type: (ORT's name, numpy dtype). For those that numpy lacks, the dtype is an integer of the same width.
_NATIVE = {
    1: ("float", "f4"), 2: ("uint8", "u1"), 3: ("int8", "i1"), 4: ("uint16", "u2"), 5: ("int16", "i2"),
    6: ("int32", "i4"), 7: ("int64", "i8"), 8: ("string", "O"), 9: ("bool", "?"), 10: ("float16", "f2"),
    11: ("double", "f8"), 12: ("uint32", "u4"), 13: ("uint64", "u8"),
}  # fmt: skip
_RAW = {
    16: ("bfloat16", "u2"), 17: ("float8e4m3fn", "u1"), 18: ("float8e4m3fnuz", "u1"), 19: ("float8e5m2", "u1"),
    20: ("float8e5m2fnuz", "u1"), 21: ("uint4", "u1"), 22: ("int4", "u1"),
}  # fmt: skip
_NIBBLES = (21, 22)
_TYPES = {**_NATIVE, **_RAW}
_NUMBERS = {f"tensor({name})": number for number, (name, _) in _TYPES.items()}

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
    dtype, shape, content = tensor
    if dtype == _STRING:
        return np.array(content, dtype=object).reshape(shape)
    values = np.frombuffer(content, _TYPES[dtype][1]).copy()
    if dtype in _NIBBLES:
        padded = np.append(values & 15, np.zeros(values.size % 2, "u1"))
        values[: padded.size // 2] = padded[0::2] | padded[1::2] << 4
    return values.reshape(shape)


def _ort_value(tensor: Any) -> Any:
    if tensor[0] in _RAW:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(_array(tensor), tensor[0])
    return ort.OrtValue.ortvalue_from_numpy(_array(tensor))


def _from_array(dtype: int | None, values: Any) -> Any:
    if dtype is None or values is None:  # a sequence, map or optional, which ortfuzz does not compare
        return None
    return dtype, values.shape, values.ravel().tolist() if dtype == _STRING else values.tobytes()


def _from_ort_value(value: Any) -> Any:
    dtype = _NUMBERS.get(value.data_type().lower())
    if dtype not in _RAW:
        return _from_array(dtype, value.numpy() if dtype else None)
    shape = tuple(value.shape())
    count = int(np.prod(shape))
    size = (count + 1) // 2 if dtype in _NIBBLES else count * np.dtype(_RAW[dtype][1]).itemsize
    content = ctypes.string_at(value.data_ptr(), size) if size else b""
    if dtype in _NIBBLES:
        packed = np.frombuffer(content, "u1")
        content = np.stack([packed & 15, packed >> 4], 1).ravel()[:count].tobytes()
    return dtype, shape, content


def _load(request: dict[str, Any]) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVEL_NAMES[request["level"]])
    options.log_severity_level = request["severity"]
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    if request["save"]:
        options.optimized_model_filepath = request["save"]
    for key, value in request["config"].items():
        options.add_session_config_entry(key, value)
    for name, size in request["free_dimensions"].items():
        options.add_free_dimension_override_by_name(name, int(size))
    provider = PROVIDERS[request["provider"]]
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
    types = {output.name: _NUMBERS.get(output.type.lower()) for output in session.get_outputs()}
    if any(dtype in _RAW for dtype in [*types.values(), *(tensor[0] for tensor in feeds.values())]):
        values = session.run_with_ort_values(list(types), {name: _ort_value(feeds[name]) for name in feeds})
        return dict(zip(types, map(_from_ort_value, values)))  # noqa: B905
    arrays = session.run(list(types), {name: _array(tensor) for name, tensor in feeds.items()})
    return {name: _from_array(types[name], arrays[position]) for position, name in enumerate(types)}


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


def _run_steps(session: Any, request: dict[str, Any]) -> list[dict[str, Any]]:
    feeds = dict(request["steps"][0])
    buffers = {}
    for input_name, output_name, shared in request["carries"]:
        if shared:
            buffers[input_name] = buffers[output_name] = _Buffer(feeds[input_name], request["provider"])
    results = []
    for step in request["steps"]:
        feeds.update(step)
        results.append(_run_bound(session, feeds, buffers) if buffers else _run(session, feeds))
        feeds.update({name: results[-1][output] for name, output, _ in request["carries"]})
    return results


def try_session(request: dict[str, Any]) -> dict[str, Any]:
    before = {name: os.environ.get(name) for name in request["environment"]}
    os.environ.update(request["environment"])
    try:
        session = _load(request)
        os.write(2, f"{LOADED_MARK}\n".encode())
        return {"outputs": _run_steps(session, request) if request["steps"] else None}
    except Exception as error:
        return {"error": str(error) or type(error).__name__}
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def describe(_: dict[str, Any]) -> dict[str, Any]:
    # Kernels are not listed: get_all_opkernel_def() segfaults in GPU wheels when TensorRT is not installed.
    state = ort.capi.onnxruntime_pybind11_state
    schemas = state.get_all_operator_schema() if hasattr(state, "get_all_operator_schema") else []
    return {
        "version": ort.__version__,
        "levels": [level for level, name in LEVEL_NAMES.items() if hasattr(ort.GraphOptimizationLevel, name)],
        "signatures": [
            [
                *(s.domain, s.name, [i.name for i in s.inputs], [o.name for o in s.outputs], s.min_output),
                *(list(s.attributes), [i.typeStr for i in s.inputs], [o.typeStr for o in s.outputs]),
            ]
            for s in schemas
            if s.domain == "com.microsoft" or (s.name.endswith("LayerNormalization") and s.since_version == 1)
        ],
    }


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    send(replies, "ready")
    while True:
        try:
            request = receive(requests)
        except EOFError:
            return
        send(replies, {"session": try_session, "describe": describe}[request["do"]](request))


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
            _preload(preload)
        _fork_children(socket.socket(fileno=int(arguments[0])))
    else:
        _exit_with_parent(parent)
        serve(requests, replies)
    os._exit(0)


def _preload(model_hex: str) -> None:
    """Load the CUDA provider before forking. That is safe only with stand-in libraries, and saves each child 0.1 s."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        ort.InferenceSession(bytes.fromhex(model_hex), options, providers=[PROVIDERS["cuda"]])
    except Exception as error:  # the canary meets the same error, and reports it
        print(error, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
