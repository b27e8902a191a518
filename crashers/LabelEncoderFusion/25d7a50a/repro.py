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

TITLE = 'LabelEncoderFusion makes the model fail to load on LabelEncoder, SequenceConstruct, SequenceMap: Nodes in a graph must be topologically sorted, however input ...'
PROVIDER = 'CPUExecutionProvider'
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
# What a release says when it is too old for this test.
TOO_OLD = [
    'has no attribute',
    'incompatible function arguments',
    'valid numpy type',
]
DISABLED = ['LabelEncoderFusion'] if "--disable" in sys.argv else []

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('LabelEncoder', ['a'], ['f'], domain='ai.onnx.ml', keys_int64s=[0, 1, 2], values_strings=['a', 'b', 'c']),
            node('LabelEncoder', ['f'], ['g'], domain='ai.onnx.ml', keys_strings=['a', 'b', 'c'], values_int64s=[5, 6, 7]),
            node('SequenceConstruct', ['g'], ['h']),
            node('SequenceMap', ['h'], ['i'], body=helper.make_graph(
                [
                    node('If', ['b'], ['k'], else_branch=helper.make_graph(
                        [
                            node('SoftmaxCrossEntropyLoss', ['c', 'd'], ['l']),
                            node('Identity', ['e'], ['m']),
                        ],
                        'g',
                        inputs=[],
                        outputs=[
                            value('m', T.INT64, [None]),
                        ],
                    ), then_branch=helper.make_graph(
                        [
                            node('Identity', ['j'], ['n']),
                        ],
                        'g',
                        inputs=[],
                        outputs=[
                            value('n', T.INT64, [None]),
                        ],
                    )),
                ],
                'g',
                inputs=[
                    value('j', T.INT64, [1]),
                ],
                outputs=[
                    value('k', T.INT64, [None]),
                ],
            )),
        ],
        'g',
        inputs=[
            value('a', T.INT64, [1]),
            value('b', T.BOOL, []),
            value('c', T.FLOAT, [1, 1]),
            value('d', T.INT64, [1]),
            value('e', T.INT64, [1]),
        ],
        outputs=[
            onnx.ValueInfoProto.FromString(b'\n\x01i\x12\x08"\x06\n\x04\n\x02\x08\x07'),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 17), helper.make_opsetid('ai.onnx.ml', 4)],
    ir_version=10,
)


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


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)
    # The bug lies beyond this, which has to work.
    try:
        load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as earlier:
        untested(earlier)


def show_bug():
    load(LEVEL)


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
