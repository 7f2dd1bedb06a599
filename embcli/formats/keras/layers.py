"""The Embedding layers in a Keras model's configuration, and the layers that give them tokens.

The configuration is only data here: no class that it names is imported.
"""

import json
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from embcli.core import limits
from embcli.core.escapes import from_bytes, quoted
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer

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


_STANDARDISATIONS = (None, "lower", "strip_punctuation", "lower_and_strip_punctuation")

# Gives the bytes of another file of the model, or None if it has no such file.
ReadMember = Callable[[str], bytes | None]


def lookup_vocab(lookup: KerasLayer, rows: int, read_member: ReadMember, source: str) -> Vocab:
    """Empty, with a warning, unless the tokens are in the file and fit what it says of them."""
    settings, origin = lookup.settings, f"the layer {quoted(lookup.name)}"
    # TextVectorization has no such settings, and always uses these values.
    mask, unknown = settings.get("mask_token", ""), settings.get("oov_token", "[UNK]")
    unknowns = settings.get("num_oov_indices", 1)
    tokens = None
    if type(unknowns) is int and 0 <= unknowns <= min(rows, limits.TOKEN_ID.most):
        reserved = [*([] if mask is None else [mask]), *[unknown] * unknowns]
        tokens = _stored_tokens(lookup, reserved, read_member)
    if tokens is None:
        fault = "are not in the file"
    elif len(tokens) > rows:
        fault = f"do not fit: {counted(len(tokens), 'token')} for {counted(rows, 'row')}"
    elif settings.get("vocabulary_size") not in (None, len(tokens)):
        fault = "are not as many as its configuration says"
    else:
        limits.TOKEN_BYTES.check(max(map(len, tokens), default=0), source)
        return Vocab(
            TokenList(tokens),
            f"{origin} in {source}",
            _tokenizer(lookup, tokens, source) if unknowns == 1 else None,
            special_ids=frozenset(range(len(reserved))),
            # Among several rows for unknown tokens, Keras chooses by a hash.
            declared_unknown_id=len(reserved) - 1 if unknowns == 1 else None,
            declared_spelling="plain",
        )
    warn(f"the tokens of {origin} {fault}, so none are used; pass {option('vocab')}", source)
    return Vocab()


def _tokenizer(lookup: KerasLayer, tokens: list[str], source: str) -> JsonTokenizer | None:
    """A TextVectorization's own steps, unless they are custom functions or make n-grams."""
    settings = lookup.settings
    standardize, split = settings.get("standardize"), settings.get("split")
    is_usual = standardize in _STANDARDISATIONS and split == "whitespace"
    if lookup.kind != "TextVectorization" or not is_usual or settings.get("ngrams"):
        return None
    steps = str(standardize)
    # TensorFlow lowers the case of ASCII letters only.
    changes = {letter: letter.lower() for letter in string.ascii_uppercase if "lower" in steps}
    changes |= {mark: "" for mark in string.punctuation if "strip_punctuation" in steps}
    normalizers = [
        {"type": "Replace", "pattern": {"String": old}, "content": new}
        for old, new in changes.items()
    ]
    spaces = {"pattern": {"Regex": r"[ \t-\r]+"}, "behavior": "Removed", "invert": False}

    def to_json() -> str:
        ids = {token: token_id for token_id, token in enumerate(tokens)}
        model = {"type": "WordLevel", "vocab": ids, "unk_token": tokens[1]}
        normalizer = {"type": "Sequence", "normalizers": normalizers}
        splitter = {"type": "Split", **spaces}
        return json.dumps({"normalizer": normalizer, "pre_tokenizer": splitter, "model": model})

    return JsonTokenizer(to_json, source)


def _stored_tokens(
    lookup: KerasLayer, reserved: list[Any], read_member: ReadMember
) -> list[str] | None:
    """A list that was given is in the configuration. One that `adapt` found is an asset."""
    given = _unwrapped(lookup.settings.get("vocabulary"))
    if isinstance(given, list):
        tokens = list(map(_unwrapped, given))
    elif (text := read_member(f"assets/{lookup.path}/vocabulary.txt")) is not None:
        tokens = re.split(r"\r?\n", from_bytes(text))
    else:
        return None
    tokens = tokens if tokens[: len(reserved)] == reserved else reserved + tokens
    return tokens if all(isinstance(token, str) for token in tokens) else None


def _unwrapped(value: Any) -> Any:
    match value:
        case {"class_name": "__numpy__" | "__tensor__" | "__bytes__", "config": {"value": inner}}:
            return inner
    return value
