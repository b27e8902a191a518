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

TITLE = 'DeformConv on CPU gives a wrong result when X has a NaN or an infinity'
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
            node('DeformConv', ['a', 'b', 'c'], ['d'], group=3, pads=[1, 1, 1, 1]),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 3, 2, 3]),
            value('b', T.FLOAT, [3, 1, 2, 2]),
            value('c', T.FLOAT, [1, 8, 3, 4]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 22)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 3, 2, 3], [
            0.419, np.inf, np.inf, np.inf, 1.856, -0.838, np.inf, np.inf, 1.15, -0.825, -1.306, -1.614,
            1.459, 0.753, np.inf, 0.697, np.inf, 0.351,
        ]),
        'b': array(T.FLOAT, [3, 1, 2, 2], [-0.5189966, 1.7189173, 1.1635695, 1.5934602, 1.3872156, -0.18457827, -1.35625, 1.3412428, 1.4434985, -1.9761832, -0.3846109, 1.6793013]),
        'c': array(T.FLOAT, [1, 8, 3, 4], [
            1.1071748, 1.3025621, 0.39743727, -1.9523388, 1.2758718, -1.8650122, 1.7797185, -1.0049146, -0.6559499, 0.04427283, 0.33778545, 1.1250943,
            -0.9419023, 1.1576636, -1.691897, -0.24567853, -1.6353025, 0.57589644, -1.5041343, -0.13338697, 0.033731554, 1.5017334, -1.2140757, -0.93242574,
            1.2767428, 1.1060053, 0.25254348, -1.8332752, 0.9278966, 0.34447566, 1.7040167, 1.1233656, 0.32861966, 0.3949873, 0.25354412, -0.14073308,
            1.3487462, -1.6171335, -0.10423886, -1.8997912, -0.24306871, 0.46621624, -0.2976317, -1.4929626, -1.5995281, 1.5015888, -1.3759158, -1.5675547,
            -1.8421603, 1.2902987, 0.75322473, 0.11724918, -1.4419848, 0.08405605, -0.6576872, -0.028975042, 1.4396702, -0.9619821, 1.0229403, -1.3352089,
            -0.909156, -1.9183221, 0.32921752, 0.2283138, -0.30518562, -0.22891212, 1.1536701, -1.3591629, 1.9200884, -1.797966, -0.7148336, 0.6502503,
            1.0317104, 0.22358993, -1.5568204, 1.25178, 0.44906968, -0.1654446, 0.91565007, -1.2260076, -1.5922561, -0.85163605, 1.0420805, 0.74718255,
            -0.12463753, -0.3061435, 0.5804408, 1.2728786, 1.731896, 1.9867762, -0.38807744, 0.06506824, 1.7273271, 0.3874671, -1.2305663, -0.06677948,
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
    reference = array(T.DOUBLE, [1, 3, 3, 4], [
        np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan,
        np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, -0.44489896433780024, np.nan, np.nan, -3.474637664641158, -0.4406036852516798, -np.inf,
        -np.inf, np.inf, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan,
    ])
    # The spec leaves the other elements open.
    defined = array(T.BOOL, [1, 3, 3, 4], [
        False, False, False, False, False, False, False, False, False, False, False, False,
        False, False, False, False, False, False, True, False, False, True, True, False,
        False, False, False, False, False, False, False, False, False, False, False, False,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    actual, expected = actual[defined], expected[defined]
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=5.35e-05)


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
