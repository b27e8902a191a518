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

TITLE = 'Col2Im on CPU gives a wrong result in float'
PROVIDER = 'CPUExecutionProvider'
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
            node('Col2Im', ['a', 'c', 'b'], ['d'], dilations=[1, 1, 2, 2], pads=[2, 0, 0, 1, 1, 0, 1, 2], strides=[1, 3, 2, 3]),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, ['n', 'n1', 'n2']),
            value('b', T.INT64, [4]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None, None, None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [4], [4, 2, 3, 4]), 'c'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 21)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 12, 15], [
            -1.904, 1.923, 0.672, -0.314, 1.794, -1.939, -1.672, 1.667, 1.72, -1.334, 0.302, 1.705,
            1.744, -1.407, -0.047, -1.976, -1.617, 0.756, 0.873, -1.309, 1.946, -0.851, -0.904, 0.78,
            -0.678, -1.958, 0.859, -1.63, 1.699, 0.785, 0.675, 1.181, 1.093, 1.633, np.nan, 0.59,
            0.408, 0.15, -0.879, -0.054, 1.944, -0.578, 0.535, 1.904, -0.476, -1.071, -1.434, -0.074,
            -1.018, 0.731, -1.736, -1.322, -1.635, 0.258, -1.659, -0.424, -1.272, 1.266, -0.754, -0.601,
            1.187, 1.097, 1.006, 1.92, -0.942, -1.442, 1.811, -0.078, 0.721, -1.523, -1.829, -1.971,
            -1.57, 1.163, -0.339, 1.33, -1.611, 0.05, -0.328, 0.099, -1.48, -1.599, 1.702, -1.189,
            0.408, -1.745, -1.051, 0.852, 0.737, 1.904, -1.506, -1.838, 0.311, 1.4, 1.934, -1.487,
            1.209, 1.021, -0.009, -0.228, -0.246, 0.253, 0.978, 1.802, 0.142, 0.74, 1.106, -0.632,
            0.7, -1.163, -0.712, 0.707, 1.329, -0.947, 0.278, -0.452, -0.108, 0.269, -0.064, 1.741,
            0.934, 0.208, -1.639, -0.715, -1.003, 1.111, -0.41, 1.535, -1.003, np.nan, -0.194, 1.138,
            -1.76, -1.665, 1.285, -0.395, -0.623, 0.885, 1.14, 1.12, -0.18, -1.539, -1.236, -0.379,
            1.433, -1.829, 0.649, 1.265, 1.497, 0.082, np.nan, 0.298, -0.844, -0.167, -1.554, -0.154,
            -1.588, 0.446, 1.515, -0.15, -1.651, 1.053, -1.046, -1.048, -1.486, -1.57, 0.587, -0.398,
            -0.905, 1.309, 0.953, 1.675, -0.236, -0.269, 1.865, -0.7, 0.411, 1.345, 1.445, 1.343,
        ]),
        'b': array(T.INT64, [4], [3, 2, 2, 1]),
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
    return open_session(model.SerializeToString(), options, {})


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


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
    # By the float64 reference.
    reference = array(T.DOUBLE, [1, 1, 4, 2, 3, 4], [
        0.0, 0.0, 0.9330000877380371, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.4280000105500221, 0.0,
        0.0, 0.0, 2.3820000290870667, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -2.2109999656677246, 0.0,
        0.0, 0.0, -0.779000036418438, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.8640000820159912, 0.0,
        0.0, 0.0, 1.4110000133514404, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.214000016450882, 0.0,
        0.0, 0.0, -1.7009999752044678, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.281999945640564, 0.0,
        0.0, 0.0, 2.104000046849251, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.44200000166893, 0.0,
        0.0, 0.0, 0.968999981880188, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0920000076293945, 0.0,
        0.0, 0.0, 0.1510000228881836, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.7639999911189079, 0.0,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=3.64e-05)


if __name__ == "__main__":
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
