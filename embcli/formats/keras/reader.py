"""A Keras model as a source. An Embedding's table is named as in Keras: `LAYER/embeddings`.

There are two layouts. The older `.h5` keeps each weight under its own name, and the configuration
in an attribute. The newer one numbers a layer's weights, as in `layers/embedding/vars/0`; a
`.keras` file is a zip of such a file, `config.json` and the layers' assets.
"""

import re
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, NoReturn

from embcli.core import dtypes, limits
from embcli.core.contents import Contents, Padding, StoredTensor, matrix_shape
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, to_bytes
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.formats.archives.zips import KERAS_WEIGHTS, Zip
from embcli.formats.keras import hdf5
from embcli.formats.keras.hdf5 import Array
from embcli.formats.keras.layers import KerasLayer, ReadMember, embedding_layers, lookup_vocab
from embcli.formats.text.json_text import parse_json
from embcli.storage.blob import Blob
from embcli.storage.dense import dense_matrix

_NOT_WEIGHTS = ("optimizer", "optimizer_weights", "metrics", "_metrics")
_NUMBERED = r"(?:(.*)/)?vars/(\d+)"
_EXPORT_HDF5 = 'Export its table: numpy.save("table.npy", h5py.File(PATH)[NAME][:])'


class _Weight(NamedTuple):
    array: Array
    name: str
    is_table: bool = False
    layer: KerasLayer | None = None  # for a table, where the configuration describes it

    @property
    def lookup(self) -> KerasLayer | None:
        return self.layer and self.layer.fed_by


def read(file: Blob, options: OpenOptions) -> Contents:
    stored, read_member = _open_parts(file, options)
    listing = hdf5.list_file(stored, _NOT_WEIGHTS)
    config = to_bytes(listing.model_config or "") or read_member("config.json")
    layers = embedding_layers(config and parse_json(config, f"the configuration in {file.name}"))
    if listing.attributes & {"model_config", "keras_version", "layer_names", "layer_names0"}:
        weights = [_named_weight(array, layers) for array in listing.arrays]
    elif all(re.fullmatch(_NUMBERED, array.path, re.DOTALL) for array in listing.arrays):
        weights = [_numbered_weight(array, layers) for array in listing.arrays]
    else:
        raise EmbcliError(f"{file.name} is an HDF5 file, but not a Keras model", _EXPORT_HDF5)
    if not weights:
        raise EmbcliError(
            f"{file.name} is an HDF5 file with no weights in it",
            "If it is a Keras model, build it before you save it.",
        )
    uses = Counter(weight.name for weight in weights)
    weights = [each if uses[each.name] == 1 else _with_full_name(each) for each in weights]
    tensors = {weight.name: _tensor(weight, stored) for weight in weights}
    # The newer layout merges LoRA into the table as it saves. The older one keeps it apart.
    paths = {array.path for array in listing.arrays}
    for each in weights:
        if f"{each.array.path.removesuffix('embeddings')}lora_embeddings_a" in paths:
            refuse = partial(_refuse_lora, each.name, file.name)
            tensors[each.name] = replace(tensors[each.name], open=refuse, open_bytes=None)
    of_tokens = tuple(weight.name for weight in weights if weight.lookup)
    # Each table gets the tokens of the layer that feeds it, and never those of another table.
    for table in (weight for weight in weights if of_tokens and weight.is_table):
        own = cache(partial(_tokens_of, table, read_member, file.name))
        tensors[table.name] = replace(tensors[table.name], read_vocab=own)

    def read_vocab(rows: int | None) -> Vocab:
        only = tensors[of_tokens[0]] if len(of_tokens) == 1 else None
        if only and only.read_vocab and rows in (None, only.shape[0]):
            return only.read_vocab()
        return Vocab()

    return Contents("keras", tensors, read_vocab, looked_up=_candidates(weights), heads=())


def _refuse_lora(table_name: str, file_name: str) -> NoReturn:
    raise EmbcliError(
        f"{quoted(table_name, 200)} in {file_name} has LoRA weights that are not merged into it",
        "Save the model as a .keras file, which merges them.",
    )


def _candidates(weights: list[_Weight]) -> tuple[str, ...]:
    """The tables that a TextVectorization feeds. Failing that, all if a lookup feeds any."""
    fed = {weight.name: weight.lookup.kind for weight in weights if weight.lookup}
    of_text = tuple(name for name, kind in fed.items() if kind == "TextVectorization")
    return of_text or tuple(weight.name for weight in weights if fed and weight.is_table)


def _open_parts(file: Blob, options: OpenOptions) -> tuple[Blob, ReadMember]:
    """The HDF5 file, and the way to the model's other files: in its zip, or else in its folder."""
    archive = Zip(file, options.no_cache) if file.head(2) == b"PK" else None

    def read_member(name: str) -> bytes | None:
        if archive and name in archive.sizes:
            limits.JSON_BYTES.check(archive.sizes[name], f"{name} in {file.name}")
            return archive.read(name)
        if file.file_name == KERAS_WEIGHTS and (sibling := file.sibling(name)):
            limits.JSON_BYTES.check(sibling.size, sibling.name)
            return sibling.read(0, sibling.size)
        return None

    if archive and KERAS_WEIGHTS not in archive.sizes:
        raise EmbcliError(
            f"{file.name} has no {KERAS_WEIGHTS}", f"Leave {option('source_format')} out."
        )
    return archive.member(KERAS_WEIGHTS, has_headers=True) if archive else file, read_member


def _named_weight(array: Array, layers: list[KerasLayer]) -> _Weight:
    """A path holds the top layer's name, and then the weight's own."""
    path = array.path.removeprefix("model_weights/").removesuffix(":0")
    table = re.search(r"([^/]+)/embeddings$", path)
    if not table or len(array.shape) != 2:
        return _Weight(array, path.partition("/")[2] or path)
    # Where two models had a layer of one name, TensorFlow gave the second's weights a number.
    for name in (table[1], re.sub(r"_\d+$", "", table[1])):
        if namesakes := [layer for layer in layers if layer.name == name]:
            is_certain = len(namesakes) == 1 and name in (table[1], path.partition("/")[0])
            return _table(array, table[1], namesakes[0] if is_certain else None)
    return _table(array, table[1], None)


def _numbered_weight(array: Array, layers: list[KerasLayer]) -> _Weight:
    # Keras 2.13 had another name for the list of a model's layers.
    path = array.path.replace("_layer_checkpoint_dependencies/", "layers/")
    owner, _, number = path.rpartition("vars/")
    parents, _, key = owner.rstrip("/").rpartition("/")
    if number != "0" or len(array.shape) != 2:
        return _Weight(array, path)
    for layer in layers:
        if f"{layer.path}/" == owner and array.group_name in (None, layer.name):
            return _table(array, layer.name, layer)
    # In a list of layers, the key is a class's name. Elsewhere it is the owner's attribute.
    if parents.rpartition("/")[2] == "layers":
        is_table, name = "embedding" in key, array.group_name or key
    else:
        is_table = bool(re.search(r"(?i)emb", key) or "embedding" in (array.group_name or ""))
        is_table &= not re.search(r"dense|proj|linear", f"{key} {array.group_name}")
        name = key.lstrip("_")
    return _table(array, name, None) if is_table else _Weight(array, path)


def _table(array: Array, layer_name: str, layer: KerasLayer | None) -> _Weight:
    fits = layer and layer.settings.get("input_dim") == array.shape[0]
    return _Weight(array, f"{layer_name}/embeddings", True, layer if fits else None)


def _with_full_name(weight: _Weight) -> _Weight:
    path = weight.array.path.removeprefix("model_weights/").removesuffix(":0")
    return weight._replace(name=re.sub(r"vars/0$", "embeddings", path) if weight.is_table else path)


def _tensor(weight: _Weight, file: Blob) -> StoredTensor:
    array, where = weight.array, f"{quoted(weight.name, 200)} in {file.name}"

    def stored_bytes() -> Blob:
        return file.part(hdf5.require_plain(array, file.name), array.size)

    def open_matrix() -> Matrix:
        if array.dtype in ("int8", "uint8") and len(array.shape) > 1:
            raise EmbcliError(
                f"{where} is quantised: it holds {array.dtype} codes, which embcli does not decode",
                'Open the model as it was before quantize(), or export: numpy.save("table.npy", '
                "layer(numpy.arange(layer.input_dim)))",
            )
        dtypes.storage_type(array.dtype, where)
        shape = matrix_shape(array.shape)
        return dense_matrix(stored_bytes(), shape, array.dtype, array.big_endian)

    is_one_run = array.offset is not None and not array.big_endian
    masks_zero = weight.layer and weight.layer.settings.get("mask_zero") is True
    return StoredTensor(
        array.shape,
        array.dtype,
        array.size,
        open_matrix,
        stored_bytes if is_one_run else None,
        Padding(0, "the layer's mask_zero") if masks_zero else None,
    )


def _tokens_of(table: _Weight, read_member: ReadMember, name: str) -> Vocab:
    lookup = table.lookup
    return lookup_vocab(lookup, table.array.shape[0], read_member, name) if lookup else Vocab()
