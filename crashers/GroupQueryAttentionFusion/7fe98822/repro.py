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

TITLE = "GroupQueryAttentionFusion gives a wrong result when MatMul's B is an overridable initializer and MatMul's A has a negative value"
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
            node('MatMul', ['a', 'b'], ['m']),
            node('MatMul', ['a', 'k'], ['n']),
            node('RotaryEmbedding', ['l', 'c', 'h', 'i'], ['o'], domain='com.microsoft', num_heads=1),
            node('RotaryEmbedding', ['m', 'c', 'h', 'i'], ['p'], domain='com.microsoft', num_heads=1),
            node('GroupQueryAttention', ['o', 'p', 'n', 'd', 'e', 'f', 'g'], ['q', 'r', 's'], domain='com.microsoft', kv_num_heads=1, num_heads=1),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1, 1]),
            value('b', T.FLOAT16, [1, 16]),
            value('c', T.INT64, [1, 1]),
            value('d', T.FLOAT16, [1, 1, 2, 16]),
            value('e', T.FLOAT16, [1, 1, 2, 16]),
            value('f', T.INT32, [1]),
            value('g', T.INT32, []),
            value('h', T.FLOAT16, [3, 8]),
            value('i', T.FLOAT16, [3, 8]),
        ],
        outputs=[
            value('r', T.FLOAT16, [None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                -0.843, 0.925, 0.938, 0.512, 0.767, 0.553, 0.312, -0.046, 0.232, 0.384, 0.277, 0.03,
                0.298, 0.662, 0.659, 0.824,
            ]), 'j'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.151, -0.733, -0.175, 0.92, 0.488, 0.226, -0.667, 0.079, -0.815, 0.818, 0.478, -0.814,
                0.627, -0.246, -0.946, 0.165,
            ]), 'b'),
            numpy_helper.from_array(array(T.FLOAT16, [1, 16], [
                0.922, -0.022, -0.686, -0.184, -0.422, -0.184, 0.109, 0.358, 0.224, 0.314, 0.017, -0.194,
                0.283, 0.278, -0.114, -0.93,
            ]), 'k'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT16, [1, 1, 1], [-1.023]),
        'b': array(T.FLOAT16, [1, 16], [
            -0.255, 0.942, 0.857, -0.424, 0.553, -0.32, 0.635, -0.038, 0.36, -0.074, 0.03, -0.591,
            0.393, -0.821, 0.883, -0.65,
        ]),
        'c': array(T.INT64, [1, 1], [2]),
        'd': array(T.FLOAT16, [1, 1, 2, 16], [
            -1.25, -0.818, 0.193, 1.583, 0.559, -0.463, -1.762, -1.049, 0.15, 1.377, -0.061, -1.765,
            -1.504, -1.796, 0.332, -0.268, 0.402, 0.961, -1.461, -1.284, -1.013, 0.484, 0.425, -1.253,
            1.171, -0.21, -1.755, -0.376, 0.624, -1.363, -0.267, -1.339,
        ]),
        'e': array(T.FLOAT16, [1, 1, 2, 16], [
            -1.141, 0.739, -0.645, 1.147, -0.644, -0.473, -1.022, 1.522, -1.657, 0.777, -0.813, -0.618,
            1.888, 0.478, -1.482, 0.682, -1.022, -1.851, 0.613, 1.676, 1.448, -1.414, -0.597, -0.016,
            -1.904, -0.254, 1.2, -0.689, 1.495, 0.346, 1.472, -1.357,
        ]),
        'f': array(T.INT32, [1], [2]),
        'g': array(T.INT32, [], [3]),
        'h': array(T.FLOAT16, [3, 8], [
            -0.375, -0.342, -0.069, -0.982, -0.726, 0.232, 0.986, 0.537, 0.222, 0.424, 0.327, -0.977,
            -0.824, -0.573, 0.055, 0.251, 0.467, -0.406, 0.823, 0.326, 0.009, 0.55, 0.27, 0.733,
        ]),
        'i': array(T.FLOAT16, [3, 8], [
            0.125, -0.131, 0.12, -0.15, -0.599, 0.088, 0.466, -0.049, -0.283, -0.475, 0.376, 0.633,
            0.947, 0.819, 0.94, -0.737, 0.802, -0.391, 0.422, -0.666, -0.046, 0.787, -0.048, 0.501,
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
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.00841)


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
