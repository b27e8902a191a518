"""Finds each bug in a model in turn. A node that fails, or may rightly fail, is cut out so that it hides no other."""

from collections import Counter
from dataclasses import dataclass, field, replace

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.cutting import Cuts, can_be_cut, narrows
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.investigate.description import DESCRIBED_NODES
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.reduce.names import anonymous
from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import subgraphs
from ortfuzz.oracles.caveats import caveats_for
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.failure import failures
from ortfuzz.oracles.likeness import same_symptom
from ortfuzz.oracles.registry import sightings, symptoms
from ortfuzz.oracles.symptom import Symptom


@dataclass
class Peeled:
    """`telling` is the evidence of the smallest case that fails as the whole does. `seen` has every sighting."""

    telling: Evidence
    bugs: list[Bug] = field(default_factory=list)
    seen: list[Symptom] = field(default_factory=list)


def peel(investigator: Investigator, whole: Evidence) -> Peeled:
    found = Peeled(whole)
    evidence: Evidence | None = whole
    while evidence:
        rest = _without_doubtful_nodes(investigator, evidence)
        # A failure that stays is none of those nodes' doing, and is judged where they are gone.
        staying = [each for each in failures(evidence) if rest and _fails_alike(rest, each)]
        if rest and staying and evidence is found.telling:
            found.telling = rest
        seen = sightings(evidence, Counter() if staying else investigator.discarded)
        found.seen += (seen := [each for each in seen if each not in staying])
        guilty = {at for each in seen for at in _follow(investigator, evidence, each, found.bugs)}
        if guilty and not rest:
            rest = _examined(investigator, Cuts(investigator.examiner, evidence).without(guilty))
        evidence = rest
    return found


def _without_doubtful_nodes(investigator: Investigator, evidence: Evidence) -> Evidence | None:
    """If a failure may be laid on one of them."""
    excusable = [each for each in failures(evidence) if can_be_cut(evidence.case) and caveats_for(each, evidence)]
    if not excusable:
        return None
    caveats = evidence.caveats_at_load if any(each.at_load for each in excusable) else evidence.caveats
    positions = {each.position for each in caveats if each.node and not each.inherited}
    case = Cuts(investigator.examiner, evidence).without(positions) if positions else None
    return _examined(investigator, case)


def _examined(investigator: Investigator, case: Case | None) -> Evidence | None:
    return investigator.examiner.examine(case, every_level=node_count(case) <= DESCRIBED_NODES) if case else None


def _fails_alike(evidence: Evidence, symptom: Symptom) -> bool:
    own = (each for each in failures(evidence) if each.target.provider == symptom.target.provider)
    return any(same_symptom(each, symptom) for each in own)


def _follow(investigator: Investigator, evidence: Evidence, symptom: Symptom, bugs: list[Bug]) -> list[int]:
    """Add a symptom's bug, if it is another. Returns the positions of the nodes to cut out for it."""
    case = evidence.case
    narrowed = Cuts(investigator.examiner, evidence).first_to_fail(symptom) if narrows(case, symptom) else None
    bug = explained(investigator, narrowed[0] if narrowed else Sighting(case, symptom))
    repeated = bug is not None and any(is_repeat(bug, each) for each in bugs)
    if bug and not repeated:
        bugs.append(bug)
    if narrowed is None:
        return []
    # A model repeats its blocks, and two looks at a block's bug are enough.
    nodes, guilty = case.model.graph.node, narrowed[1]
    alike = (
        at for at, e in enumerate(nodes) if (e.op_type, e.attribute) == (nodes[guilty].op_type, nodes[guilty].attribute)
    )
    return list(alike) if repeated else [guilty]


def explained(investigator: Investigator, sighting: Sighting) -> Bug | None:
    """ORT's messages quote names, so a failure is blamed and described in the case without them."""
    case, symptom, _ = sighting
    if case.path or node_count(case) > DESCRIBED_NODES:
        return investigator.locate(sighting)
    nameless = anonymous(case)
    seen = symptoms(investigator.examiner.ask(nameless, symptom).evidence) if symptom.words else []
    again = next((each for each in seen if (each.kind, each.target) == (symptom.kind, symptom.target)), None)
    if bug := investigator.locate(Sighting(nameless, replace(again, named=symptom.message)) if again else sighting):
        bug.finding = replace(bug.finding, outline=outline(nameless.model))
    return bug


def is_repeat(bug: Bug, earlier: Bug) -> bool:
    """Two bugs with one culprit and effect are told apart only where each shows in a node of its own."""
    ours, theirs = bug.finding, earlier.finding
    alike = (ours.place, ours.piece) == (theirs.place, theirs.piece) and (
        ours.symptom.kind is theirs.symptom.kind or (ours.symptom.miscomputes and theirs.symptom.miscomputes)
    )
    apart = not ours.optimizers and _is_one_node(bug.case) and _is_one_node(earlier.case)
    return ours.id == theirs.id or (alike and not apart)


def _is_one_node(case: Case) -> bool:
    nodes = [node for node in case.model.graph.node if node.op_type != "Constant"]
    return len(nodes) == 1 and not (subgraphs(nodes[0]) or case.model.functions)
