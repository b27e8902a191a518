"""Products of matrices."""

from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Broadcast


@operator("Gemm")
def gemm(n: Node) -> None:
    n.assume(n.opset < 29)
    a = n.tensor("A", (ANY, ANY))
    rows, inner = a[::-1] if n.flag("transA") else a
    columns = n.tensor("B", (ANY, inner))[0] if n.flag("transB") else n.tensor("B", (inner, ANY))[1]
    n.tensor("C", Broadcast((rows, columns), one_way=True))
    for name in ("alpha", "beta"):
        n.argument(name, 2.0, 0.0, -1.0, 0.5)


@operator("com.microsoft.CDist")
def pairwise_distances(n: Node) -> None:
    a = n.tensor(0, (ANY, ANY))
    b = n.tensor(1, (ANY, a[1]))
    n.argument("metric", "sqeuclidean", "euclidean")
    n.output(0, (a[0], b[0]))
