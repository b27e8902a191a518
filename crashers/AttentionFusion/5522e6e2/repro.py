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

TITLE = "AttentionFusion gives a wrong result when Div's B is an overridable initializer"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['AttentionFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('LayerNormalization', ['a', 'd', 'e'], ['t'], axis=-1, epsilon=0.001),
            node('MatMul', ['t', 'f'], ['u']),
            node('Add', ['u', 'g'], ['v']),
            node('Reshape', ['v', 'h'], ['w']),
            node('Transpose', ['w'], ['x'], perm=[0, 2, 1, 3]),
            node('MatMul', ['t', 'i'], ['y']),
            node('Add', ['y', 'j'], ['z']),
            node('Reshape', ['z', 'k'], ['aa']),
            node('Transpose', ['aa'], ['ab'], perm=[0, 2, 3, 1]),
            node('MatMul', ['t', 'l'], ['ac']),
            node('Add', ['ac', 'm'], ['ad']),
            node('Reshape', ['ad', 'n'], ['ae']),
            node('Transpose', ['ae'], ['af'], perm=[0, 2, 1, 3]),
            node('Unsqueeze', ['b'], ['ag'], axes=[1]),
            node('Unsqueeze', ['ag'], ['ah'], axes=[2]),
            node('Cast', ['ah'], ['ai'], to=1),
            node('Sub', ['o', 'ai'], ['aj']),
            node('Mul', ['aj', 'p'], ['ak']),
            node('MatMul', ['x', 'ab'], ['al']),
            node('Div', ['al', 'c'], ['am']),
            node('Add', ['am', 'ak'], ['an']),
            node('Softmax', ['an'], ['ao'], axis=3),
            node('MatMul', ['ao', 'af'], ['ap']),
            node('Transpose', ['ap'], ['aq'], perm=[0, 2, 1, 3]),
            node('Reshape', ['aq', 'q'], ['ar']),
            node('MatMul', ['ar', 'r'], ['as']),
            node('Add', ['as', 's'], ['at']),
            node('Add', ['at', 't'], ['au']),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 2, 4]),
            value('b', T.INT64, [1, 1]),
            value('c', T.FLOAT, []),
        ],
        outputs=[
            value('au', T.FLOAT, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [4], [-0.66, -0.821, -0.777, -0.671]), 'd'),
            numpy_helper.from_array(array(T.FLOAT, [4], [0.24, -0.315, -0.253, -0.047]), 'e'),
            numpy_helper.from_array(array(T.FLOAT, [4, 4], [
                -0.065, -0.203, 0.279, -0.172, -0.782, -0.739, 0.712, -0.576, 0.684, -0.149, -0.69, 0.984,
                -0.233, -0.325, 0.74, -0.882,
            ]), 'f'),
            numpy_helper.from_array(array(T.FLOAT, [4], [0.432, -0.635, 0.153, -0.621]), 'g'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 1, 4]), 'h'),
            numpy_helper.from_array(array(T.FLOAT, [4, 4], [
                -0.422, -0.931, 0.413, 0.161, 0.381, -0.099, -0.005, -0.091, -0.422, 0.663, -0.6, 0.087,
                -0.826, -0.942, -0.625, 0.557,
            ]), 'i'),
            numpy_helper.from_array(array(T.FLOAT, [4], [-0.439, 0.839, 0.383, -0.305]), 'j'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 1, 4]), 'k'),
            numpy_helper.from_array(array(T.FLOAT, [4, 4], [
                0.472, 0.978, 0.659, -0.272, 0.596, 0.966, 0.126, -0.317, 0.771, 0.531, -0.455, 0.059,
                0.017, 0.409, -0.502, 0.442,
            ]), 'l'),
            numpy_helper.from_array(array(T.FLOAT, [4], [-0.681, -0.991, 0.916, 0.33]), 'm'),
            numpy_helper.from_array(array(T.INT64, [4], [0, 0, 1, 4]), 'n'),
            numpy_helper.from_array(array(T.FLOAT, [], [1.0]), 'o'),
            numpy_helper.from_array(array(T.FLOAT, [], [-10000.0]), 'p'),
            numpy_helper.from_array(array(T.FLOAT, [], [2.0]), 'c'),
            numpy_helper.from_array(array(T.INT64, [3], [0, 0, 4]), 'q'),
            numpy_helper.from_array(array(T.FLOAT, [4, 4], [
                -0.305, -0.654, 0.481, 0.163, 0.388, -0.292, -0.307, 0.532, 0.749, 0.91, -0.954, 0.544,
                0.022, 0.058, 0.923, 0.286,
            ]), 'r'),
            numpy_helper.from_array(array(T.FLOAT, [4], [0.951, -0.226, 0.01, 0.327]), 's'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 12)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.FLOAT, [1, 2, 4], [0.063, 0.261, -1.836, 0.921, -0.443, -1.112, 1.05, 1.649]),
        'b': array(T.INT64, [1, 1], [1]),
        'c': array(T.FLOAT, [], [4.0]),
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
    actual = run(load(LEVEL))['au']
    expected = run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))['au']
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=9.45e-05)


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
