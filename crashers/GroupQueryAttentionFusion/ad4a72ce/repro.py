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

TITLE = 'GroupQueryAttentionFusion makes the model fail to run when the head size is 8'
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
            node('MatMul', ['a', 'g'], ['l']),
            node('MatMul', ['a', 'h'], ['m']),
            node('MatMul', ['a', 'i'], ['n']),
            node('RotaryEmbedding', ['l', 'b', 'j', 'k'], ['o'], domain='com.microsoft'),
            node('RotaryEmbedding', ['m', 'b', 'j', 'k'], ['p'], domain='com.microsoft'),
            node('GroupQueryAttention', ['o', 'p', 'n', 'c', 'd', 'e', 'f'], ['q', 'r', 's'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 1]),
            value('b', T.INT64, [1, 1]),
            value('c', T.FLOAT16, [1, 1, 2, 8]),
            value('d', T.FLOAT16, [1, 1, 2, 8]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
        ],
        outputs=[
            value('s', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [1, 8], [-0.283, 0.314, -0.155, -0.272, 0.084, -0.774, -0.05, 0.195]), 'g'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 8], [-0.92, 0.327, -0.996, 0.992, -0.845, -0.922, -0.527, 0.481]), 'h'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 8], [0.061, 0.016, 0.764, 0.453, 0.198, 0.925, 0.557, -0.34]), 'i'),
            numpy_helper.from_array(array(T.FLOAT16, [3, 1], [-0.179, 0.069, -0.066]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [3, 1], [-0.535, 0.372, 0.264]), 'k'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 1], [0.311]),
        'b': array(T.INT64, [1, 1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 8], [
            -1.064, 1.874, 0.997, -1.327, -1.235, 1.834, -0.244, -1.967, -1.026, 0.249, 1.24, -0.926,
            1.82, 0.42, -0.426, 1.869,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 8], [
            1.007, 1.269, 0.827, -1.3, -0.73, -0.948, -1.387, -1.159, -0.994, -0.094, -0.267, 0.676,
            1.505, -1.889, -1.158, -1.509,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
    },
]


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


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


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
        run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
    except Exception as earlier:
        untested(earlier)


def show_bug():
    run(load(LEVEL))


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
