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

TITLE = 'BeamSearch on CPU fails to run on Gather, Identity, MatMul: Node input max_length is required'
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
            node('BeamSearch', ['input_ids', 'max_length', '', 'num_beams', 'num_return_sequences', 'length_penalty'], ['y'], domain='com.microsoft', decoder=helper.make_graph(
                [
                    node('Gather', ['words', 'input_ids'], ['of_word']),
                    node('Identity', ['past_0'], ['present_0']),
                    node('MatMul', ['of_word', 'projection'], ['logits']),
                ],
                'decoder',
                inputs=[
                    value('input_ids', T.INT32, ['b', 's']),
                    value('position_ids', T.INT32, ['b', 's']),
                    value('attention_mask', T.INT32, ['b', 't']),
                    value('past_0', T.FLOAT, [2, 'b', 1, 'p', 1]),
                ],
                outputs=[
                    value('logits', T.FLOAT, ['b', 's', 4]),
                    value('present_0', T.FLOAT, [2, 'b', 1, 't', 1]),
                ],
                initializer=[
                    numpy_helper.from_array(array(T.FLOAT, [4, 2], [0.19500345, -0.36917758, 0.4000407, -0.8187691, -0.5754807, -0.73180056, -0.28814998, -0.24776237]), 'words'),
                    numpy_helper.from_array(array(T.FLOAT, [2, 4], [0.9019794, -0.97976124, -0.1863801, -0.14636287, -0.12331398, 0.5010784, 0.6232118, -0.17911896]), 'projection'),
                ],
            ), eos_token_id=1, pad_token_id=0),
        ],
        'g',
        inputs=[
            value('input_ids', T.INT32, [1, 1]),
        ],
        outputs=[
            value('y', T.INT32, [None, None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT32, [1], [5]), 'max_length'),
            numpy_helper.from_array(array(T.INT32, [1], [2]), 'num_beams'),
            numpy_helper.from_array(array(T.INT32, [1], [1]), 'num_return_sequences'),
            numpy_helper.from_array(array(T.FLOAT, [1], [2.0]), 'length_penalty'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
        'input_ids': array(T.INT32, [1, 1], [3]),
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
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


def show_bug():
    run(load(LEVEL))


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
