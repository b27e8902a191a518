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

TITLE = 'GreedySearch on CUDA fails to run on Gather, Cast, Reshape: CUDA failure 700: an illegal memory access was encountered'
PROVIDER = 'CUDAExecutionProvider'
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
                    node('Gather', ['words', 'input_ids'], ['of_word']),
                    node('Cast', ['attention_mask'], ['seen'], to=1),
                    node('Reshape', ['of_word', 'as_heads'], ['split_0']),
                    node('Transpose', ['split_0'], ['new_0'], perm=[2, 0, 3, 1, 4]),
                    node('Concat', ['past_0', 'new_0'], ['present_0'], axis=3),
                    node('MatMul', ['seen', 'present_0'], ['sum_0']),
                    node('Transpose', ['sum_0'], ['turned_0']),
                    node('Reshape', ['turned_0', 'as_token'], ['context_0']),
                    node('Add', ['of_word', 'context_0'], ['state_1']),
                    node('MatMul', ['state_1', 'projection'], ['logits']),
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
                    numpy_helper.from_array(array(T.INT64, [5], [0, 0, 2, 2, 1]), 'as_heads'),
                    numpy_helper.from_array(array(T.INT64, [3], [0, 1, 4]), 'as_token'),
                    numpy_helper.from_array(array(T.FLOAT, [5, 4], [
                        -0.8269364, -0.69696623, -0.13921385, 0.73393095, 0.9388687, -0.782304, 0.15355335, -0.3871834, 0.29561412, 0.80851686, 0.5993344, 0.8426516,
                        0.81353444, 0.8314989, -0.7377178, -0.98509645, -0.5587436, -0.29240087, 0.31353143, -0.3216878,
                    ]), 'words'),
                    numpy_helper.from_array(array(T.FLOAT, [4, 5], [
                        -0.055913948, 0.75063, 0.99072486, -0.40178043, -0.9240996, -0.6883355, -0.79771703, -0.29350644, -0.7352775, 0.1488764, -0.88013726, -0.5257763,
                        -0.07366938, 0.67162174, -0.72753716, -0.56666446, -0.91907406, 0.935937, -0.48424348, 0.5023655,
                    ]), 'projection'),
                ],
            ), eos_token_id=1, model_type=0, no_repeat_ngram_size=1, pad_token_id=0, vocab_size=-1),
        ],
        'g',
        inputs=[],
        outputs=[
            value('y', T.INT32, [None, None]),
        ],
        initializer=[
            numpy_helper.from_array(array(T.INT32, [1, 2], [1, 3]), 'input_ids'),
            numpy_helper.from_array(array(T.INT32, [1], [5]), 'max_length'),
            numpy_helper.from_array(array(T.INT32, [1], [4]), 'min_length'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('com.microsoft', 1)],
    ir_version=10,
)
steps = [
    {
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
    return open_session(model.SerializeToString(), options, {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def run(session):
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, steps[0])))


def start_provider():
    """Loads a harmless model, which takes a device, a driver and libraries."""
    x, y = (value(name, T.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([node("Mul", ["x", "x"], ["y"])], "harmless", [x], [y])
    harmless = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    open_session(harmless.SerializeToString(), ort.SessionOptions(), {'use_tf32': '0', 'cudnn_conv_algo_search': 'HEURISTIC'})


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # After such a fault, no session can use the device again.
    if "CUDA failure 7" in str(error):
        return
    # The bug lies beyond this, which has to work.
    try:
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


def show_bug():
    run(load(LEVEL))


if __name__ == "__main__":
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    start_provider()
    print(TITLE, f"(onnxruntime {ort.__version__})", flush=True)
    sys.excepthook = sys.__excepthook__
    try:
        show_bug()
    except Exception as error:
        if not isinstance(error, AssertionError):
            stop_if_untested(error)
        raise
    print("The bug did not show.")
