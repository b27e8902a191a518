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

TITLE = "EmbedLayerNormFusion gives a wrong result when LayerNormalization's axis is 1"
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['EmbedLayerNormFusion', 'SkipLayerNormFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('Gather', ['d', 'a'], ['k']),
            node('Add', ['k', 'g'], ['l']),
            node('Gather', ['e', 'b'], ['m']),
            node('Add', ['l', 'm'], ['n']),
            node('LayerNormalization', ['n', 'h', 'i'], ['o'], axis=1, epsilon=0.001),
            node('Attention', ['o', 'f', 'j', 'c'], ['p'], domain='com.microsoft', num_heads=2),
        ],
        'g',
        inputs=[
            value('a', T.INT64, [1, 2]),
            value('b', T.INT64, [1, 2]),
            value('c', T.INT32, [1, 1]),
            value('d', T.FLOAT, [3, 1]),
            value('e', T.FLOAT, [2, 1]),
            value('f', T.FLOAT, [1, 6]),
        ],
        outputs=[
            value('p', T.FLOAT, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [1, 2, 1], [0.408, -0.352]), 'g'),
            numpy_helper.from_array(array(T.FLOAT, [1], [0.515]), 'h'),
            numpy_helper.from_array(array(T.FLOAT, [1], [-0.945]), 'i'),
            numpy_helper.from_array(array(T.FLOAT, [6], [0.753, 0.19, 0.883, 0.161, 0.896, -0.764]), 'j'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 24), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'a': array(T.INT64, [1, 2], [2, 2]),
        'b': array(T.INT64, [1, 2], [1, 0]),
        'c': array(T.INT32, [1, 1], [1]),
        'd': array(T.FLOAT, [3, 1], [0.889, -0.063, 0.135]),
        'e': array(T.FLOAT, [2, 1], [0.196, 0.613]),
        'f': array(T.FLOAT, [1, 6], [-0.162, -0.76, 0.64, -0.85, -0.566, -0.599]),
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
    actual = run(load(LEVEL))['p']
    expected = run(load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))['p']
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=1.93e-05)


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
