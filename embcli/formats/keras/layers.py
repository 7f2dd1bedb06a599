"""The Embedding layers in a Keras model's configuration, and the layers that feed them IDs.

The configuration is only data here: no class that it names is imported.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_LOOKUPS = ("TextVectorization", "StringLookup")
_EMBEDDINGS = ("Embedding", "ReversibleEmbedding")
_HANDS_ON_IDS = ("InputLayer", "Reshape", "Flatten", "Identity")


@dataclass(eq=False)
class KerasLayer:
    kind: str
    settings: dict[str, Any]
    path: str  # of its weights and its assets in a .keras file
    fed_by: "KerasLayer | None" = None  # the lookup layer that all of its input comes from

    @property
    def name(self) -> str:
        return str(self.settings.get("name"))


def embedding_layers(model: object) -> list[KerasLayer]:
    found: list[KerasLayer] = []
    if isinstance(model, dict):
        _trace(_layer(model, ""), found)
    return found


def _layer(entry: dict[str, Any], path: str) -> KerasLayer:
    settings = entry.get("config")
    if isinstance(settings, list):  # a Sequential model from before Keras 2.2
        settings = {"layers": settings}
    return KerasLayer(
        str(entry.get("class_name")), settings if isinstance(settings, dict) else {}, path
    )


def _trace(layer: KerasLayer, found: list[KerasLayer]) -> KerasLayer | None:
    """Add the layer's Embeddings to `found`, and return the lookup whose IDs are its output."""
    if layer.kind in _EMBEDDINGS:
        found.append(layer)
    elif layer.kind in _LOOKUPS:
        gives_ids = layer.settings.get("output_mode") == "int" and not layer.settings.get("invert")
        return layer if gives_ids else None
    elif layer.kind in _HANDS_ON_IDS:
        return layer.fed_by
    elif "input_layers" in layer.settings:
        return _trace_graph(layer, found)
    elif "layers" in layer.settings:
        flowing = layer.fed_by
        for _, inner in _layers_in(layer):
            inner.fed_by = flowing if layer.kind == "Sequential" else None
            flowing = _trace(inner, found)
        return flowing if layer.kind == "Sequential" else None
    return None


def _trace_graph(model: KerasLayer, found: list[KerasLayer]) -> KerasLayer | None:
    outputs: dict[str, KerasLayer | None] = {}

    def common_origin(references: object) -> KerasLayer | None:
        origins = {outputs.get(name) for name in _layer_names(references)}
        return origins.pop() if len(origins) == 1 else None

    for entry, inner in _layers_in(model):
        is_input = inner.kind == "InputLayer"
        inner.fed_by = model.fed_by if is_input else common_origin(entry.get("inbound_nodes"))
        outputs[str(entry.get("name", inner.name))] = _trace(inner, found)
    return common_origin(model.settings.get("output_layers"))


def _layers_in(model: KerasLayer) -> Iterator[tuple[dict[str, Any], KerasLayer]]:
    """Keras files a layer under its class, not its name: `embedding`, `embedding_1` and so on."""
    entries, used = model.settings.get("layers"), Counter[str]()
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict):
            kind = str(entry.get("class_name")).rpartition(">")[2]
            key = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()
            numbered = f"{key}_{used[key]}" if used[key] else key
            used[key] += 1
            yield entry, _layer(entry, f"{model.path}/layers/{numbered}".lstrip("/"))


def _layer_names(references: object) -> Iterator[str]:
    """However it is wrapped, a reference to a layer's output is `[name, node, tensor, ...]`."""
    match references:
        case [str() as name, int(), int(), *_]:
            yield name
        case list():
            for each in references:
                yield from _layer_names(each)
        case dict():
            yield from _layer_names(list(references.values()))
