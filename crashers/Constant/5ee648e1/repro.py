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

TITLE = "Constant on CPU crashes (SIGSEGV) when a node is inside a function, Concat's second input is given, f0's input 2 is given and f0's input 1 is given"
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
            node('f0', ['a', 'b', 'c'], ['d'], domain='local'),
            node('f1', [], ['e'], domain='local'),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT, [1, 1]),
            value('b', T.FLOAT, [1, 1]),
            value('c', T.FLOAT, [1, 1]),
        ],
        outputs=[
            value('d', T.FLOAT, [None, None]),
            value('e', T.FLOAT, [None, None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 21), helper.make_opsetid('local', 1)],
    ir_version=10,
    functions=[
        helper.make_function(
            'local',
            'f0',
            ['a', 'b', 'c'],
            ['d'],
            [
                node('Concat', ['a', 'b'], ['d'], axis=0),
            ],
            [helper.make_opsetid('', 21)],
        ),
        helper.make_function(
            'local',
            'f1',
            [],
            ['a'],
            [
                node('Constant', [], ['a'], sparse_value=onnx.SparseTensorProto.FromString(b'\nN\x08\x12\x10\x01JH\x00\x00\xc0?\x00\x00\x80?\x00\x00@@\x00\x00\x00@\x00\x000\xc0\x00\x00\x94@\x00\x00\x18@\x00\x00p@\x00\x00P\xc0\x00\x00\x80@\x00\x00\x90\xbf\x00\x00@\xbf\x00\x00\x10\xc0\x00\x00p\xc0\x00\x00x\xc0\x00\x00\x94@\x00\x00\x98@\x00\x00\xe0\xbf\x12\x97\x01\x08\x12\x10\x07J\x90\x01\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x06\x00\x00\x00\x00\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00\n\x00\x00\x00\x00\x00\x00\x00\x0e\x00\x00\x00\x00\x00\x00\x00\x0f\x00\x00\x00\x00\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00\x00\x11\x00\x00\x00\x00\x00\x00\x00\x13\x00\x00\x00\x00\x00\x00\x00\x15\x00\x00\x00\x00\x00\x00\x00\x16\x00\x00\x00\x00\x00\x00\x00\x17\x00\x00\x00\x00\x00\x00\x00\x1a\x00\x00\x00\x00\x00\x00\x00\x1c\x00\x00\x00\x00\x00\x00\x00 \x00\x00\x00\x00\x00\x00\x00"\x00\x00\x00\x00\x00\x00\x00\x18\x02\x18\x03\x18\x02\x18\x03')),
            ],
            [helper.make_opsetid('', 21)],
        ),
    ],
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
