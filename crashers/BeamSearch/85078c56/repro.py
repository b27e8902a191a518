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

TITLE = 'BeamSearch on CPU gives a wrong result when no_repeat_ngram_size is left out'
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
            node('BeamSearch', ['input_ids', 'max_length', 'min_length', 'num_beams', 'num_return_sequences', 'length_penalty', 'repetition_penalty', '', 'prefix_vocab_mask'], ['y'], domain='com.microsoft', decoder=helper.make_graph(
                [
                    node('Gather', ['words', 'input_ids'], ['of_word']),
                    node('Gather', ['places', 'position_ids'], ['of_place']),
                    node('Add', ['of_word', 'of_place'], ['state_0']),
                    node('Cast', ['attention_mask'], ['seen'], to=1),
                    node('Reshape', ['seen', 'as_row'], ['seen_row']),
                    node('Sin', ['state_0'], ['bent_0']),
                    node('Reshape', ['bent_0', 'as_heads'], ['split_0']),
                    node('Transpose', ['split_0'], ['new_0'], perm=[2, 0, 3, 1, 4]),
                    node('Concat', ['past_0', 'new_0'], ['present_0'], axis=3),
                    node('MatMul', ['seen_row', 'present_0'], ['sum_0']),
                    node('Transpose', ['sum_0'], ['turned_0'], perm=[1, 3, 0, 2, 4]),
                    node('Reshape', ['turned_0', 'as_token'], ['context_0']),
                    node('Add', ['state_0', 'context_0'], ['state_1']),
                    node('Sin', ['state_1'], ['bent_1']),
                    node('Reshape', ['bent_1', 'as_heads'], ['split_1']),
                    node('Transpose', ['split_1'], ['new_1'], perm=[2, 0, 3, 1, 4]),
                    node('Concat', ['past_1', 'new_1'], ['present_1'], axis=3),
                    node('MatMul', ['seen_row', 'present_1'], ['sum_1']),
                    node('Transpose', ['sum_1'], ['turned_1'], perm=[1, 3, 0, 2, 4]),
                    node('Reshape', ['turned_1', 'as_token'], ['context_1']),
                    node('Add', ['state_1', 'context_1'], ['state_2']),
                    node('Sin', ['state_2'], ['last_state']),
                    node('MatMul', ['last_state', 'projection'], ['logits']),
                ],
                'decoder',
                inputs=[
                    value('input_ids', T.INT32, ['b', 's']),
                    value('position_ids', T.INT32, ['b', 's']),
                    value('attention_mask', T.INT32, ['b', 't']),
                    value('past_0', T.FLOAT, [2, 'b', 1, 'p', 2]),
                    value('past_1', T.FLOAT, [2, 'b', 1, 'p', 2]),
                ],
                outputs=[
                    value('logits', T.FLOAT, ['b', 's', 5]),
                    value('present_0', T.FLOAT, [2, 'b', 1, 't', 2]),
                    value('present_1', T.FLOAT, [2, 'b', 1, 't', 2]),
                ],
                initializer=[
                    numpy_helper.from_array(array(T.INT64, [5], [0, 0, 2, 1, 2]), 'as_heads'),
                    numpy_helper.from_array(array(T.INT64, [4], [0, 1, 1, -1]), 'as_row'),
                    numpy_helper.from_array(array(T.INT64, [3], [0, 1, 4]), 'as_token'),
                    numpy_helper.from_array(array(T.FLOAT, [5, 4], [
                        0.024, -0.952, -0.673, 0.767, 0.578, 0.114, -0.555, 0.115, -0.976, 0.426, 0.434, 0.292,
                        0.223, -0.853, -0.507, 0.149, -0.212, 0.984, 0.847, -0.696,
                    ]), 'words'),
                    numpy_helper.from_array(array(T.FLOAT, [8, 4], [
                        0.981, -0.471, 0.661, -0.654, 0.173, 0.917, 0.433, 0.961, 0.149, 0.967, 0.674, 0.556,
                        0.777, 0.263, -0.287, 0.057, -0.547, 0.555, -0.66, 0.154, 0.072, 0.344, 0.521, -0.78,
                        0.25, -0.172, 0.228, 0.388, 0.171, 0.466, 0.04, -0.074,
                    ]), 'places'),
                    numpy_helper.from_array(array(T.FLOAT, [4, 5], [
                        -0.426, -0.542, 0.391, 0.391, -0.609, 0.944, 0.342, 0.062, 0.682, -0.027, -0.048, -0.483,
                        -0.688, 0.423, 0.688, 0.356, -0.262, 0.151, 0.127, 0.873,
                    ]), 'projection'),
                ],
            ), early_stopping=0, eos_token_id=1, pad_token_id=0, vocab_size=5),
        ],
        'g',
        inputs=[
            value('prefix_vocab_mask', T.INT32, [4, 5]),
            value('input_ids', T.INT32, [4, 2]),
        ],
        outputs=[
            value('y', T.INT32, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.FLOAT, [1], [0.4875]), 'repetition_penalty'),
            numpy_helper.from_array(array(T.INT32, [1], [1]), 'num_beams'),
            numpy_helper.from_array(array(T.INT32, [1], [7]), 'max_length'),
            numpy_helper.from_array(array(T.INT32, [1], [1]), 'min_length'),
            numpy_helper.from_array(array(T.INT32, [1], [1]), 'num_return_sequences'),
            numpy_helper.from_array(array(T.FLOAT, [1], [0.988]), 'length_penalty'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'prefix_vocab_mask': array(T.INT32, [4, 5], [
            1, 1, 0, 1, 1, 0, 1, 1, 0, 1, 1, 0,
            0, 0, 1, 0, 1, 1, 1, 0,
        ]),
        'input_ids': array(T.INT32, [4, 2], [1, 2, 4, 3, 1, 3, 2, 1]),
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
    reference = array(T.INT32, [4, 1, 7], [
        1, 2, 0, 0, 0, 0, 0, 4, 3, 4, 0, 0,
        0, 0, 1, 3, 4, 4, 0, 0, 0, 2, 1, 2,
        2, 2, 0, 0,
    ])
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
