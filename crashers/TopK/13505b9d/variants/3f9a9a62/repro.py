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

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'TopK on CUDA gives a wrong result when X has an axis longer than 644'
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
            node('TopK', ['a', 'b'], ['c', 'd']),
        ],
        'g',
        inputs=[
            value('a', T.INT8, [1, 1289]),
        ],
        outputs=[
            value('d', T.INT64, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [1], [2]), 'b'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 24)],
    ir_version=12,
)
steps = [
    {
        'a': array(T.INT8, [1, 1289], [
            -3, 3, 6, -2, 4, -9, -4, -6, -4, 2, -6, 6,
            5, -8, -5, -1, 9, 0, 0, -2, -5, 3, 6, -4,
            9, -8, 9, 9, 2, -6, 5, -6, 3, -6, -5, 7,
            -3, -9, -1, -5, -5, 4, -1, -4, -6, -9, 4, -6,
            2, -1, 5, -9, -8, 0, 3, 8, -7, 5, -2, -2,
            -7, -1, 3, 3, -6, -4, 6, -2, -4, 5, 2, 4,
            -2, -5, -5, 2, 0, 6, -3, -8, 2, -8, 5, -6,
            4, 1, -3, 8, 6, -3, -7, 3, -2, -3, 1, 4,
            -7, 0, 6, 0, -5, 4, -4, -6, -3, 2, -5, 4,
            -1, 0, 0, -8, -8, 9, -3, 9, 4, 2, -7, -5,
            -2, 7, -1, 6, 1, 7, -4, -8, -3, -9, 9, 0,
            8, 5, -3, 4, 2, -2, -2, 1, 8, -9, 6, 4,
            6, -2, 1, -7, -8, -4, -8, 6, 7, -8, -6, 8,
            -5, 9, 4, 8, 1, 6, -2, 0, -6, 3, -9, 2,
            -2, -2, 2, 0, 3, 2, 7, 6, 7, -4, 7, -8,
            -9, -1, -4, -5, -5, 9, 0, 5, 1, 3, 0, -7,
            -2, 7, -6, 2, -2, -3, -3, -1, 1, -4, 9, 5,
            -9, -6, 4, 8, -3, 1, 7, 8, 9, 5, 3, -9,
            4, -2, 2, -6, 2, -5, 0, 9, -1, 5, -3, -6,
            3, 7, -5, -9, 0, -4, 2, 8, 0, -6, 7, -9,
            -6, 4, -9, 8, -3, 4, -9, -7, 6, 3, -9, -7,
            1, 6, 6, -5, -6, 7, -5, 0, -1, -2, 3, 0,
            -1, -5, -7, -2, -6, -5, -8, -2, -4, -8, -2, 0,
            -9, 7, 5, -8, 8, 2, -2, 4, -8, 8, 3, 3,
            -7, 1, 1, 0, -3, 3, -2, 4, 5, 5, 4, -4,
            7, 1, 4, 7, 9, -3, 2, -8, 1, 5, -5, 6,
            -1, 2, 6, -1, -1, -3, -6, -2, -9, 8, 4, 4,
            8, 2, 2, -3, 9, -7, -6, -7, 7, -6, -6, 6,
            -6, -6, -7, 8, 8, 6, 3, 9, -6, -2, -4, -8,
            8, -2, 9, 3, 4, 6, 5, 6, 7, -8, -6, -5,
            -9, -8, -5, 5, -2, 2, 7, 7, -2, -7, -6, 5,
            -7, -5, 0, -5, 2, 0, 1, 6, -2, 5, 1, 1,
            2, -2, -2, 0, -8, -7, 3, -5, -6, -5, -5, 1,
            -5, -5, 9, -8, 9, 3, -3, 2, 3, 1, 9, -1,
            -2, 4, -7, 8, -7, 3, 7, 3, -3, 8, -9, -1,
            -5, -6, -8, 2, -9, 8, 6, 1, -3, -4, -5, -6,
            -5, -5, -2, -2, -6, -5, -5, 4, 2, 1, -4, 4,
            1, 6, 0, 9, -5, -5, 0, 9, -4, 6, -6, 3,
            7, -5, 4, 3, -9, -4, 7, -5, 1, -2, -1, 4,
            7, -8, 0, -7, 9, 6, -9, -5, -6, -7, -4, 3,
            0, 5, -9, -1, -9, 5, 6, -3, 9, 0, 2, 7,
            -8, -7, -2, 6, -7, -7, -4, -1, -6, 7, 5, -3,
            -6, -8, 1, 8, -8, -2, -1, -3, -2, -8, -1, -6,
            5, -2, 7, -1, -3, -5, 4, -9, 0, 3, 0, -2,
            2, 5, 6, 0, 7, 5, 3, -6, 9, -7, 8, 6,
            -4, -6, -7, 9, -2, 8, 2, 0, 7, -6, 6, 3,
            6, -3, 3, -7, 6, 4, -9, -1, 7, -6, -4, 8,
            -3, -6, -7, -2, 9, -1, 6, 8, -1, 8, -7, 3,
            -7, 4, -5, 3, 9, 7, 5, 3, 0, 9, 1, -7,
            -9, 7, 9, -5, -4, -9, 6, 5, 9, -1, -8, -7,
            -4, -6, -3, 2, -5, 7, -5, 9, 4, 5, -4, -2,
            -3, 6, -1, 2, 3, -9, 1, 0, 2, 4, 0, 9,
            -2, 7, 1, 8, -6, -8, -5, -5, 0, 6, 6, -8,
            4, -6, 5, 8, 4, 6, 7, 2, 5, 8, -3, 4,
            3, 2, 6, -5, -1, -1, -7, 1, 7, -7, -4, -7,
            -2, 3, -6, 8, -9, 8, -1, 2, 7, 3, 9, 2,
            8, -3, -2, 3, -7, -1, -3, 3, -2, -8, 5, 9,
            -6, 8, 7, -8, -2, -8, 2, 9, 3, 3, 3, 8,
            -1, 3, 0, 1, -3, 5, -3, -4, -2, 2, -7, -1,
            -8, 5, 2, 7, 9, -8, -9, -1, -2, -7, 5, -8,
            -6, -6, -8, 8, 2, -7, 0, -9, 3, 3, -8, -2,
            -1, -3, 6, 3, -8, -5, 0, 1, -3, -2, 0, 8,
            2, 5, 7, -3, -2, -7, -7, -1, -9, -1, 9, 3,
            -9, -7, 0, 6, 9, 0, -6, -9, 9, -4, 6, -3,
            -1, -4, 2, 5, -4, 3, -7, -4, -6, -3, 3, -3,
            -6, 2, 4, -2, -8, -8, -2, 2, 3, 1, 1, -6,
            -8, 6, 4, 3, 5, -3, 0, 6, -4, 9, 5, 5,
            8, 7, -9, -4, 1, -4, 4, -8, 0, -8, -8, 8,
            8, 3, 8, -5, -7, -9, 8, -1, 6, 0, 4, -5,
            -2, 5, 0, 1, -8, 7, -5, 2, -4, 1, -6, -6,
            2, 7, 6, 9, 2, -6, -6, -4, 5, 1, -8, -5,
            -2, 2, 4, -8, 8, 7, -6, -7, 1, -2, -1, 9,
            -5, -4, 1, -4, 5, -3, 5, -1, 8, -4, 8, -8,
            -2, -1, 0, 3, 5, 8, -6, 3, -2, 6, -7, -7,
            0, 4, -8, -9, -4, 7, 2, -8, -6, -7, 2, 4,
            3, 7, 7, 0, -3, 8, 7, 9, 3, -1, 7, 3,
            6, 2, -9, -6, -9, -8, -2, 2, 9, 1, 2, 8,
            1, 0, 8, -8, -9, 1, 4, -2, -8, -6, 1, 1,
            -7, 4, 6, 2, -5, 6, -4, -5, 2, -6, -1, -6,
            7, 5, -2, 3, 0, 1, -9, 3, -2, 0, -6, -3,
            1, -6, 8, -8, -8, 3, 4, -4, 2, 3, 3, 6,
            -6, -2, -9, 7, -1, 3, 2, 2, -8, 7, 0, 5,
            1, 2, 0, 8, 6, -6, -1, -9, -4, 0, 9, 7,
            0, 6, -5, 2, 6, 6, -8, -9, -4, 9, 6, -2,
            7, 0, 7, -1, -7, 3, -7, 7, 6, 4, 0, 3,
            -5, -4, -2, 9, 5, 6, -3, 4, 2, -3, -3, -8,
            6, 8, -3, -4, 5, -6, -6, -2, 0, -7, -6, 0,
            -7, 1, -5, 2, 4, 1, 0, -3, -8, -5, 0, 3,
            -2, 0, -1, -1, 9, -1, -5, 2, 7, -2, 2, -9,
            8, 5, 7, 3, 8, -8, -3, 0, 3, -2, -8, 6,
            8, -1, -8, -5, -1, -4, 9, -5, -3, -5, -1, 8,
            -9, -9, -8, 8, 0, -9, 7, -9, -6, 9, -3, -8,
            -1, -1, 9, 8, 7, -8, -8, 2, -6, -6, 4, 8,
            9, -4, 2, -4, 7, 3, 2, 9, 7, -1, 3, 6,
            -7, -4, 6, 8, -5, -8, 9, 8, 0, 2, -8, 8,
            -1, -4, 9, -5, 0, -1, 7, 7, 3, 8, -6, -3,
            7, 2, 1, 7, -2, -3, -1, -3, -4, -9, 9, -7,
            -7, 9, 7, 4, 3, 1, 8, 0, -7, -6, 0, -9,
            8, 6, 0, 6, 7, -4, -2, -6, 6, -1, 6, 9,
            3, 2, -1, 4, -1, -1, -8, 0, 7, 0, 3, -9,
            -9, -5, -5, 7, -4, -9, 7, -3, 1, 2, -9, 2,
            2, -5, 6, 4, -9, 1, 2, -4, 2, -8, 8, 2,
            -8, -4, -1, 9, -8, -3, 8, -1, -3, -9, 8, 4,
            8, -6, -4, 1, -8, 5, -4, 4, -3, 4, -5, -5,
            7, 6, 2, -7, 1, 3, -9, 8, 8, -9, -4, 7,
            7, 3, -4, -9, 3, -7, -1, 8, -9, -7, 6, 7,
            -2, 9, 7, 8, -2, -9, 1, 2, 1, -1, 8, -3,
            1, 5, -2, 6, 9,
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
    actual = run(load(LEVEL))['d']
    # By the float64 reference and another provider or level.
    reference = array(T.INT64, [1, 2], [16, 24])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object or actual.dtype.kind in "iu":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0)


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
