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

TITLE = "GroupQueryAttentionPreNormFusion makes the model fail to load when Reshape's data has shape [1, 1, 1, 1, 16]"
PROVIDER = 'CUDAExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['GroupQueryAttentionPreNormFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Reshape', ['a', 'j'], ['p']),
            node('SimplifiedLayerNormalization', ['p', 'k'], ['q']),
            node('Reshape', ['q', 'l'], ['r']),
            node('Reshape', ['b', 'm'], ['s']),
            node('SimplifiedLayerNormalization', ['s', 'n'], ['t']),
            node('Reshape', ['t', 'o'], ['u']),
            node('GroupQueryAttention', ['r', 'u', 'c', 'd', 'e', 'f', 'g', 'h', 'i'], ['v', 'w', 'x'], domain='com.microsoft', do_rotary=1, kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 1, 1, 16]),
            value('b', T.FLOAT16, [1, 1, 16]),
            value('c', T.FLOAT16, [1, 1, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.FLOAT16, [1, 1, 2, 16]),
            value('f', T.INT32, [1]),
            value('g', T.INT32, []),
            value('h', T.FLOAT16, [3, 8]),
            value('i', T.FLOAT16, [3, 8]),
        ],
        outputs=[
            value('x', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [4], [1, 1, 1, 16]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [16], [
                1.408, 0.951, 0.876, 0.536, 0.518, 0.552, 1.46, 1.009, 1.268, 1.249, 1.064, 0.787,
                0.775, 1.067, 1.417, 1.131,
            ]), 'k'),
            numpy_helper.from_array(array(T.INT64, [3], [1, 1, 16]), 'l'),
            numpy_helper.from_array(array(T.INT64, [4], [1, 1, 1, 16]), 'm'),
            numpy_helper.from_array(array(T.FLOAT16, [16], [
                1.484, 1.33, 1.449, 0.971, 1.083, 0.949, 0.737, 0.698, 0.835, 1.34, 0.925, 1.102,
                0.507, 0.859, 0.936, 1.47,
            ]), 'n'),
            numpy_helper.from_array(array(T.INT64, [3], [1, 1, 16]), 'o'),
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
