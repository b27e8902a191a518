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

TITLE = 'TreeEnsembleRegressor on CPU gives a wrong result when nodes_modes has BRANCH_GT and has BRANCH_NEQ and X has a NaN'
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
            node('TreeEnsembleRegressor', ['a'], ['b'], domain='ai.onnx.ml', n_targets=3, nodes_falsenodeids=[14, 3, 0, 5, 0, 13, 10, 9, 0, 0, 12, 0, 0, 0, 20, 19, 18, 0, 0, 0, 32, 27, 26, 25, 0, 0, 0, 29, 0, 31, 0, 0, 40, 37, 36, 0, 0, 39, 0, 0, 44, 43, 0, 0, 0], nodes_featureids=[0, 1, 0, 0, 0, 2, 0, 1, 0, 0, 1, 0, 0, 0, 1, 0, 2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 1, 0, 2, 0, 0, 0, 0, 0, 2, 1, 0, 0, 0], nodes_nodeids=[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44], nodes_treeids=[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], nodes_truenodeids=[1, 2, 0, 4, 0, 6, 7, 8, 0, 0, 11, 0, 0, 0, 15, 16, 17, 0, 0, 0, 21, 22, 23, 24, 0, 0, 0, 28, 0, 30, 0, 0, 33, 34, 35, 0, 0, 38, 0, 0, 41, 42, 0, 0, 0], nodes_values=[1e-40, -np.inf, 0.0, np.inf, 0.0, -np.inf, 1e-40, 1.0, 0.0, 0.0, -np.inf, 0.0, 0.0, 0.0, 0.0, 1.6777216e+07, np.inf, 0.0, 0.0, 0.0, -np.inf, np.inf, np.inf, np.inf, 0.0, 0.0, 0.0, 1e-40, 0.0, np.inf, 0.0, 0.0, 1.6777216e+07, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, -np.inf, 1.6777216e+07, 0.0, 0.0, 0.0], target_ids=[0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2], target_nodeids=[2, 2, 2, 4, 4, 4, 8, 8, 8, 9, 9, 9, 11, 11, 11, 12, 12, 12, 13, 13, 13, 17, 17, 17, 18, 18, 18, 19, 19, 19, 24, 24, 24, 25, 25, 25, 26, 26, 26, 28, 28, 28, 30, 30, 30, 31, 31, 31, 35, 35, 35, 36, 36, 36, 38, 38, 38, 39, 39, 39, 42, 42, 42, 43, 43, 43, 44, 44, 44], target_treeids=[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], target_weights=[1.0, 0.0, -1.5, 0.5, 1.0625, 1.75, 0.5, 1.6875, 0.625, -1.6875, -0.75, -1.8125, 1.3125, -0.5, -0.6875, 1.0625, 0.0, -0.8125, 1.0625, 0.75, 0.5625, 1.625, -0.9375, -1.125, -1.625, -1.6875, 0.875, 0.75, 1.0625, 1.5625, -1.25, -1.6875, 0.5, 0.5625, 1.75, -1.25, 1.875, 0.3125, -0.5625, 1.375, -0.9375, -0.3125, -1.9375, 1.1875, 0.9375, 0.875, -0.0625, 0.4375, -1.0, -1.25, -0.375, 0.375, 0.9375, -2.0, -1.25, -1.5, -1.375, 0.0625, -0.6875, 1.3125, 1.1875, -1.5, 0.75, -0.4375, 0.0625, 1.125, 1.6875, -0.25, -1.5625], nodes_modes=['BRANCH_LEQ', 'BRANCH_LT', 'LEAF', 'BRANCH_LEQ', 'LEAF', 'BRANCH_LEQ', 'BRANCH_LEQ', 'BRANCH_LEQ', 'LEAF', 'LEAF', 'BRANCH_LT', 'LEAF', 'LEAF', 'LEAF', 'BRANCH_LEQ', 'BRANCH_LT', 'BRANCH_LT', 'LEAF', 'LEAF', 'LEAF', 'BRANCH_LEQ', 'BRANCH_GT', 'BRANCH_LEQ', 'BRANCH_LEQ', 'LEAF', 'LEAF', 'LEAF', 'BRANCH_LEQ', 'LEAF', 'BRANCH_NEQ', 'LEAF', 'LEAF', 'BRANCH_GT', 'BRANCH_LEQ', 'BRANCH_LT', 'LEAF', 'LEAF', 'BRANCH_NEQ', 'LEAF', 'LEAF', 'BRANCH_NEQ', 'BRANCH_EQ', 'LEAF', 'LEAF', 'LEAF']),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [7, 3]),
        ],
        outputs=[
            value('b', T.FLOAT, [None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('ai.onnx.ml', 3)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [7, 3], [
            np.inf, 0.27380952, 0.29761904, np.inf, 0.3452381, np.nan, 0.39285713, 0.41666666, 0.44047618, 0.4642857, 0.48809522, -np.inf,
            0.53571427, 0.5595238, np.nan, np.nan, np.inf, 0.6547619, np.inf, 0.70238096, np.nan,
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
    actual = run(load(LEVEL))['b']
    # By the float64 reference.
    reference = array(T.DOUBLE, [7, 3], [
        -0.4375, 0.0625, 1.125, 1.6875, -0.25, -1.5625, -0.4375, 0.0625, 1.125, 1.6875, -0.25, -1.5625,
        1.6875, -0.25, -1.5625, 0.0625, -0.6875, 1.3125, 1.6875, -0.25, -1.5625,
    ])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=2.46e-05)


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
