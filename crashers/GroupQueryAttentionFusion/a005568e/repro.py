"""Shows one ONNX Runtime bug, with onnx, numpy and onnxruntime alone.

It exits with 0 if the bug does not show, with 125 if it cannot test, and otherwise fails or dies.

With --disable, the blamed optimizer is switched off.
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

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'GroupQueryAttentionFusion makes the model fail to load when the result of MatMul has another reader'
PROVIDER = 'CUDAExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['GroupQueryAttentionFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('MatMul', ['g', 'i'], ['n']),
            node('Sum', ['n'], ['o']),
            node('MatMul', ['h', 'j'], ['p']),
            node('MatMul', ['a', 'k'], ['q']),
            node('RotaryEmbedding', ['n', 'b', 'l', 'm'], ['r'], domain='com.microsoft'),
            node('RotaryEmbedding', ['p', 'b', 'l', 'm'], ['s'], domain='com.microsoft'),
            node('GroupQueryAttention', ['r', 's', 'q', 'c', 'd', 'e', 'f'], ['t', 'u', 'v'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 2]),
            value('b', T.INT64, [1, 1]),
            value('c', T.FLOAT16, [1, 1, 2, 8]),
            value('d', T.FLOAT16, [1, 1, 2, 8]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
            value('g', T.FLOAT16, [1, 1, 2]),
            value('h', T.FLOAT16, [1, 1, 2]),
        ],
        outputs=[
            value('v', T.FLOAT16, [None, None, None, None]),
            value('o', T.FLOAT16, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [2, 8], [
                0.02, -0.862, 0.82, -0.599, 0.741, 0.607, -0.124, 0.417, 0.876, 0.089, -0.093, 0.492,
                -0.377, 0.153, -0.92, 0.701,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT16, [2, 8], [
                0.483, -0.644, -0.187, -0.848, 0.65, -0.102, 0.049, 0.521, -0.284, -0.647, 0.287, -0.728,
                0.73, 0.543, -0.705, 0.316,
            ]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [2, 8], [
                0.795, -0.99, -0.029, 0.693, 0.468, 0.191, 0.168, 0.455, 0.976, -0.228, 0.482, -0.257,
                0.457, -0.883, -0.343, -0.49,
            ]), 'k'),
            numpy_helper.from_array(array(T.FLOAT16, [3, 1], [-0.568, 0.483, 0.953]), 'l'),
            numpy_helper.from_array(array(T.FLOAT16, [3, 1], [-0.891, -0.817, 0.792]), 'm'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    return open_session(model.SerializeToString(), options, {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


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
    load(LEVEL)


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
