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

TITLE = 'GroupQueryAttentionFusion gives a wrong result when a later RotaryEmbedding comes first'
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
            node('MatMul', ['a', 'j'], ['l']),
            node('RotaryEmbedding', ['l', 'b', 'g', 'h'], ['m'], domain='com.microsoft', num_heads=1),
            node('MatMul', ['a', 'i'], ['n']),
            node('MatMul', ['a', 'k'], ['o']),
            node('RotaryEmbedding', ['n', 'b', 'g', 'h'], ['p'], domain='com.microsoft', num_heads=1),
            node('GroupQueryAttention', ['p', 'm', 'o', 'c', 'd', 'e', 'f'], ['q', 'r', 's'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 1]),
            value('b', T.INT64, [1, 1]),
            value('c', T.FLOAT16, [1, 1, 2, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
            value('g', T.FLOAT16, [3, 8]),
            value('h', T.FLOAT16, [3, 8]),
        ],
        outputs=[
            value('r', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.882, -0.332, -0.662, -0.313, -0.684, 0.166, 0.676, -1.0, 0.525, -0.358, -0.875, 0.304,
                0.912, 0.938, 0.502, -0.831,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.039, 0.466, -0.635, -0.946, -0.304, -0.603, -0.772, -0.019, -0.003, 0.908, 0.685, 0.005,
                0.013, 0.809, 0.095, 0.422,
            ]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.439, 0.984, -0.53, -0.192, 0.659, 0.487, 0.611, 0.709, 0.956, -0.433, -0.97, -0.635,
                0.724, 0.006, -0.422, -0.162,
            ]), 'k'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 1], [1.237]),
        'b': array(T.INT64, [1, 1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 16], [
            -1.081, -0.763, -1.645, -1.695, 1.781, -0.526, -1.609, -1.267, 1.976, -0.926, -0.508, 1.483,
            -0.268, -0.285, 1.445, 0.822, 1.744, -1.095, 0.497, -1.583, -0.143, -1.051, 1.56, 1.715,
            -1.214, 0.377, 0.947, -1.114, 0.284, -0.326, 0.785, 0.603,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            -0.558, -1.621, -0.272, 0.132, -1.921, 1.579, 1.943, 0.296, 0.797, -0.755, 1.704, -0.524,
            0.032, 0.967, -1.691, 1.552, -0.857, 0.852, 1.471, -0.816, 0.904, -1.826, -0.024, -0.404,
            -1.011, -1.22, 0.993, -0.791, -1.592, 0.441, -0.722, -1.538,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
        'g': array(T.FLOAT16, [3, 8], [
            0.907, 0.963, 0.036, -0.022, -0.736, -0.434, -1.0, -0.892, 0.117, 0.924, -0.894, 0.123,
            0.3, 0.949, 0.225, -0.57, -0.514, -0.893, -0.852, 0.841, -0.405, -0.816, 0.185, -0.999,
        ]),
        'h': array(T.FLOAT16, [3, 8], [
            -0.931, 0.891, 0.635, -0.951, 0.015, -0.69, 0.731, 0.323, 0.205, -0.81, 0.892, 0.75,
            -0.039, -0.412, 0.217, -0.236, 0.407, 0.039, -0.087, 0.47, -0.135, -0.635, -0.291, -0.409,
        ]),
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
    actual = run(load(LEVEL))['r']
    expected = run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))['r']
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.00988)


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
