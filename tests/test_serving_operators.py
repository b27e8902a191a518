"""The operators that serve language models. Those with no CPU kernel are held against references of others."""

import random

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from support import NEW, NEW_CPU, runtime_for

from ortfuzz.fuzz.campaign.placement import unlisted
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.dtypes import onnx_dtype
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.operator_source import OperatorSource
from ortfuzz.generators.operators.node import Limit
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.signature import attribute_values
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.outcome import Target, Verdict
from ortfuzz.oracles.reference.inspection import Inspector
from ortfuzz.oracles.reference.kernel import Unevaluable

pytestmark = pytest.mark.xdist_group("serving")

SEARCHES = ["GreedySearch", "BeamSearch"]
ON_CUDA = ["PagedAttention", "DynamicSparseAttention", "RMSNormRotary", "MatMulPacked", "MoEPacked"]


def drawn(on, op, count):
    source = OperatorSource(unlisted(on.runtime), [("com.microsoft", op)])
    return [source.case(source.drawn(f"com.microsoft.{op}", random.Random(seed))) for seed in range(count)]


def results(op, *inputs, outputs=1, **attributes):
    """The reference's, of one node."""
    feeds = {f"x{at}": each for at, each in enumerate(inputs) if each is not None}
    names = [f"x{at}" if each is not None else "" for at, each in enumerate(inputs)]
    domain = "" if op == "RMSNormalization" else "com.microsoft"
    node = helper.make_node(op, names, [f"y{at}" for at in range(outputs)], domain=domain, **attributes)
    declared = [helper.make_tensor_value_info(name, onnx_dtype(each.dtype), each.shape) for name, each in feeds.items()]
    graph = helper.make_graph([node], "g", declared, list(map(helper.make_empty_tensor_value_info, node.output)))
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    )
    held = list(Arbiter(Case(model, feeds)).evaluation.outputs.values())
    return [each if isinstance(each, Unevaluable) else np.ma.array(each.values, mask=each.undefined) for each in held]


def halves(*shapes):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape).astype(np.float16) for shape in shapes]


def ints(values):
    return np.array(values, np.int32)


def agree(ours, theirs, tolerance=1e-9):
    assert not np.ma.is_masked(ours) and not np.ma.is_masked(theirs)
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("op", ON_CUDA + SEARCHES)
def test_drawn_nodes_pass_their_rules_and_most_have_a_reference(examiner, op):
    on, judged = examiner(NEW), 0
    for case in drawn(on, op, 12):
        inspector = Inspector(case, 0, on.runtime.capabilities.signatures)
        assert case_types(case).broken_rule is None
        assert all(isinstance(each.reason, Limit) or each.is_ignorance for each in inspector.caveats)
        judged += Arbiter(case).has_fixed_values and not inspector.idle
    assert judged >= 8


@pytest.mark.parametrize("options", [{}, {"local_window_size": 3, "softcap": 1.5}, {"rotary_interleaved": 1}])
def test_paged_attention_is_group_query_attention_on_each_request(options):
    pasts, offsets, table = [17, 4, 0], [0, 3, 3, 23], ints([[3, 1], [4, -1], [0, 2]])
    q, k, v, keys, values = halves((23, 64), (23, 32), (23, 32), (5, 16, 2, 16), (5, 16, 2, 16))
    cos, sin, sink, q_norm, k_norm = halves((20, 8), (20, 8), 4, 16, 16)
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, **options}
    inputs = q, k, v, keys, values, ints(offsets), ints(pasts), table, cos, sin, None, sink, q_norm, k_norm
    y, *caches = results("PagedAttention", *inputs, outputs=3, **options)
    for request in (0, 2):
        own = slice(*offsets[request : request + 2])

        def dense(cache, pages=table[request]):
            return cache[pages].reshape(1, 32, 2, 16).swapaxes(1, 2)

        inputs = q[None, own], k[None, own], v[None, own], dense(keys), dense(values), ints([19]), ints(20), cos, sin
        theirs = results(
            "GroupQueryAttention", *inputs, None, None, sink, None, None, q_norm, k_norm, outputs=3, **options
        )
        agree(y[None, own], theirs[0])
        for cache, present in zip(caches, theirs[1:], strict=True):
            agree(dense(cache)[:, :, :20], present[:, :, :20])
    agree(caches[0][4], keys[4].astype(float))


def test_a_latent_cache_is_its_own_values_and_a_skipped_slot_keeps_its_row():
    q, k, cache = halves((2, 32), (2, 16), (1, 16, 1, 16))
    rest, options = (ints([0, 2]), ints([3]), ints([[0]])), {"num_heads": 2, "kv_num_heads": 1, "scale": 0.5}
    (whole,) = results("PagedAttention", q, k, k, cache, cache, *rest, **options)
    latent = {"kv_cache_layout": "LATENT", "v_head_size": 5, **options}
    (narrow,) = results("PagedAttention", q, k, None, cache, None, *rest, **latent)
    agree(narrow.reshape(2, 2, 5), whole.reshape(2, 2, 16)[..., :5])
    _, after = results("PagedAttention", q, k, None, cache, None, *rest, None, None, ints([-1, 4]), outputs=2, **latent)
    agree(after[0, 3:5, 0], np.array([cache[0, 3, 0], k[1]], float))


def test_paged_attention_abstains_on_an_unmapped_page_and_refuses_a_bound_that_is_too_low():
    q, cache = halves((1, 24), (1, 16, 1, 8))
    inputs, heads = (q, None, None, cache, cache, ints([0, 1]), ints([16])), {"num_heads": 1, "kv_num_heads": 1}
    assert isinstance(results("PagedAttention", *inputs, ints([[-1, 0]]), **heads)[0], Unevaluable)
    with pytest.raises(InvalidGraph, match="bounds"):
        results("PagedAttention", *inputs, ints([[0, 0]]), *[None] * 8, ints([1, 16]), **heads)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("window", [0, 2])
def test_selecting_every_key_or_only_a_window_is_group_query_attention(window, quantized):
    q, keys, values, cos, sin, sink = halves((1, 3, 128), (1, 2, 7, 16), (1, 2, 7, 16), (7, 8), (7, 8), 4)
    scale = np.linspace(0.02, 0.04, 32, dtype=np.float32)
    keys, values = ((each * 100).astype(np.int8) if quantized else each for each in (keys, values))
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": window or -1, "outputs": 3}
    counts = ints([0] * 3 if window else [5, 6, 7])
    selected = ints([[*reversed(range(count)), *[-1] * (7 - count)] for count in counts])
    local = {"attention_mode": "local_plus_selected", "selected_kv_source": "auxiliary", "auxiliary_kv_shared": 1}
    other, lengths = halves((1, 2, 4, 16))[0] if window else None, (ints([6]), ints(7))
    inputs = q, None, None, keys, values, other, None, selected, counts, *lengths, cos, sin, None, None, None, sink
    ours = results(
        "DynamicSparseAttention", *inputs, None, *[scale] * 2 * quantized, **options, **(local if window else {})
    )
    if quantized:
        options |= {"k_quant_type": "PER_CHANNEL", "v_quant_type": "PER_CHANNEL", "kv_cache_bit_width": 8}
    inputs = q, None, None, keys, values, *lengths, cos, sin, None, None, sink
    theirs = results("GroupQueryAttention", *inputs, *[scale.reshape(1, 2, 1, 16)] * 2 * quantized, **options)
    for own, other in zip(ours, theirs, strict=True):
        agree(own, other, 2e-3)


def test_one_selected_key_gives_its_value_and_none_gives_zeros():
    q, k, v = halves((1, 3, 4), (1, 3, 4), (1, 3, 4))

    def selecting(*rows):
        inputs = q, k, v, *[None] * 4, ints(rows), (ints(rows) >= 0).sum(1, np.int32), ints([2]), ints(3)
        return results("DynamicSparseAttention", *inputs, num_heads=1, kv_num_heads=1)[0]

    agree(selecting([-1], [0], [2])[0], np.array([0 * v[0, 0], v[0, 0], v[0, 2]], float))
    with pytest.raises(InvalidGraph, match="future"):
        selecting([1], [0], [2])
    with pytest.raises(InvalidGraph, match="only once"):
        selecting([0, -1], [1, 1], [2, 0])


@pytest.mark.parametrize("flat", [0, 1])
def test_a_normed_rotation_is_its_two_parts(flat):
    x, scale, cos, sin = halves((2, 3, 2, 11), 8, (9, 3), (9, 3))
    scale, cos, sin, ids = scale.astype(np.float32), cos.astype(np.float32), sin.astype(np.float32), np.array([2])
    options = {"input_start": 1, "input_width": 8, "flatten_batch": flat, "output_fp16": 1, "rotary_embedding_dim": 6}
    y, normed = results("RMSNormRotary", x, scale, ids, cos, sin, outputs=2, epsilon=0.1, **options)
    (first,) = results("RMSNormalization", x[..., 1:9].astype(np.float32), scale, epsilon=0.1)
    rows = np.asarray(first, np.float32).reshape(2 - flat, -1, 16)
    agree(normed, first, 1e-6)
    agree(y, results("RotaryEmbedding", rows, ids, cos, sin, num_heads=2, rotary_embedding_dim=6)[0], 1e-3)


def test_packed_weights_are_decoded_as_their_contract_says():
    picks = np.eye(64, dtype=np.float16)
    q8 = np.concatenate([np.array([0.5], "<f2").view(np.uint8), np.arange(-16, 16, dtype=np.int8).view(np.uint8)])
    agree(results("MatMulPacked", picks[:32, :32], q8[None], K=32, N=1, packed_type=8)[0][:, 0], np.arange(-16, 16) / 2)
    block = np.array([[0x38, 0x01, 0x7E, 0x7F, *[0x80 + 0x11 * code for code in range(8)] * 4]], np.uint8)
    levels = np.array([0, 1, 2, 3, 4, 6, 8, 12]) / 2
    (y,) = results("MatMulPacked", picks, block, np.array(3, np.float32), K=64, N=1, packed_type=40)
    agree(y[:, 0], 3 * np.outer([1, 2**-9, 448, 0], [*levels, *-levels]).ravel())


@pytest.mark.parametrize("options", [{}, {"normalize_routing_weights": 0}])
def test_packed_experts_are_gated_and_mixed_by_their_softmax(options):
    x, gate, up, down = halves((1, 32), (3, 64, 32), (3, 64, 32), (3, 32, 64))
    down, logits = down.astype(ml_dtypes.bfloat16), np.array([[1, -1, 2]], np.float16)
    packed = (each.view(np.uint8) for each in (gate, up, down))
    (y,) = results("MoEPacked", x, logits, *packed, k=2, gate_type=1, up_type=1, down_type=30, **options)
    gates, ups = (each.astype(float) @ x[0].astype(float) for each in (gate, up))
    experts = np.einsum("ehi,ei->eh", down.astype(np.float16).astype(float), gates / (1 + np.exp(-gates)) * ups)
    shares = np.exp([1, -np.inf, 2]) / np.exp([1, -1 if options else -np.inf, 2]).sum()
    agree(y[0], shares @ experts)


def test_greedy_search_gives_the_tokens_of_the_cpu_until_every_prompt_has_ended(examiner):
    on, compared = examiner(NEW_CPU), 0
    for case in drawn(on, "GreedySearch", 30):
        expected = Arbiter(case).expected(("y", 0))
        # What follows the end of the last prompt, ORT leaves unwritten.
        pad = attribute_values(case.model.graph.node[0])["pad_token_id"]
        written = len(np.trim_zeros((np.asarray(expected) != pad).any(0), "b"))
        actual = on.harness.session(case, Target("cpu", "disable")).outputs["y"]
        assert not np.ma.filled(actual != expected, False)[:, :written].any()
        compared += np.ma.count(expected[:, :written])
    assert compared > 200


def test_beam_search_gives_the_sequences_and_scores_of_the_cpu_for_one_prompt(examiner):
    on, verdicts = examiner(NEW_CPU), []
    for case in drawn(on, "BeamSearch", 90):
        outputs = on.harness.session(case, Target("cpu", "disable")).outputs
        # In a batch, ORT lets one prompt's scores keep another's search going.
        if outputs and len(outputs["y"]) == 1:
            verdicts.append(Arbiter(case).judge_all(outputs).verdict)
    assert Verdict.FAILS not in verdicts and verdicts.count(Verdict.CLEAN) >= 10


@pytest.mark.parametrize("op", SEARCHES)
def test_a_search_among_equal_logits_is_open(examiner, op):
    case = drawn(examiner(NEW_CPU), op, 1)[0]
    model = copy_of(case.model)
    for weight in (each for attribute in model.graph.node[0].attribute for each in attribute.g.initializer):
        if weight.name == "projection":
            weight.CopyFrom(numpy_helper.from_array(np.zeros(weight.dims, np.float32), weight.name))
    assert not np.ma.is_masked(Arbiter(case).expected(("y", 0)))
    assert np.ma.is_masked(Arbiter(Case(model, case.feeds)).expected(("y", 0)))


@pytest.mark.parametrize("build", [NEW, NEW_CPU])
def test_each_entry_can_be_drawn_by_the_schema_of_either_wheel(build):
    """A provider's operators are found by trying them all. The two wheels of one release differ in some schemas."""
    kernels = unlisted(runtime_for(build))
    source = OperatorSource(kernels, kernels.candidates())
    drawable = {name for name in dict.fromkeys(source.menu) if source.can_draw(name, random.Random(name), 1)}
    assert {"com.microsoft.MoEPacked", "com.microsoft.PagedAttention"} <= drawable
