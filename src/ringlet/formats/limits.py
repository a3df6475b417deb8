"""How much a file may list. It is counted first, so a file past a limit is never decoded."""

MOST_OPERATORS = 100_000
_MOST_TENSORS = 5 * MOST_OPERATORS

# By the schema's name for the list; in all subgraphs together.
MOST_LISTED = {
    "subgraphs": 50_000,
    "operators": MOST_OPERATORS,
    "tensors": _MOST_TENSORS,
    "buffers": _MOST_TENSORS,
    "operator_codes": MOST_OPERATORS,
    "signature_defs": 10_000,
    "metadata": 10_000,
}
