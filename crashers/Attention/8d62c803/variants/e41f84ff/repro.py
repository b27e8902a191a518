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

TITLE = 'Attention on CUDA, in com.microsoft, gives a wrong result when qkv_hidden_sizes is set (here to [3, 3, 27])'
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
            node('Attention', ['a', 'b', 'c'], ['d'], domain='com.microsoft', num_heads=1, qkv_hidden_sizes=[3, 3, 27]),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1, 1]),
            value('b', T.FLOAT, [1, 33]),
            value('c', T.FLOAT, [33]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 1, 1], [-1.362]),
        'b': array(T.FLOAT, [1, 33], [
            -0.49342212, -0.36478576, 0.47811705, -0.07582199, 0.56158024, 0.10881536, 0.95899665, -0.8818411, -0.97035587, 0.36977795, 0.54833335, -0.9726888,
            0.014826148, -0.4183126, -0.5950417, -0.5815336, 0.95356196, -0.08977139, -0.2241951, 0.49650154, -0.1791145, 0.50326073, 0.5047685, -0.24379446,
            0.7639474, -0.09404243, 0.6536849, -0.17988308, -0.41392675, -0.40311563, -0.10185845, 0.8069494, 0.97665673,
        ]),
        'c': array(T.FLOAT, [33], [
            -1.069, -0.5, 0.52, 0.859, -0.62, 0.78, 1.184, 1.568, -1.686, -1.241, -1.274, -0.348,
            -1.516, 1.943, -0.055, 0.864, -0.259, -1.763, 1.019, -1.449, 0.094, -1.11, -1.97, 1.743,
            1.732, 0.899, -0.398, 1.17, -0.575, -0.996, -1.611, 0.553, 0.433,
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
    reference = array(T.DOUBLE, [1, 1, 27], [
        -0.12215341591075912, 2.7690675585679116, -0.3643753079359726, -1.7446376167537352, -2.020830060763359, 0.976802136495337, -1.5361932455821115, 2.5127417279293525, 0.7554467783422467, 1.6560487936941115, -1.557751384193665, -1.6407313793442313,
        1.32435376739231, -2.1252350861830536, 0.3379539514249572, -1.7954411251171791, -2.6574947072913915, 2.0750480769688764, 0.6915036061214153, 1.027085774671665, -1.2883188474471865, 1.4150007069088488, -0.01123175874197102, -0.4469565082429767,
        -1.4722687314186587, -0.5460650690237117, -0.8972064634848778,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=4.06e-05)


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
