"""The process in which ORT runs. With the `worker_*` modules, it is the only code that imports ORT.

They stand alone (standard library, numpy, ORT), for any Python from 3.8.

    worker.py serve PATH...        answer requests on standard input and output
    worker.py fork SOCKET PATH...  import once, then fork a serving child for each connection sent over SOCKET

A message is a pickle of built-in types; a tensor is (ONNX element type, shape, content). Where a request names a
file for its `values`, a content may be an offset in that.
A sequence is a list, a map a dict, and an empty optional None.
"""

from __future__ import annotations

import array
import ctypes
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import struct
import sys
import threading
import time
import types
from typing import IO, Any

LOADED_MARK = "ortfuzz: the session loaded"
# These stand around a stretched run that a smaller size has shown to be brief.
BRIEF_RUN_BEGINS, BRIEF_RUN_ENDS = "ortfuzz: a brief run begins", "ortfuzz: the brief run ends"
# A dry session's runs on other inputs follow the first mark. The second has the number of one that ends as the first.
LATER_RUNS, ENDS_ALIKE = "ortfuzz: later runs begin", "ortfuzz: it ends alike in run"
# Tells stand-in libraries that the model has loaded.
_RUNNING = "ORTFUZZ_RUNNING"
STACK_VARIABLE = "ORTFUZZ_STACK_LIBRARY"
PRELOAD_VARIABLE = "ORTFUZZ_PRELOAD_PROVIDER"
# The settings with which a saved model's weights go into a file of their own.
EXTERNAL_DATA = {
    "session.optimized_model_external_initializers_file_name": "model.data",
    # Shape inference cannot read an external tensor, so those that may be shapes, axes or pads stay inside.
    "session.optimized_model_external_initializers_min_size_in_bytes": "129",
}
_HERE = os.path.dirname(os.path.abspath(__file__))

ort: Any = None


def send(stream: IO[bytes], message: Any) -> None:
    """Pickled straight into the stream, a large tensor is not copied on its way."""
    pickle.dump(message, stream, 4)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    try:
        return pickle.load(stream)
    except pickle.UnpicklingError:
        raise EOFError from None


def mark(text: str) -> None:
    """The log outlasts a worker that dies."""
    os.write(2, f"{text}\n".encode())


def _sibling(name: str) -> Any:
    """The worker's other modules import numpy and ORT, so they load late, as a package that shadows nothing."""
    package = sys.modules.setdefault("ortfuzz_worker", types.ModuleType("ortfuzz_worker"))
    package.__path__ = [_HERE]
    return importlib.import_module(f"ortfuzz_worker.{name}")


def session(request: dict[str, Any]) -> dict[str, Any]:
    if request["image"] is None:
        return _try_session(request)
    reply: dict[str, Any] = _sibling("worker_coverage").traced(request["image"], lambda: _try_session(request))
    return reply


def _on_loaded() -> None:
    mark(LOADED_MARK)
    os.environ[_RUNNING] = "1"


def _try_session(request: dict[str, Any]) -> dict[str, Any]:
    before = {name: os.environ.get(name) for name in request["environment"]}
    os.environ.update(request["environment"])
    try:
        if request["measures"]:
            return {"cost": _sibling("worker_cost").measure(request, _on_loaded)}
        return {"outputs": _sibling("worker_steps").take(request, _on_loaded)}
    except Exception as error:
        lost = request["on_device"] and _sibling("worker_memory").device_is_lost()
        return {"error": str(error) or type(error).__name__, "lost": lost}
    finally:
        os.environ.pop(_RUNNING, None)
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
        "providers": ort.get_available_providers(),
        "schemas": [_described(each) for each in schemas],
    }


def list_kernels(_: dict[str, Any]) -> list[Any]:
    state = ort.capi.onnxruntime_pybind11_state
    kernels = state.get_all_opkernel_def() if hasattr(state, "get_all_opkernel_def") else []
    return [[each.provider, each.domain, each.op_name, *each.version_range, each.type_constraints] for each in kernels]


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    send(replies, os.getpid())
    while True:
        try:
            request = receive(requests)
        except EOFError:
            return
        send(replies, {"session": session, "describe": describe, "kernels": list_kernels}[request["do"]](request))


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
    global ort
    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # With this, a model's metadata sets the session's options, and can have ORT write a profile.
    os.environ.pop("ORT_LOAD_CONFIG_FROM_MODEL", None)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    else:
        # A crash must not open a dialog, or start a debugger.
        ctypes.windll.kernel32.SetErrorMode(0x8003)
    # ORT writes to standard output, so the replies get a descriptor of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    paths = arguments[1:] if mode == "fork" else arguments
    sys.path[:] = [*paths, *(path for path in sys.path if os.path.abspath(path) != _HERE)]
    import onnxruntime

    ort = onnxruntime
    _sibling("worker_steps")
    _sibling("worker_coverage")
    if library := os.environ.get(STACK_VARIABLE):
        ctypes.CDLL(library)
    # Collecting would walk all of numpy and ORT again and again, and copy their pages in each forked worker.
    gc.freeze()
    if mode == "fork":
        if preload := os.environ.get(PRELOAD_VARIABLE):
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
