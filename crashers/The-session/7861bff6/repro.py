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

import tempfile

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper

TITLE = 'The session on CPU fails to load on HardSwish, If, Identity: the saved model does not load: Graph must be in single static assignment (SSA) form, however ...'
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
    'Invalid tensor data type',
    'NOT_IMPLEMENTED',
    'Failed to find kernel',
    'Provider type for',
]
DISABLED = [] if "--disable" in sys.argv else []
FOLDER = tempfile.TemporaryDirectory()

node, value = helper.make_node, helper.make_tensor_value_info


def array(dtype, shape, values):
    return np.array(values, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


model = helper.make_model(
    helper.make_graph(
        [
            node('HardSwish', ['a'], ['e']),
            node('If', ['b'], ['f'], else_branch=helper.make_graph(
                [
                    node('Identity', ['d'], ['g']),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('g', T.FLOAT16, [None, None, None]),
                ],
            ), then_branch=helper.make_graph(
                [
                    node('Loop', ['c', '', 'e'], ['', 'h'], body=helper.make_graph(
                        [
                            node('Erf', ['e'], ['l']),
                            node('Identity', ['j'], ['m']),
                        ],
                        'g',
                        inputs=[
                            value('i', T.INT64, []),
                            value('j', T.BOOL, []),
                            value('k', T.FLOAT16, [1, 1]),
                        ],
                        outputs=[
                            value('m', T.BOOL, []),
                            value('l', T.FLOAT16, [None, None]),
                            value('l', T.FLOAT16, [None, None]),
                        ],
                    )),
                ],
                'g',
                inputs=[],
                outputs=[
                    value('h', T.FLOAT16, [None, None, None]),
                ],
            )),
        ],
        'g',
        inputs=[
            value('a', T.FLOAT16, [1, 1]),
            value('b', T.BOOL, []),
            value('c', T.INT64, []),
            value('d', T.FLOAT16, [1, 1, 1]),
        ],
        outputs=[
            value('f', T.FLOAT16, [None, None, None]),
        ],
    ),
    opset_imports=[helper.make_opsetid('', 21)],
    ir_version=10,
)


def open_session(source, options, provider_options):
    providers = [(PROVIDER, provider_options)]
    session = ort.InferenceSession(source, options, providers, disabled_optimizers=DISABLED, enable_fallback=0)
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER:
        untested(f"ONNX Runtime fell back from {PROVIDER} to the CPU")
    return session


def load(level, path=None, **attributes):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    for key, setting in {"intra_op_num_threads": 1, **attributes}.items():
        setattr(options, key, setting)
    return open_session(path or model.SerializeToString(), options, {})


def load_with_steps(level, **attributes):
    path = os.path.join(tempfile.mkdtemp(dir=FOLDER.name), 'model.onnx')
    load(level, optimized_model_filepath=path, **attributes)
    return load(ort.GraphOptimizationLevel.ORT_DISABLE_ALL, path, **attributes)


def stop_if_untested(error):
    if any(phrase in str(error) for phrase in TOO_OLD):
        untested(error)


def show_bug():
    load_with_steps(LEVEL)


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
