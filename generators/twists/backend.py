"""Chooses the backend of CUDA's attention kernels. Only a GPU can tell them apart, so only its batches draw this."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ortfuzz.generators.attention_backends import ATTENTION_OPERATORS, BACKENDS, UNBOUND_BACKENDS
from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.graph import Graph
from ortfuzz.generators.twists import Site, Twisted, TwistKind


class Backend(TwistKind, name="backend", weight=0):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        if not graph.settings.cuda_options and any(node.op in ATTENTION_OPERATORS for node in graph.nodes):
            yield from (("", name) for name in UNBOUND_BACKENDS)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        kernel, environment = BACKENDS[how]
        environment = {**graph.settings.environment, **environment}
        settings = replace(graph.settings, cuda_options={"sdpa_kernel": kernel}, environment=environment)
        return Twisted(replace(graph, settings=settings), f"the backend {how}", f"the backend is {how}")
