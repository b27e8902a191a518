"""A bug that only shows through other nodes is traced to the node that has it, and joins that node's cause."""

import numpy as np
import pytest
from support import INTEGER_RECIPROCAL, NEW_CPU, case_of, crasher_of, explained

from ortfuzz.fuzz.cause.known import Known
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.generators.case import Case
from ortfuzz.oracles.registry import symptoms

POOL = 'MaxPool<auto_pad = "SAME_UPPER", dilations = [2], kernel_shape = [2]>'
ALONE = f"g (float[1,1,6] x) => (float[?,?,?] y) {{ y = {POOL}(x) }}"
IN_A_SCAN = f"""g (float[1,1] a, float[1,1,6] x) => (float[?,?,?,?] y) {{
    y = Scan<num_scan_inputs = 1, body = b (float[1] d) => (float[?,?,?] e) {{ e = {POOL}(x) }}>(a) }}"""
BEFORE_A_VICTIM = f"""g (float[1,1,6] x, float[1,1,6] b) => (float[?,?,?] y) {{
    p = {POOL.replace("UPPER", "LOWER")}(x)  y = Min(p, b) }}"""


def traced(on, text):
    return crasher_of(on, case_of(text, 22))


@pytest.mark.parametrize("text", [IN_A_SCAN, BEFORE_A_VICTIM], ids=["subgraph", "victim"])
def test_a_wrong_shape_that_something_else_trips_over_joins_its_cause(examiner, text):
    on = examiner(NEW_CPU)
    assert explained(on, case_of(text, 22)).finding.symptom.kind == "run-failure"
    bug = traced(on, text)
    assert (len(bug.case.model.graph.node), bug.finding.symptom.kind) == (1, "mismatch")
    alone = traced(on, ALONE)
    assert Known(on).cause_of(bug, [alone]) is alone


def test_a_fusions_bug_keeps_its_graph(examiner):
    assert traced(examiner(NEW_CPU), INTEGER_RECIPROCAL).finding.culprit == "DivMulFusion"


def test_a_wrongly_inferred_type_is_no_finding_where_the_node_has_no_kernel(examiner):
    text = """g (uint16[1,1] a, uint16[1,1] b, uint32[1,1] c) => (uint32[?,?] y) {
        p = com.microsoft.MatMulInteger16(a, b)  y = BitShift<direction = "LEFT">(p, c) }"""
    investigator, case = Investigator([examiner(NEW_CPU)]), case_of(text, 21)
    (symptom,) = symptoms(investigator.examiner.examine(case))
    assert investigator.locate(Sighting(case, symptom)) is None
    assert investigator.discarded == {"a kernel is absent": 1}


def test_a_missing_kernel_elsewhere_hides_no_wrongly_inferred_type(examiner):
    text = """g (uint16[1,1] a, float[2,3] x, float16[3] s) => (int32[?,?] p, float16[2,3] y) {
        p = com.microsoft.MatMulInteger16(a, a)  y = RMSNormalization(x, s) }"""
    assert explained(examiner(NEW_CPU), case_of(text, 23)).finding.culprit == "RMSNormalization"


def test_a_kernels_wrong_result_that_folding_only_leads_to_is_the_kernels(examiner):
    text = """g (string[1] s) => (string[?,?] y) <bool k = {1}, int64 n = {2}> {
        y = Loop<body = b (int64 i, bool c) => (bool d, string[?] e) { d = Identity(c)
            e = If<then_branch = t () => (string[?] p) { p = Identity(s) },
                else_branch = f () => (string[?] q) { q = Identity(s) }>(k) }>(n, "") }"""
    on, case = examiner(NEW_CPU), Case(case_of(text, 22).model, {"s": np.array(["word"], object)})
    assert explained(on, case).finding.culprit == "ConstantFolding"
    assert crasher_of(on, case).finding.culprit == "Loop"
