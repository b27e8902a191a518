"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.
"""

import os
import sys


def untested(reason):
    print("Nothing was tested:", reason, file=sys.stderr)
    sys.exit(125)


# Until the test begins, an error means that a package, a file or a provider is absent or too old.
sys.excepthook = lambda kind, error, _: untested(f"{kind.__name__}: {error}")
os.environ.pop("ORT_LOAD_CONFIG_FROM_MODEL", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ctypes

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'MatMulInteger on CUDA fails to run when the arena is off and fresh memory is not zero'
PROVIDER = 'CUDAExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
    'Unsupported model IR version',
    'official released onnx opset',
    'not a registered function/op',
    'This is an invalid model',
    'Invalid tensor data type',
    'NOT_IMPLEMENTED',
    'Failed to find kernel',
    'Provider type for',
]
DISABLED = [] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('MatMulInteger', ['a', 'b'], ['c']),
        ],
        'g',
        inputs=[
            value('a', T.INT8, [1, 1]),
            value('b', T.INT8, [1, 1]),
        ],
        outputs=[
            value('c', T.INT32, [None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 10)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.INT8, [1, 1], [18]),
        'b': array(T.INT8, [1, 1], [91]),
    },
]


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level, provider_options={}, **attributes):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    for key, setting in {"intra_op_num_threads": 1, **attributes}.items():
        setattr(options, key, setting)
    return open_session(model.SerializeToString(), options, {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'} | provider_options)


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def poison():
    """glibc fills fresh memory with the complement of this byte, which reads as a huge number."""
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(-6, 0x84)  # M_PERTURB


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
def allocate(size):
    pointer = ctypes.c_void_p()
    CUDA.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(size))
    CUDA.cudaMemset(pointer, 0x7B, ctypes.c_size_t(size))
    CUDA.cudaDeviceSynchronize()
    return pointer.value


def poison_device():
    """The provider options that have ORT take device memory from `allocate`."""
    global CUDA
    load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    with open("/proc/self/maps") as maps:
        CUDA = ctypes.CDLL(next(line.split(None, 5)[5].strip() for line in maps if "/libcudart.so" in line))
    functions = {"gpu_external_alloc": allocate, "gpu_external_free": CUDA.cudaFree}
    return {name: str(ctypes.cast(each, ctypes.c_void_p).value) for name, each in functions.items()}


def load_with_steps(level, **attributes):
    attributes["provider_options"] = {**poison_device(), **attributes.get("provider_options", {})}
    poison()
    attributes.update(enable_cpu_mem_arena=False, enable_mem_pattern=False, enable_mem_reuse=False)
    return load(level, **attributes)


def runs_with_steps(level):
    """Yields the results of each run. They must all be those of a plain one."""
    session = load_with_steps(level)
    yield run(session)


def start_provider():
    """Loads a harmless model, which takes a device, a driver and libraries."""
    x, y = (value(name, T.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([node("Mul", ["x", "x"], ["y"])], "harmless", [x], [y])
    harmless = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    open_session(harmless.SerializeToString(), ort.SessionOptions(), {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


def show_bug():
    for _ in runs_with_steps(LEVEL):
        pass


if __name__ == "__main__":
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    start_provider()
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
