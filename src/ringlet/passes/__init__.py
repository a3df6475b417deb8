"""Rewrites of verified graphs. Those of single nodes are imported only when they are to run."""

from collections.abc import Collection

from ringlet.graph import Graph
from ringlet.passes.folding import fold_constants, remove_dead_nodes
from ringlet.passes.inlining import inline_calls


def optimize(graph: Graph) -> None:
    """What the compiler does to every graph. Every value is computed as before."""
    from ringlet.passes.editing import rewrite_graph
    from ringlet.passes.recipes import FOR_COMPILING
    from ringlet.passes.weights import absorb_dequantizing

    inline_calls(graph)
    absorb_dequantizing(graph)
    for subgraph in dict.fromkeys(sub for node in graph.nodes for sub in node.subgraphs()):
        optimize(subgraph)
    remove_dead_nodes(graph)
    fold_constants(graph)
    rewrite_graph(graph, FOR_COMPILING)


def fuse_layers(graph: Graph, names: Collection[str] = ()) -> None:
    """What the quantizer does to a resolved float graph. It keeps the layers of these names.

    Inputs and outputs keep their identity, and a fused layer takes the name of its last part.
    """
    from ringlet.passes.editing import rewrite_graph
    from ringlet.passes.recipes import FOR_QUANTIZING

    lost = set(names)
    if lost:
        rewrite_graph(trial := graph.copy(), FOR_QUANTIZING)
        # A name that has passed to a reshape or a transpose no longer names its layer.
        layers = trial.producers().items()
        lost -= {
            each.name for each, node in layers if node.operator not in ("RESHAPE", "TRANSPOSE")
        }
    frozen = [node for tensor, node in graph.producers().items() if tensor.name in lost]
    rewrite_graph(graph, FOR_QUANTIZING, frozen)
