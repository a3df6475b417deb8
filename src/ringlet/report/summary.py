"""What a model or an engine holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ringlet.report.terminal import Cell, amount, facts, joined, size, styled, table, typed
from ringlet.summary import GraphSummary, Summary, TensorSummary
from ringlet.text import counted

if TYPE_CHECKING:
    from ringlet.runtime import Engine


def summary_lines(summary: Summary, name: str = "model", with_layers: bool = True) -> list[Cell]:
    traits = [summary.format, summary.file_bytes and size(summary.file_bytes)]
    traits.append(counted(sum(summary.operators.values()), "operator"))
    title = joined(styled(name, "bold"), "  ", ", ".join(str(each) for each in traits if each))
    lines: list[Cell] = [title, *facts(_facts(summary))]
    for number, graph in enumerate(summary.subgraphs):
        keys = [f"signature {each.key}" for each in summary.signatures if each.subgraph == number]
        heading = joined(styled(f"subgraph {number}", "bold"), "  ", ", ".join(keys) or graph.name)
        lines += ["", heading, *table(_ports(summary, number), "<<<<")]
        if with_layers and graph.layers:
            header = ("#", "operator", "output", "scale", "zero", "constants", "name")
            lines += ["", *table(_layers(graph), "><<>>><", header)]
    return lines


def engine_lines(engine: Engine) -> list[Cell]:
    machine = f"{engine.isa}, {counted(engine.threads, 'thread')}"
    rows: list[tuple[str, Cell]] = [("machine", machine), ("arena", size(engine.arena_bytes))]
    for kind, ports in (("input", engine.inputs), ("output", engine.outputs)):
        for port in ports:
            form = styled(typed(port.dtype, port.shape_signature), "cyan")
            rows.append((kind, joined(port.name, "  ", form, f"  {port.quant or ''}".rstrip())))
    rows.append(("signatures", ", ".join(engine.signatures)))
    rows.append(("state", "kept between inferences" * engine.is_stateful))
    return [styled("engine", "bold"), *facts(rows)]


def _facts(summary: Summary) -> Iterator[tuple[str, str]]:
    values = ", ".join(
        f"{amount(count)} {dtype}" for dtype, count in summary.constant_values.items()
    )
    yield "operators", ", ".join(f"{count} {name}" for name, count in summary.operators.items())
    yield "constants", values and f"{size(summary.constant_bytes)}: {values}"
    yield "description", summary.description
    yield "metadata", ", ".join(summary.metadata)
    yield "appended", size(summary.appendix_bytes) if summary.appendix_bytes else ""


def _ports(summary: Summary, number: int) -> Iterator[list[Cell]]:
    graph = summary.subgraphs[number]
    signatures = [each for each in summary.signatures if each.subgraph == number]
    for kind, tensors, names in (
        ("input", graph.inputs, [each.inputs for each in signatures]),
        ("output", graph.outputs, [each.outputs for each in signatures]),
    ):
        aliases = {tensor: alias for each in names for alias, tensor in each.items()}
        for tensor in tensors:
            alias, (scale, zero_point) = aliases.get(tensor.name, tensor.name), _parameters(tensor)
            yield [
                styled(kind, "dim"),
                alias if alias == tensor.name else f"{alias} ({tensor.name})",
                styled(typed(tensor.dtype, tensor.shape), "cyan"),
                f"scale {scale}, zero point {zero_point}" if zero_point else scale,
            ]


def _layers(graph: GraphSummary) -> Iterator[list[Cell]]:
    for index, layer in enumerate(graph.layers):
        activation = layer.options.get("fused_activation_function", "NONE")
        operator = joined(layer.operator, styled(f" {activation}" * (activation != "NONE"), "dim"))
        head: list[Cell] = [styled(index, "dim"), operator]
        constants = size(layer.constant_bytes) if layer.constant_bytes else ""
        for output in layer.outputs:
            form = styled(typed(output.dtype, output.shape), "cyan")
            yield [*head, form, *_parameters(output), constants, output.name]
            head, constants = ["", ""], ""
        if not layer.outputs:
            yield [*head, "", "", "", constants, ""]


def _parameters(tensor: TensorSummary) -> tuple[str, str]:
    if len(tensor.scales) == len(tensor.zero_points) == 1:
        return f"{tensor.scales[0]:.6g}", str(tensor.zero_points[0])
    return counted(len(tensor.scales), "scale") if tensor.scales else "", ""
