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

TITLE = 'GreedySearch on CPU gives a wrong result on Gather, Identity, MatMul in int32'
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
            node('GreedySearch', ['input_ids', 'max_length', 'min_length'], ['y'], domain='com.microsoft', decoder=helper.make_graph(
                [
                    node('Gather', ['places', 'position_ids'], ['of_place']),
                    node('Identity', ['past_0'], ['present_0']),
                    node('MatMul', ['of_place', 'projection'], ['logits']),
                ],
                'decoder',
                inputs=[
                    value('input_ids', T.INT32, ['b', 's']),
                    value('position_ids', T.INT32, ['b', 's']),
                    value('attention_mask', T.INT32, ['b', 't']),
                    value('past_0', T.FLOAT, [2, 'b', 2, 'p', 1]),
                ],
                outputs=[
                    value('logits', T.FLOAT, ['b', 's', 5]),
                    value('present_0', T.FLOAT, [2, 'b', 2, 't', 1]),
                ],
                initializer=[
                    numpy_helper.from_array(array(T.FLOAT, [2, 1], [0.01853103, -0.5564944]), 'places'),
                    numpy_helper.from_array(array(T.FLOAT, [1, 5], [0.49906725, -0.5841141, -0.250833, -0.15994166, -0.8732537]), 'projection'),
                ],
            ), eos_token_id=4, init_decoder=helper.make_graph(
                [
                    node('Gather', ['places', 'position_ids'], ['of_place']),
                    node('Identity', ['past_0'], ['present_0']),
                    node('MatMul', ['of_place', 'projection'], ['logits']),
                ],
                'decoder',
                inputs=[
                    value('input_ids', T.INT32, ['b', 's']),
                    value('position_ids', T.INT32, ['b', 's']),
                    value('attention_mask', T.INT32, ['b', 't']),
                    value('past_0', T.FLOAT, [2, 'b', 2, 'p', 1]),
                ],
                outputs=[
                    value('logits', T.FLOAT, ['b', 's', 5]),
                    value('present_0', T.FLOAT, [2, 'b', 2, 't', 1]),
                ],
                initializer=[
                    numpy_helper.from_array(array(T.FLOAT, [2, 1], [-0.27418068, 0.6384668]), 'places'),
                    numpy_helper.from_array(array(T.FLOAT, [1, 5], [-0.13062347, 0.7309545, -0.8680063, 0.43686908, -0.7439198]), 'projection'),
                ],
            ), pad_token_id=4),
        ],
        'g',
        inputs=[
            value('input_ids', T.INT32, [1, 1]),
        ],
        outputs=[
            value('y', T.INT32, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT32, [1], [7]), 'max_length'),
            numpy_helper.from_array(array(T.INT32, [1], [0]), 'min_length'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'input_ids': array(T.INT32, [1, 1], [2]),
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
    actual = run(load(LEVEL))['y']
    # By the float64 reference.
    reference = array(T.INT32, [1, 7], [2, 2, 4, 4, 4, 4, 4])
    expected = reference
    assert actual is not None, "the output was never made"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if actual.dtype == object or actual.dtype.kind in "iu":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=0)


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
