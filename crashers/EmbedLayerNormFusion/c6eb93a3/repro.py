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

TITLE = "EmbedLayerNormFusion gives a wrong result when LayerNormalization's axis is -1 and Attention's mask_index is given"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_LAYOUT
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
                    node('Gather', ['g', 'e'], ['o']),
                    node('LayerNormalization', ['o', 'i', 'j'], ['p', '', 'q'], axis=-1, epsilon=0.001),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('p', T.FLOAT, [None, None, None]),
                    value('q', T.FLOAT, [None, None, None]),
                ],
            ), then_branch=helper.make_graph(
                [
                    node('Gather', ['f', 'a'], ['r']),
                    node('Gather', ['g', 'e'], ['o']),
                    node('Add', ['r', 'o'], ['s']),
                    node('Gather', ['h', 'b'], ['t']),
                    node('Add', ['s', 't'], ['u']),
                    node('LayerNormalization', ['u', 'i', 'j'], ['p', '', 'q'], axis=-1, epsilon=0.001),
                    node('Attention', ['p', 'k', 'l', 'c'], ['v'], domain='com.microsoft', num_heads=2),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('v', T.FLOAT, [None, None, None]),
                    value('q', T.FLOAT, [None, None, None]),
                ],
            )),
        ],
        'g',
        inputs=[
            value('a', T.INT64, [1, 3]),
            value('b', T.INT64, [1, 3]),
            value('c', T.INT32, [1, 1]),
            value('d', T.BOOL, []),
        ],
        outputs=[
            value('n', T.FLOAT, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT64, [1, 3], [0, 1, 2]), 'e'),
            numpy_helper.from_array(array(T.FLOAT, [3, 1], [0.496, 0.347, -0.77]), 'f'),
            numpy_helper.from_array(array(T.FLOAT, [3, 1], [-0.472, -1.0, -0.645]), 'g'),
            numpy_helper.from_array(array(T.FLOAT, [3, 1], [0.177, 0.386, -0.931]), 'h'),
            numpy_helper.from_array(array(T.FLOAT, [1], [0.708]), 'i'),
            numpy_helper.from_array(array(T.FLOAT, [1], [-0.124]), 'j'),
            numpy_helper.from_array(array(T.FLOAT, [1, 6], [-0.604, 0.815, -0.669, 0.718, -0.476, -0.671]), 'k'),
            numpy_helper.from_array(array(T.FLOAT, [6], [0.268, 0.163, -0.72, -0.146, 0.396, -0.874]), 'l'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 25), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.INT64, [1, 3], [1, 0, 2]),
        'b': array(T.INT64, [1, 3], [2, 2, 2]),
        'c': array(T.INT32, [1, 1], [1]),
        'd': array(T.BOOL, [], [True]),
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
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0.000437)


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
