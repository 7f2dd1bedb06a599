"""The tagger that `train` keeps beside a saved table: its layers and the names of its tags."""

import json

from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.table import Table
from embcli.core.wording import shape_text
from embcli.formats.safetensors import saved
from embcli.formats.text.json_text import parse_json
from embcli.nn.tagger_shape import MOST_LAYERS, TaggerShape, TrainedTagger

_KEY = "embcli.tagger"
_PREFIX = "tagger."
_NEXT_WORD = "next-word"


def describe(tagger: TrainedTagger) -> tuple[dict[str, Values], dict[str, str]]:
    """The tensors and the metadata to store."""
    facts = {
        "layers": tagger.shape.layers,
        "bidirectional": tagger.shape.bidirectional,
        "tags": list(tagger.tag_names),
    }
    facts |= {"task": _NEXT_WORD} if tagger.guesses_next_word else {}
    tensors = {_PREFIX + name: values for name, values in tagger.weights.items()}
    return tensors, {_KEY: json.dumps(facts)}


def has_tagger(table: Table) -> bool:
    return _KEY in table.contents.metadata and table.origin.tensor == saved.WEIGHT


def restore(table: Table) -> TrainedTagger:
    """The tagger of a table that has one."""
    shape, tag_names, task = _description(table)
    tensors, wanted = table.contents.tensors, shape.tensor_shapes
    for name, size in wanted.items():
        stored = tensors.get(_PREFIX + name)
        if stored is None or stored.shape != size or "float" not in stored.dtype:
            raise _damaged(table, f"it lacks {_PREFIX}{name} as {shape_text(size)} floats")
    if sum(name.startswith(_PREFIX) for name in tensors) != len(wanted):
        raise _damaged(table, "it has more layers than its description says")
    weights = {name: tensors[_PREFIX + name].to_array() for name in wanted}
    return TrainedTagger(shape, tag_names, weights, task == _NEXT_WORD)


def _description(table: Table) -> tuple[TaggerShape, list[str], object]:
    try:
        facts = parse_json(table.contents.metadata[_KEY].encode(errors="replace"), _KEY)
    except EmbcliError:
        facts = None
    match facts:
        case {"layers": int(layers), "bidirectional": bool(both_ways), "tags": [*names]} if (
            1 <= layers <= MOST_LAYERS and names and all(isinstance(name, str) for name in names)
        ):
            return (
                TaggerShape(table.dim, len(names), int(layers), both_ways),
                names,
                facts.get("task"),
            )
    raise _damaged(table, "its description cannot be read")


def _damaged(table: Table, fault: str) -> EmbcliError:
    return EmbcliError(
        f"{table.origin.source} holds a damaged tagger: {fault}",
        "Train it again, or restore it from a copy.",
    )
