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

TITLE = 'MatMulNBits on CUDA gives a wrong result when g_idx is given and zero_points is given'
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
            node('MatMulNBits', ['a', 'c', 'd', 'e', 'b'], ['f'], domain='com.microsoft', K=32, N=2, block_size=16),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [2, 32]),
            value('b', T.INT32, [32]),
        ],
        outputs=[
            value('f', T.FLOAT, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.UINT8, [2, 2, 8], [
                116, 130, 209, 80, 32, 221, 158, 78, 98, 239, 26, 100,
                79, 128, 188, 186, 248, 43, 9, 201, 173, 251, 87, 128,
                111, 245, 236, 173, 168, 123, 245, 112,
            ]), 'c'),
            numpy_helper.from_array(array(T.FLOAT, [2, 2], [0.07164477, -0.032865874, -0.06418108, -0.039919145]), 'd'),
            numpy_helper.from_array(array(T.FLOAT, [2, 2], [10.62702, 8.91963, 0.27276725, 13.799321]), 'e'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [2, 32], [
            -1.198425, 0.90680426, -0.9619597, 1.5387785, -0.34476784, 1.3124617, 0.61755955, 0.90634876, -0.39484468, 1.0259511, -1.0731713, 0.6005806,
            1.8900827, 1.823427, -0.054582953, 1.4703342, 1.7579446, -0.7600004, -1.282633, 0.11623676, 0.70896, -0.7266427, 1.7598101, -0.9690707,
            -1.3917123, 1.8335721, 1.5605658, -1.7563777, 1.8965971, -1.7619581, -0.44743812, 0.55973846, -1.9697605, 0.42719296, 1.9948184, 1.2244276,
            -1.303039, 0.27826297, 1.5185078, -0.35872397, -1.9385358, 1.3605689, -0.8688869, 0.7321226, 0.61060315, -0.35993916, -0.13030304, 1.8274772,
            1.4455047, -1.9268537, -1.426223, 0.6232928, 0.54757285, -0.36681712, 1.0729719, 1.3560246, 0.19556537, -0.20919599, 1.3831018, -1.7134564,
            -1.2988853, -0.59111166, -1.3155873, 0.46808788,
        ]),
        'b': array(T.INT32, [32], [
            1, 1, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1,
            0, 1, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1,
            0, 0, 1, 1, 1, 0, 1, 0,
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
    actual = run(load(LEVEL))['f']
    # By the float64 reference and another provider or level.
    reference = array(T.DOUBLE, [2, 2], [-0.6821805185393373, -1.0298632998754207, 0.5199224404469486, -3.488977408546251])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=5.08e-05)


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
