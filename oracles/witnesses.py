"""Judges each output of a session by the best witness that it has."""

from dataclasses import replace

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.value import Array, Feeds, Value, fingerprint, parts
from ortfuzz.oracles import given, intended, peers
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.judgement import Judgement, worst
from ortfuzz.oracles.lineage import random_source
from ortfuzz.oracles.outcome import HOST, ON_HOST, Outcome, Verdict, Witness
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable
from ortfuzz.oracles.symptom import Symptom

# These run the same graph on the same inputs, mostly through the same kernels.
SAME_GRAPH = (Witness.UNOPTIMIZED, Witness.WITHOUT_STEPS)
_PEERS = (Witness.UNOPTIMIZED, Witness.ON_THE_HOST)


def judged(evidence: Evidence, outcome: Outcome) -> dict[str, Judgement]:
    """By output. A judgement with no witness says why there is none."""
    if outcome.target not in evidence.judgements:
        outputs = outcome.outputs or {}
        evidence.judgements[outcome.target] = {name: _judge(evidence, outcome, name, outputs[name]) for name in outputs}
    return evidence.judgements[outcome.target]


def verdict_of(evidence: Evidence, outcome: Outcome | None, name: str | None = None) -> Verdict | None:
    """For one output, or the worst of them all. None if nothing could be compared with a witness."""
    judgements = judged(evidence, outcome) if outcome else {}
    chosen = [each for output, each in judgements.items() if each.witness and name in (None, output)]
    return worst(chosen).verdict if chosen else None


def peer_of(evidence: Evidence, outcome: Outcome) -> Outcome | None:
    """The unoptimized run to compare with: the provider's own, or else the host's."""
    own = outcome.target.optimized and not outcome.evaluated_by
    peer = evidence.baselines.get(outcome.target.provider if own else HOST)
    return peer if peer and peer is not outcome and peer.outputs is not None else None


def lacks_reference(evidence: Evidence, name: str) -> Exception | None:
    held = evidence.arbiter.evaluation.outputs[name] if evidence.arbiter else evidence.gaps[0]
    return held if isinstance(held, Unevaluable | InvalidGraph) else None


def why_open(evidence: Evidence, name: str) -> str:
    """Why sessions may rightly differ on an output that has no reference. Empty if they may not."""
    if isinstance(gap := lacks_reference(evidence, name), Undefined | InvalidGraph):
        return str(gap)
    source = random_source(evidence.case.model, name)
    return f"{source} is random" if source else ""


def expected_value(evidence: Evidence, symptom: Symptom) -> Array | None:
    """What a wrong tensor should have been, by its witness, in evidence that shows the symptom.

    None where the witness is an unoptimized session of the same case, which a script can run for itself.
    """
    if not symptom.output or symptom.rests_on in _PEERS:
        return None
    return witness_value(evidence, symptom)


def witness_value(evidence: Evidence, symptom: Symptom) -> Array | None:
    """The same, whatever the witness. Elements that the spec leaves undefined are masked."""
    if evidence.arbiter and (referenced := evidence.arbiter.expected((symptom.output, symptom.part))) is not None:
        return referenced
    outputs = _outputs_of_witness(evidence, symptom) or {}
    tensors = parts(outputs[symptom.output]) if symptom.output in outputs else []
    return tensors[symptom.part] if symptom.part < len(tensors) else None


def _outputs_of_witness(evidence: Evidence, symptom: Symptom) -> Feeds | None:
    if symptom.rests_on == Witness.GIVEN:
        return evidence.given
    if symptom.rests_on == Witness.OLDER_BUILD:
        session = evidence.previous.get(symptom.target.provider)
    elif symptom.rests_on == Witness.WITHOUT_STEPS:
        session = evidence.without_steps.get(symptom.target)
    elif symptom.rests_on in _PEERS and (wrong := evidence.outcomes.get(symptom.target)):
        session = peer_of(evidence, wrong)
    else:
        return None
    return session.outputs if session else None


def overrules_reference(evidence: Evidence, outcome: Outcome) -> bool:
    """Whether the reference calls an output wrong, and stands alone against ORT and the given outputs."""
    reference, outputs = evidence.arbiter, outcome.outputs or {}
    spared = (name for name, each in judged(evidence, outcome).items() if each.witness == Witness.GIVEN)
    return reference is not None and any(
        reference.judge(name, outputs[name], outcome.actors).verdict is Verdict.FAILS for name in spared
    )


def _judge(evidence: Evidence, outcome: Outcome, name: str, actual: Value) -> Judgement:
    if evidence.arbiter is None or lacks_reference(evidence, name):
        return _without_reference(evidence, outcome, name, actual)
    judgement = _by_reference(evidence, evidence.arbiter, outcome, name, actual)
    if judgement.verdict is not Verdict.CLEAN and name in evidence.given:
        agreement = given.judge(evidence.given, name, actual, strict=True)
        return replace(agreement, witness=Witness.GIVEN) if agreement.verdict is Verdict.CLEAN else judgement
    return judgement


def _by_reference(evidence: Evidence, reference: Arbiter, outcome: Outcome, name: str, actual: Value) -> Judgement:
    peer = peer_of(evidence, outcome)
    theirs = peer.outputs[name] if peer and peer.outputs and name in peer.outputs else None
    if peer and fingerprint(actual) == fingerprint(theirs):
        return judged(evidence, peer)[name]
    trusted = verdict_of(evidence, peer, name) is Verdict.CLEAN
    own = trusted and (outcome.target.optimized or outcome.evaluated_by)
    judgement = reference.judge(name, actual, outcome.actors, theirs if own else None)
    if judgement.verdict is Verdict.FAILS and not own and (reason := _why_no_ground(evidence, name)):
        return Judgement(Verdict.UNJUDGED, reason)
    if judgement.verdict is Verdict.UNJUDGED and intended.SATURATION in judgement.losses and outcome.target.optimized:
        # The model's own kernel saturates alike in both sessions.
        by_peer = _by_session(evidence, outcome, peer, name, Witness.UNOPTIMIZED)
        return by_peer if by_peer and by_peer.verdict is Verdict.FAILS else judgement
    return judgement


def _why_no_ground(evidence: Evidence, name: str) -> str:
    """Why the reference alone cannot convict a kernel on this output."""
    if not evidence.sound:
        part = evidence.behind(name)
        if part.arbiter and part.arbiter.overflows:
            return "a value on the way overflows its type"
        if broken := next((gap for gap in part.gaps if isinstance(gap, InvalidGraph)), None):
            return f"the model breaks a rule: {broken}"
    return ""


def _without_reference(evidence: Evidence, outcome: Outcome, name: str, actual: Value) -> Judgement:
    by_given = (
        replace(given.judge(evidence.given, name, actual), witness=Witness.GIVEN) if name in evidence.given else None
    )
    if by_given and by_given.verdict is Verdict.CLEAN:
        return by_given
    if reason := why_open(evidence, name):
        return Judgement(Verdict.UNJUDGED, reason, witness=None)
    plain = evidence.without_steps.get(outcome.target)
    by_plain = _by_session(evidence, outcome, plain, name, Witness.WITHOUT_STEPS)
    if by_plain and by_plain.verdict is Verdict.FAILS:
        return by_plain
    peer = peer_of(evidence, outcome)
    elsewhere = peer and peer.target.provider != outcome.target.provider and not outcome.evaluated_by
    by_peer = _by_session(evidence, outcome, peer, name, Witness.ON_THE_HOST if elsewhere else Witness.UNOPTIMIZED)
    if by_given:
        return _against_given(evidence, outcome, name, by_given, by_peer)
    unwitnessed = Judgement(Verdict.UNJUDGED, str(lacks_reference(evidence, name)), witness=None)
    return by_peer or _by_older_build(evidence, outcome, name, actual) or unwitnessed


def _nudged(evidence: Evidence, provider: str, name: str) -> list[Value]:
    return [run[name] for run in evidence.nudged.get(provider, ()) if name in run]


def _by_session(
    evidence: Evidence, outcome: Outcome, other: Outcome | None, name: str, witness: Witness
) -> Judgement | None:
    if not (outcome.outputs and other and other.outputs and name in other.outputs):
        return None
    lossy = witness != Witness.WITHOUT_STEPS and intended.lossy(outcome.fired)
    nudged = [] if lossy else _nudged(evidence, other.target.provider, name)
    return replace(peers.compared(name, outcome.outputs[name], other.outputs[name], nudged), witness=witness)


def _against_given(
    evidence: Evidence, outcome: Outcome, name: str, wrong: Judgement, by_peer: Judgement | None
) -> Judgement:
    """The output differs from the given one, which decides unless rounding explains the difference."""
    unstable = replace(
        wrong, verdict=Verdict.UNJUDGED, message=f"{wrong.message} as given, but rounding may explain it"
    )
    if by_peer is None:
        nudged = _nudged(evidence, outcome.target.provider, name)
        by_nudging = peers.compared(name, (outcome.outputs or {})[name], evidence.given[name], nudged, twin=True)
        return wrong if by_nudging.verdict is Verdict.FAILS or not nudged else unstable
    if verdict_of(evidence, peer_of(evidence, outcome), name) is Verdict.FAILS:
        return wrong
    # A session is a better witness than a file, since it goes with the case through a reduction.
    return by_peer if by_peer.verdict is Verdict.FAILS else unstable


def _by_older_build(evidence: Evidence, outcome: Outcome, name: str, actual: Value) -> Judgement | None:
    before = evidence.previous.get(HOST) if outcome.target == ON_HOST else None
    if not (before and before.outputs and name in before.outputs):
        return None
    judgement = peers.compared(name, actual, before.outputs[name], _nudged(evidence, HOST, name), twin=True)
    return replace(judgement, witness=Witness.OLDER_BUILD) if judgement.verdict.decisive else None
