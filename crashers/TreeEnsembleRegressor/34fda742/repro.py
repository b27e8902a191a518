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

TITLE = 'TreeEnsembleRegressor on CPU gives a wrong result when aggregate_function is MIN'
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
            node('TreeEnsembleRegressor', ['a'], ['b'], domain='ai.onnx.ml', aggregate_function='MIN', n_targets=1, nodes_falsenodeids=[2, 0, 0, 4, 3, 0, 0, 6, 0, 0, 4, 3, 0, 0, 6, 0, 0], nodes_featureids=[0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2, 2, 0, 0, 1, 0, 0], nodes_modes=['BRANCH_LEQ', 'LEAF', 'LEAF', 'BRANCH_LEQ', 'BRANCH_LEQ', 'LEAF', 'LEAF', 'BRANCH_LEQ', 'LEAF', 'LEAF', 'BRANCH_LEQ', 'BRANCH_LEQ', 'LEAF', 'LEAF', 'BRANCH_LEQ', 'LEAF', 'LEAF'], nodes_nodeids=[0, 1, 2, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6], nodes_treeids=[0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2], nodes_truenodeids=[1, 0, 0, 1, 2, 0, 0, 5, 0, 0, 1, 2, 0, 0, 5, 0, 0], nodes_values=[2.0, 0.0, 0.0, 4.0, 4.0, 0.0, 0.0, 2.0, 0.0, 0.0, 3.0, 3.0, 0.0, 0.0, 4.0, 0.0, 0.0], target_ids=[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], target_nodeids=[1, 2, 3, 5, 5, 6, 6, 3, 3, 5, 6], target_treeids=[0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 2], target_weights=[0.4375, 1.5, 0.3125, 0.9375, -1.0, 0.4375, 0.75, -1.75, 1.75, 1.875, -1.6875]),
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
            0.25, 0.27380952, 0.29761904, 0.32142857, 0.3452381, 0.3690476, 0.39285713, 0.41666666, 0.44047618, 0.4642857, 0.48809522, 0.5119048,
            0.53571427, 0.5595238, 0.5833333, 0.60714287, 0.63095236, 0.6547619, 0.6785714, 0.70238096, 0.72619045,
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
    reference = array(T.DOUBLE, [7, 1], [0.4375, 0.4375, 0.4375, 0.4375, 0.4375, 0.4375, 0.4375])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=9.97e-06)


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
