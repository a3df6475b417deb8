"""Models as objects that refer to each other: no indices and no file format."""

from ringlet.graph.dtype import DType
from ringlet.graph.model import Graph, Model, Node, Signature, reachable
from ringlet.graph.port import Port, ports
from ringlet.graph.quantization import Quantization, round_half_away
from ringlet.graph.tensor import Array, Shape, SparseDimension, Sparsity, Tensor

__all__ = [
    "Array",
    "DType",
    "Graph",
    "Model",
    "Node",
    "Port",
    "Quantization",
    "Shape",
    "Signature",
    "SparseDimension",
    "Sparsity",
    "Tensor",
    "ports",
    "reachable",
    "round_half_away",
]
