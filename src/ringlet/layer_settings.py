"""Choosing a precision for some layers, in Python or in ONE's quant_config JSON."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ringlet.errors import OptionError
from ringlet.files import StrPath, read_settings, replacing
from ringlet.graph import Model, Node
from ringlet.schemes import INT16, SCHEMES, Granularity, Precision
from ringlet.text import counted, one_of, printable, quoted, suggestion

FLOAT = "float32"
# A model's output keeps its name when it is converted. Its layer's own result then ends in this.
UNCONVERTED = "_Unconverted"
# Where an operator was quantized in parts, this and a number follow the layer's name.
PART = "_Part"

_LAYER_KEYS = ("name", "names", "pattern", "operator", "dtype", "granularity", "weights")


@dataclass(frozen=True, kw_only=True)
class LayerSetting:
    """A precision for the layers that meet every condition given. A later setting prevails."""

    # A layer's name is that of an output tensor.
    name: str | None = None
    names: Sequence[str] = ()
    # A glob over names, such as "decoder/*".
    pattern: str | None = None
    # An operator's name in the schema, such as "SOFTMAX".
    operator: str | None = None
    # A scheme, or "float32". What is None here follows the model's default.
    dtype: str | None = None
    granularity: str | None = None
    weights: str | None = None
    # Other converters' names for the same layers. Exactly one set of names must fit the model.
    alternates: Sequence[Sequence[str]] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.names, list | tuple):
            raise OptionError(f"names is {self.names!r}; give a list of names")
        texts = [self.name, self.pattern, self.operator, self.dtype, self.granularity, self.weights]
        for text in [*texts, *self.names, *(name for each in self.alternates for name in each)]:
            if not isinstance(text, str | None):
                raise OptionError(f"a layer setting holds {text!r}; expected text")
        if not (self._names or self.pattern or self.operator):
            raise OptionError("a layer setting chooses nothing; give a name, pattern or operator")
        if not (self.dtype or self.granularity or self.weights):
            raise OptionError("a layer setting sets nothing; give a dtype, granularity or weights")
        if self.dtype not in (None, FLOAT, *SCHEMES):
            raise OptionError(f"dtype is {self.dtype!r}; choose {one_of([*SCHEMES, FLOAT])}")
        if self.granularity is not None:
            Granularity.named(self.granularity)

    @property
    def _names(self) -> tuple[str, ...]:
        return (*self.names,) if self.name is None else (self.name, *self.names)

    def precision(self, default: Precision) -> Precision | None:
        if self.dtype == FLOAT:
            return None
        scheme = SCHEMES[self.dtype] if self.dtype else default.scheme
        if scheme not in default.scheme.family:
            raise OptionError(
                f"a layer cannot be {scheme}, which is {scheme.origin}'s scheme, in a model that "
                f"is {default.scheme}; choose {one_of([*default.scheme.family, FLOAT])}"
            )
        inherited = Granularity.CHANNEL if scheme is INT16 else default.granularity
        weights = self.weights or (default.weights if default.has_int4_weights else None)
        return Precision.named(scheme.name, self.granularity or inherited, weights)

    def select(self, layers: Mapping[str, list[Node]]) -> list[Node]:
        """Those of the layers, listed by name, that the setting is for. None is an error."""
        names = self._names_in(layers) if self._names else list(layers)
        if self.pattern is not None:
            matching = [name for name in names if fnmatchcase(name, self.pattern)]
            if not matching:
                remedy = _suggestion(self.pattern, names)
                raise OptionError(f"the pattern {quoted(self.pattern)} matches no layer; {remedy}")
            names = matching
        nodes = list(dict.fromkeys(node for name in names for node in layers[name]))
        if self.operator is None:
            return nodes
        wanted = _plain(self.operator)
        if chosen := [node for node in nodes if _plain(node.operator) == wanted]:
            return chosen
        present = sorted({printable(node.operator) for node in nodes}) or ["nothing"]
        raise OptionError(f"no layer is a {quoted(self.operator)}; choose {one_of(present)}")

    def _names_in(self, layers: Mapping[str, list[Node]]) -> list[str]:
        candidates = dict.fromkeys([self._names, *map(tuple, self.alternates)])
        fitting = [names for names in candidates if all(name in layers for name in names)]
        if not fitting:
            unknown = next(name for name in self._names if name not in layers)
            raise OptionError(
                f"no layer is named {quoted(unknown)}; {_suggestion(unknown, layers)}"
            )
        if len(fitting) > 1:
            raise OptionError(
                f"both {quoted(', '.join(fitting[0]))} and its alternate "
                f"{quoted(', '.join(fitting[1]))} are in the model; remove one from the settings"
            )
        for name in fitting[0]:
            if len(layers[name]) > 1:
                raise OptionError(
                    f"{counted(len(layers[name]), 'layer')} are named {quoted(name)}; "
                    "choose them all with a pattern, or give them different names"
                )
        return list(fitting[0])


@dataclass(frozen=True)
class LayerSettings:
    """A quant_config: settings for layers, and defaults for where the caller gives none."""

    layers: Sequence[LayerSetting] = ()
    dtype: str | None = None
    granularity: str | None = None

    @staticmethod
    def of(source: LayerSource) -> LayerSettings:
        if isinstance(source, LayerSettings):
            return source
        if isinstance(source, str | os.PathLike):
            return LayerSettings.load(source)
        if isinstance(source, Mapping):
            return _parse(source)
        if isinstance(source, LayerSetting):
            return LayerSettings((source,))
        if not isinstance(source, Iterable | None):
            raise OptionError(f"layers is {source!r}; give a list of LayerSetting, or a path")
        settings = source or ()
        return LayerSettings([s if isinstance(s, LayerSetting) else _layer(s) for s in settings])

    @staticmethod
    def load(path: StrPath) -> LayerSettings:
        return read_settings(path, _parse)

    def save(self, path: StrPath) -> None:
        layers = [
            {key: getattr(layer, key) for key in _LAYER_KEYS if getattr(layer, key)}
            | ({"alternate": dict(enumerate(layer.alternates))} if layer.alternates else {})
            for layer in self.layers
        ]
        defaults = {
            "default_quantization_dtype": self.dtype,
            "default_granularity": self.granularity,
        }
        config = {key: value for key, value in defaults.items() if value} | {"layers": layers}
        with replacing(path) as file:
            file.write(json.dumps(config, indent=2).encode() + b"\n")

    def default(
        self, dtype: str | None = None, granularity: str | None = None, weights: str | None = None
    ) -> Precision:
        """The precision of the other layers: the caller's, or the file's, or int8 per channel."""
        granularity = granularity or self.granularity or Granularity.CHANNEL
        return Precision.named(dtype or self.dtype or "int8", granularity, weights)

    def resolve(self, model: Model, default: Precision) -> dict[Node, Precision | None]:
        """The precision of each layer that has a setting; None where it is to stay in float."""
        return {node: each.precision(default) for node, each in self.prevailing(model).items()}

    def prevailing(self, model: Model) -> dict[Node, LayerSetting]:
        """The last setting for each layer that has any."""
        layers: defaultdict[str, list[Node]] = defaultdict(list)
        for graph in model.graphs:
            results = {tensor.name for tensor in graph.producers()}
            for node in graph.nodes:
                for name in dict.fromkeys(tensor.name for tensor in node.outputs):
                    if name + UNCONVERTED not in results:
                        layers[name.removesuffix(UNCONVERTED)].append(node)
        chosen = {node: setting for setting in self.layers for node in setting.select(layers)}
        for name, parts in layers.items():
            wholes = layers.get(name.rpartition(PART)[0], []) if PART in name else []
            chosen |= {part: chosen[node] for node in wholes if node in chosen for part in parts}
        return chosen


LayerSource = (
    LayerSettings
    | LayerSetting
    | Iterable[LayerSetting | Mapping[str, Any]]
    | Mapping[str, Any]
    | StrPath
    | None
)


def _plain(operator: str) -> str:
    """ONE writes Conv2D where the schema has CONV_2D."""
    return operator.replace("_", "").lower()


def _suggestion(name: str, names: Collection[str]) -> str:
    return (
        suggestion(name, names)
        or "a layer has the name of its output tensor, which `ringlet inspect` shows"
    )


def _check_keys(value: Any, what: str, keys: Sequence[str]) -> None:
    if not isinstance(value, Mapping):
        raise OptionError(f"{what} is {printable(repr(value))[:80]}; expected an object")
    for key in value:
        if key not in keys:
            raise OptionError(f"{what} has the key {quoted(str(key))}; expected {one_of(keys)}")


def _parse(config: Any) -> LayerSettings:
    # ONE's solver also records the path of the model.
    keys = ("default_quantization_dtype", "default_granularity", "layers", "model_path")
    _check_keys(config, "the configuration", keys)
    layers = config.get("layers") or []
    if not isinstance(layers, list | tuple):
        raise OptionError('"layers" is not a list; put its entries in square brackets')
    return LayerSettings([_layer(layer) for layer in layers], *map(config.get, keys[:2]))


def _layer(entry: Any) -> LayerSetting:
    _check_keys(entry, "a layer", (*_LAYER_KEYS, "alternate"))
    fields = {key: entry[key] for key in _LAYER_KEYS if key in entry}
    names = LayerSetting(**fields)._names
    alternates: list[Any]
    # ONE has had two forms: lists of names under any keys, and a list of renamings.
    match entry.get("alternate", []):
        case {**sets} if all(isinstance(each, list) for each in sets.values()):
            alternates = list(sets.values())
        case [*renamings] if all(isinstance(each, Mapping) for each in renamings):
            alternates = [[each.get(name, name) for name in names] for each in renamings]
        case _:
            raise OptionError('"alternate" is malformed; expected a list of {name: other name}')
    return LayerSetting(**fields, alternates=alternates)
