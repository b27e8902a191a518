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

TITLE = 'GroupQueryAttentionFusion gives a wrong result when one MatMul does not share its A with the other nodes'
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
            node('MatMul', ['a', 'j'], ['m']),
            node('MatMul', ['a', 'k'], ['n']),
            node('MatMul', ['g', 'l'], ['o']),
            node('RotaryEmbedding', ['m', 'b', 'h', 'i'], ['p'], domain='com.microsoft', num_heads=1),
            node('RotaryEmbedding', ['n', 'b', 'h', 'i'], ['q'], domain='com.microsoft', num_heads=1),
            node('GroupQueryAttention', ['p', 'q', 'o', 'c', 'd', 'e', 'f'], ['r', 's', 't'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 2]),
            value('b', T.INT64, [1, 1]),
            value('c', T.FLOAT16, [1, 1, 2, 16]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.INT32, [1]),
            value('f', T.INT32, []),
            value('g', T.FLOAT16, [1, 1, 2]),
            value('h', T.FLOAT16, [3, 8]),
            value('i', T.FLOAT16, [3, 8]),
        ],
        outputs=[
            value('t', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                -0.518, -0.133, -0.722, -0.228, 0.229, -0.139, 0.039, 0.674, 0.215, -0.95, 0.137, 0.744,
                0.694, 0.456, 0.335, -0.077, -0.547, 0.536, -0.935, -0.339, 0.818, -0.924, 0.817, -0.634,
                0.808, -0.619, 0.045, -0.565, 0.795, -0.664, -0.841, 0.96,
            ]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                0.911, 0.553, 0.329, 0.411, 0.589, 0.645, -0.331, 0.319, -0.486, -0.784, -0.454, -0.898,
                0.24, 0.276, 0.522, 0.61, -0.324, 0.27, 0.122, 0.851, 0.388, -0.871, 0.936, -0.056,
                0.538, 0.425, -0.012, 0.06, -0.552, -0.759, 0.86, -0.091,
            ]), 'k'),
            numpy_helper.from_array(array(T.FLOAT16, [2, 16], [
                -0.713, 0.767, -0.176, 0.772, -0.838, -0.806, -0.478, 0.988, -0.101, 0.417, -0.865, 0.075,
                0.554, 0.051, 0.864, -0.081, 0.097, 0.999, 0.996, 0.316, -0.351, -0.554, -0.092, -0.219,
                -0.242, -0.199, 0.781, -0.136, 0.609, -0.844, 0.444, 0.05,
            ]), 'l'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 2], [-0.892, -0.491]),
        'b': array(T.INT64, [1, 1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 16], [
            0.423, 0.156, -1.009, -1.487, 0.84, -1.204, 1.229, -1.795, 1.817, 0.891, 0.469, 1.886,
            0.636, -1.659, -1.039, -1.716, 0.736, -1.838, 1.909, 1.115, -1.36, -0.354, 0.876, -0.064,
            -1.611, 1.235, -1.061, -1.117, 1.843, 0.812, 0.246, 1.945,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            1.989, 1.197, -1.401, 1.399, 0.417, -1.649, -0.551, -1.718, 1.009, -1.449, -0.526, 0.611,
            1.558, 0.861, 0.114, 1.385, -0.881, -0.621, 0.809, -1.01, 0.003, -0.959, -0.896, 0.218,
            -1.506, 1.919, 0.813, -1.058, -0.442, 1.185, 1.171, -1.795,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
        'g': array(T.FLOAT16, [1, 1, 2], [-0.297, -0.413]),
        'h': array(T.FLOAT16, [3, 8], [
            -0.607, 0.439, -0.831, 0.564, -0.544, -0.324, -0.343, 0.886, -0.275, -0.179, -0.681, 0.531,
            -0.215, 0.511, -0.634, -0.782, 0.46, 0.469, -0.958, 0.74, 0.225, -0.817, 0.285, 0.674,
        ]),
        'i': array(T.FLOAT16, [3, 8], [
            0.029, 0.584, -0.766, -0.151, 0.737, 0.645, -0.898, -0.583, 0.712, 0.917, 0.206, 0.34,
            0.179, 0.089, -0.439, 0.493, -0.348, -0.586, -0.587, -0.273, 0.815, -0.554, -0.11, 0.183,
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
    actual = run(load(LEVEL))['t']
    expected = run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))['t']
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.00714)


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
