"""Meta's layout: `consolidated.00.pth`, `consolidated.01.pth` and so on, beside `params.json`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import note_guess, warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.core.wording import counted, shape_text
from embcli.sources.folders import Folder
from embcli.sources.models.model import with_model_files
from embcli.sources.split.chunks import GET_ALL, PartFiles
from embcli.sources.split.tensor_parallel import FORMAT, ParallelParts, part_count

_PARAMS = "params.json"
_TABLE, _HEAD = "tok_embeddings.weight", "output.weight"
# The token table's axis differs between releases, and is worked out from its width.
_AXES = {r"(?:output|w[qkv13])\.weight|w[qkv]\.bias": 0, r"w[o2]\.weight": 1}


def read(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    matches = (re.fullmatch(r"consolidated\.(\d\d)\.pth", name) for name in folder.names)
    ranks = [int(match[1]) for match in matches if match]
    found = max(ranks, default=0) + 1
    while folder.has(_part_name(found)):  # where the server gives no listing
        found += 1
    parts = ParallelParts(PartFiles(folder), options)
    present = next((name for name in map(_part_name, range(found)) if folder.has(name)), None)
    tensors = parts.read(present).tensors if present else {}
    if found == 1 and _TABLE not in tensors:
        return None
    params = folder.read_settings(_PARAMS)
    axis, stated = _split_of(tensors, params, folder.name)
    if stated == 1 == found or (stated is None and found == 1 and not params):
        return None
    if stated is None:
        parts_found = counted(found, "part")
        note_guess(f"joined {parts_found}; nothing says that there were no more", folder.name)
    elif found > stated:
        raise EmbcliError(
            f"{folder.name} has {found} parts, but their shapes call for {stated}",
            f"The parts may be from different saves. {GET_ALL}",
        )
    axes = _AXES if axis is None else {re.escape(_TABLE): axis, **_AXES}
    whole = parts.join([*map(_part_name, range(stated or found))], axes)
    return _with_tokenizer(Contents(FORMAT, whole, config=params), folder, options)


def is_part(contents: Contents) -> bool:
    """Whether the shapes in one file show that there are others."""
    return (_split_of(contents.tensors, {}, "the checkpoint")[1] or 1) > 1


def _part_name(rank: int) -> str:
    return f"consolidated.{rank:02}.pth"


def _split_of(
    tensors: Mapping[str, StoredTensor], params: Mapping[str, Any], where: str
) -> tuple[int | None, int | None]:
    """The token table's axis and the number of parts, as far as one part's shapes tell them."""

    def size(name: str, axis: int) -> int | None:
        shape = tensors[name].shape if name in tensors else ()
        return shape[axis] if axis < len(shape) else None

    def stated(key: str) -> int | None:
        return params[key] if type(params.get(key)) is int and params[key] > 0 else None

    rows, width = size(_TABLE, 0), size(_TABLE, 1)
    # The head is split by rows and the last norm is not split, so both show the whole width.
    dim = stated("dim") or size(_HEAD, 1) or size("norm.weight", 0)
    if not (rows and width and dim):
        return None, None
    if dim % width:
        raise EmbcliError(
            f"the parts in {where} hold {shape_text((rows, width))} of a table that is {dim} wide",
            f"The parts and {_PARAMS} may be from different models. {GET_ALL}",
        )
    if width < dim:
        return 1, part_count(dim // width, where)
    if vocab_size := stated("vocab_size"):
        return 0, part_count(-(-vocab_size // rows), where)
    queries = size("layers.0.attention.wq.weight", 0)
    if queries and "head_dim" not in params and dim % queries == 0:
        return 0, part_count(dim // queries, where)
    return 0, None


def _with_tokenizer(weights: Contents, folder: Folder, options: OpenOptions) -> Contents:
    """Some releases keep another format under the name tokenizer.model. IDs work without it."""
    contents = with_model_files(weights, folder, options)

    def read_vocab(rows: int | None) -> Vocab:
        try:
            return contents.read_vocab(rows)
        except EmbcliError as error:
            if folder.has("tokenizer.json") or not folder.read_small("tokenizer.model"):
                raise
            warn(f"going on without tokens, which {option('vocab')} can give: {error.cause}")
            return Vocab()

    return replace(contents, read_vocab=cache(read_vocab))
