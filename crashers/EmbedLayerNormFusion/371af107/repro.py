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

TITLE = "EmbedLayerNormFusion gives a wrong result when LayerNormalization's axis is set (here to -1), LayerNormalization's epsilon is set (here to 0.001), Attention's num_heads is 2, LayerNormalization's output Mean is not asked for and LayerNormalization's Scale has a negative value"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['EmbedLayerNormFusion', 'ConstantFolding'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('If', ['d'], ['m', 'n'], else_branch=helper.make_graph(
                [
                    node('Gather', ['e', 'a'], ['o']),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('o', T.FLOAT, [None, None, None]),
                    value('o', T.FLOAT, [None, None, None]),
                ],
            ), then_branch=helper.make_graph(
                [
                    node('Gather', ['e', 'a'], ['o']),
                    node('Gather', ['g', 'f'], ['p']),
                    node('Add', ['o', 'p'], ['q']),
                    node('Gather', ['h', 'b'], ['r']),
                    node('Add', ['q', 'r'], ['s']),
                    node('LayerNormalization', ['s', 'i', 'j'], ['t'], axis=-1, epsilon=0.001),
                    node('Attention', ['t', 'k', 'l', 'c'], ['u'], domain='com.microsoft', num_heads=2),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('u', T.FLOAT, [None, None, None]),
                    value('s', T.FLOAT, [None, None, None]),
                ],
            )),
        ],
        'g',
        inputs=[
            value('a', T.INT64, [1, 3]),
            value('b', T.INT64, [1, 3]),
            value('c', T.INT32, [1, 1]),
            value('d', T.BOOL, []),
            value('e', T.FLOAT, [4, 4]),
            value('h', T.FLOAT, [3, 4]),
            value('k', T.FLOAT, [4, 6]),
        ],
        outputs=[
            value('n', T.FLOAT, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [1, 3], [0, 1, 2]), 'f'),
            numpy_helper.from_array(array(T.FLOAT, [3, 4], [-0.262, 0.07, 0.442, 0.492, -0.231, -0.177, -0.394, -0.274, 0.429, -0.538, -0.699, 0.341]), 'g'),
            numpy_helper.from_array(array(T.FLOAT, [4], [0.209, -0.62, 0.785, -0.205]), 'i'),
            numpy_helper.from_array(array(T.FLOAT, [4], [-0.218, -0.273, 0.007, 0.41]), 'j'),
            numpy_helper.from_array(array(T.FLOAT, [6], [-0.084, -0.285, 0.454, 0.223, -0.873, -0.568]), 'l'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 24), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.INT64, [1, 3], [3, 3, 2]),
        'b': array(T.INT64, [1, 3], [2, 0, 2]),
        'c': array(T.INT32, [1, 1], [1]),
        'd': array(T.BOOL, [], [True]),
        'e': array(T.FLOAT, [4, 4], [
            -0.521, -0.227, 0.072, 0.292, -0.87, 0.474, -0.805, 0.109, 0.467, -0.245, 0.117, 0.77,
            0.298, 0.203, -0.955, 0.802,
        ]),
        'h': array(T.FLOAT, [3, 4], [0.17, -0.355, -0.801, -0.055, -0.57, -0.878, -0.647, 0.753, -0.978, -0.733, 0.49, -0.107]),
        'k': array(T.FLOAT, [4, 6], [
            -0.435, 0.052, -0.62, 0.824, 0.131, 0.694, 0.969, 0.986, -0.348, -0.389, 0.028, -0.991,
            -0.855, -0.474, -0.086, -0.882, -0.157, 0.328, -0.696, -0.44, 0.079, 0.877, 0.015, -0.82,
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
    actual = run(load(LEVEL))['n']
    expected = run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))['n']
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=4.05e-05)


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
