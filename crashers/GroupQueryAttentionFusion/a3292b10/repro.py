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

TITLE = 'GroupQueryAttentionFusion gives a wrong result when GQA has Q and K norm weights'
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
            node('MatMul', ['a', 'k'], ['n']),
            node('MatMul', ['a', 'l'], ['o']),
            node('MatMul', ['a', 'm'], ['p']),
            node('RotaryEmbedding', ['n', 'b', 'g', 'h'], ['q'], domain='com.microsoft', num_heads=1),
            node('RotaryEmbedding', ['o', 'b', 'g', 'h'], ['r'], domain='com.microsoft', num_heads=1),
            node('GroupQueryAttention', ['q', 'r', 'p', 'c', 'd', 'e', 'f', '', '', '', '', '', '', '', 'i', 'j'], ['s', 't', 'u'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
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
            value('i', T.FLOAT16, [16]),
            value('j', T.FLOAT16, [16]),
        ],
        outputs=[
            value('t', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.036, -0.186, 0.471, -0.997, -0.947, -0.921, -0.63, 0.817, 0.083, 0.729, -0.548, -0.081,
                0.921, -0.307, 0.693, 0.887,
            ]), 'k'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.191, 0.41, 0.822, -0.431, 0.53, -0.453, 0.422, -0.093, 0.839, 0.796, -0.443, -0.299,
                -0.439, 0.458, -0.451, -0.911,
            ]), 'l'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.868, -0.122, -0.26, -0.448, -0.184, -0.686, -0.057, -0.853, -0.42, -0.75, 0.28, -0.113,
                -0.744, -0.897, -0.392, 0.334,
            ]), 'm'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 1], [1.661]),
        'b': array(T.INT64, [1, 1], [2]),
        'c': array(T.FLOAT16, [1, 1, 2, 16], [
            1.047, -1.369, -0.94, 0.387, 0.486, -0.31, 1.895, -1.759, 1.648, -1.223, -0.496, 0.718,
            -0.971, 0.764, 1.166, -0.39, -0.538, 0.063, 0.261, -1.836, 0.921, -0.443, -1.112, 1.05,
            1.649, 1.101, 0.619, -1.801, 1.896, 0.548, -0.359, 1.344,
        ]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            1.549, -1.141, -0.811, -1.169, -1.342, 0.187, -0.988, 0.482, 0.104, 0.175, 1.524, 0.016,
            1.538, 0.115, -1.461, 1.94, 0.764, -1.649, -1.632, -0.654, 1.736, -0.865, 1.786, 0.129,
            0.679, -1.743, 1.488, 1.571, 0.345, -0.222, -1.484, -1.571,
        ]),
        'e': array(T.INT32, [1], [2]),
        'f': array(T.INT32, [], [3]),
        'g': array(T.FLOAT16, [3, 8], [
            -0.35, 0.858, 0.709, 0.519, 0.914, 0.37, 0.988, -0.721, -0.772, -0.862, 0.213, -0.286,
            -0.004, -0.99, 0.566, 0.325, 0.821, -0.08, 0.863, 0.358, 0.949, -0.453, 0.044, 0.884,
        ]),
        'h': array(T.FLOAT16, [3, 8], [
            -0.998, -0.235, 0.852, 0.432, -0.031, -0.464, 0.527, -0.991, -0.123, 0.374, -0.577, -0.717,
            0.142, 0.797, 0.685, -0.171, -0.78, 0.679, -0.789, 0.881, 0.697, -0.196, 0.72, -0.787,
        ]),
        'i': array(T.FLOAT16, [16], [
            1.485, 1.126, 1.151, 1.232, 1.323, 1.401, 1.238, 1.411, 0.87, 1.473, 1.291, 1.467,
            1.305, 1.305, 0.501, 1.067,
        ]),
        'j': array(T.FLOAT16, [16], [
            1.311, 0.636, 0.957, 1.153, 1.423, 0.993, 0.82, 1.191, 1.028, 0.945, 1.387, 0.877,
            0.568, 1.419, 0.997, 0.594,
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
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.0131)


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
