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
            node('Col2Im', ['a', 'b', 'c'], ['d'], dilations=[1, 2, 2, 2]),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 4, 8]),
            value('b', T.INT64, [4]),
            value('c', T.INT64, [4]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None, None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 23)],
    ir_version=11,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 4, 8], [
            -1.67, -1.864, 0.95, 0.182, -1.781, 0.788, 1.647, -0.409, -0.619, 1.84, -0.172, -1.586,
            -1.276, -0.743, -0.424, -1.156, 1.399, 1.383, -1.682, -1.883, -0.529, 1.885, -0.609, 1.974,
            -1.531, -1.266, 1.039, -1.917, 0.341, -1.092, 0.653, 0.369,
        ]),
        'b': array(T.INT64, [4], [1, 4, 4, 3]),
        'c': array(T.INT64, [4], [1, 2, 1, 2]),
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
    reference = array(T.DOUBLE, [1, 1, 1, 4, 4, 3], [
        -1.6699999570846558, 0.0, -0.6190000176429749, -1.8639999628067017, 0.0, 1.840000033378601, 0.949999988079071, 0.0, -0.1720000058412552, 0.18199999630451202, 0.0, -1.5859999656677246,
        -1.781000018119812, 0.0, -1.2760000228881836, 0.7879999876022339, 0.0, -0.7429999709129333, 1.6469999551773071, 0.0, -0.42399999499320984, -0.4090000092983246, 0.0, -1.156000018119812,
        1.3990000486373901, 0.0, -1.531000018119812, 1.3830000162124634, 0.0, -1.2660000324249268, -1.6820000410079956, 0.0, 1.0390000343322754, -1.8830000162124634, 0.0, -1.9170000553131104,
        -0.5289999842643738, 0.0, 0.3409999907016754, 1.8849999904632568, 0.0, -1.0920000076293945, -0.609000027179718, 0.0, 0.652999997138977, 1.9739999771118164, 0.0, 0.36899998784065247,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=3.07e-05)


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
