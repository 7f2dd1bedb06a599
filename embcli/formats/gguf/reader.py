"""GGUF, whole or in shards. Quantised rows are decoded by the gguf package, as they are read."""

import re
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.contents import Contents, StoredTensor, Undecoded, matrix_shape
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError, damaged, require_extra
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.gguf.header import GgufHeader, TensorRecord
from embcli.formats.gguf.vocab import read_vocab
from embcli.storage.blob import Blob
from embcli.storage.dense import RecordMatrix, dense_matrix

_TOKEN_TENSOR = "token_embd.weight"
_SHARD_NAME = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.IGNORECASE | re.DOTALL)


class TensorType(NamedTuple):
    name: str
    block_values: int
    block_bytes: int


# By GGUF's type number. Kept here so that a header can be read without the gguf package.
TYPES = {
    0: TensorType("float32", 1, 4),
    1: TensorType("float16", 1, 2),
    2: TensorType("Q4_0", 32, 18),
    3: TensorType("Q4_1", 32, 20),
    6: TensorType("Q5_0", 32, 22),
    7: TensorType("Q5_1", 32, 24),
    8: TensorType("Q8_0", 32, 34),
    10: TensorType("Q2_K", 256, 84),
    11: TensorType("Q3_K", 256, 110),
    12: TensorType("Q4_K", 256, 144),
    13: TensorType("Q5_K", 256, 176),
    14: TensorType("Q6_K", 256, 210),
    15: TensorType("Q8_K", 256, 292),
    16: TensorType("IQ2_XXS", 256, 66),
    17: TensorType("IQ2_XS", 256, 74),
    18: TensorType("IQ3_XXS", 256, 98),
    19: TensorType("IQ1_S", 256, 50),
    20: TensorType("IQ4_NL", 32, 18),
    21: TensorType("IQ3_S", 256, 110),
    22: TensorType("IQ2_S", 256, 82),
    23: TensorType("IQ4_XS", 256, 136),
    24: TensorType("int8", 1, 1),
    25: TensorType("int16", 1, 2),
    26: TensorType("int32", 1, 4),
    27: TensorType("int64", 1, 8),
    28: TensorType("float64", 1, 8),
    29: TensorType("IQ1_M", 256, 56),
    30: TensorType("bfloat16", 1, 2),
    34: TensorType("TQ1_0", 256, 54),
    35: TensorType("TQ2_0", 256, 66),
    39: TensorType("MXFP4", 32, 17),
    40: TensorType("NVFP4", 64, 36),
    41: TensorType("Q1_0", 128, 18),
    42: TensorType("Q2_0", 64, 18),
    43: TensorType("float8_e4m3fn", 1, 1),
}
_MOST_SHARDS = 99_999  # A name has five digits for their number.
# The 1-bit and 2-bit types, with the value of each code. Older gguf packages cannot decode them.
_LEVELS = {"Q1_0": (-1, 1), "Q2_0": (-1, 0, 1, 2)}
# A weight of one of these types is multiplied by the tensor `NAME.scale`, if there is one.
_SCALED_TYPES = ("float8_e4m3fn", "NVFP4")
# Keys that list the tensors which llama.cpp rotates as it runs the model.
_ROTATED_KEYS = ("prism.hadamard.weight_names", "prism.hadamard.inverse_weight_names")
# Input scales that llama.cpp applies to an architecture even when the file does not state them.
_IMPLIED_SETTINGS: dict[str, dict[str, Any]] = {
    "afmoe": {"scale_embedding": True},
    "grok": {"grok.embedding_scale": 78.38367176906169},
    "minicpm": {"minicpm.embedding_scale": 12.0},
    "minicpm3": {"minicpm3.embedding_scale": 12.0},
}


def read(file: Blob, options: OpenOptions) -> Contents:
    shards, missing = _shards(GgufHeader(file))
    tensors: dict[str, StoredTensor] = {}
    for shard in shards:
        for record in shard.tensors:
            if record.name in tensors:
                raise damaged(shard.file.name, f"two tensors are called {quoted(record.name)}")
            tensors[record.name] = _tensor(shard, record)
    if missing:
        absent = f"{file.name} is part of a set that lacks {counted(len(missing), 'shard')}"
        if _TOKEN_TENSOR not in tensors and options.tensor not in tensors:
            raise EmbcliError(
                f"{absent}, and the table is not in the rest",
                "Put all the shards in one folder, with names that end like -00001-of-00003.gguf.",
            )
        warn(f"{absent}, so some tensors or the vocabulary may be missing")
    first = shards[0]
    tensors |= _scaled_weights(tensors)
    for name in tensors.keys() & {name for key in _ROTATED_KEYS for name in first.strings(key)}:
        rotated = Undecoded(None, "the model applies a Hadamard rotation to it")
        tensors[name] = replace(tensors[name], undecoded=rotated)
    config = _config(first, tensors, is_complete=not missing)
    vocab = cache(partial(read_vocab, first))
    token_tensor = _TOKEN_TENSOR if _TOKEN_TENSOR in tensors else None
    return Contents(
        "gguf", tensors, lambda rows: vocab(), token_tensor, config=config, missing_shards=missing
    )


def _config(
    header: GgufHeader, tensors: dict[str, StoredTensor], is_complete: bool
) -> dict[str, Any]:
    """The file's keys, and what they imply under the names that config.json uses."""
    config = dict(header.scalars)
    architecture = config.get("general.architecture")
    if isinstance(architecture, str):
        config = {**_IMPLIED_SETTINGS.get(architecture, {}), **config, "model_type": architecture}
    # A model that predicts tokens and stores no output head uses its token table as the head.
    has_final_norm = "output_norm.weight" in tensors or "dec.output_norm.weight" in tensors
    is_decoder = has_final_norm and config.get(f"{architecture}.attention.causal", True)
    if is_complete and is_decoder and "output.weight" not in tensors:
        config["tie_word_embeddings"] = True
    return config


def _scaled_weights(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    scaled = {}
    for name, weight in tensors.items():
        scale = tensors.get(name.removesuffix("weight") + "scale")
        if scale and weight.dtype in _SCALED_TYPES and prod(scale.shape) == 1:
            from embcli.formats.quantised.matrix import Recipe, decoded_tensor

            dtype = "scaled-" + weight.dtype
            scaled[name] = decoded_tensor(Recipe(dtype, weight.shape, weight, scale))
    return scaled


def _shards(given: GgufHeader) -> tuple[list[GgufHeader], tuple[str, ...]]:
    """The shards that are present, in order, and those that are not. The first has the keys."""
    count = given.scalars.get("split.count")
    if type(count) is not int or count < 2:
        return [given], ()
    if count > _MOST_SHARDS:
        raise damaged(given.file.name, f"it claims to be one of {count:,} shards")
    name = _SHARD_NAME.fullmatch(given.file.file_name or "")
    if not name or int(name[3]) != count:
        others = (each for each in range(count) if each != given.scalars.get("split.no", 0))
        return [given], tuple(f"shard {each + 1}" for each in others)
    shards, missing = [], []
    for number in range(1, count + 1):
        shard_name = f"{name[1]}-{number:05}-of-{name[3]}{name[4]}"
        if shard_name == name[0]:
            shard = given
        elif file := given.file.sibling(shard_name):
            shard = GgufHeader(file)
        else:
            missing.append(shard_name)
            continue
        if (shard.scalars.get("split.no"), shard.scalars.get("split.count")) != (number - 1, count):
            raise EmbcliError(
                f"{shard.file.name} is not shard {number} of {count}",
                "Give the shards their own names.",
            )
        shards.append(shard)
    return shards, tuple(missing)


def _tensor(header: GgufHeader, record: TensorRecord) -> StoredTensor:
    where, shape = f"{quoted(record.name)} in {header.file.name}", record.shape
    kind = TYPES.get(record.type_id)
    # A type we do not know matters only if that tensor is the one asked for.
    if kind is None:
        name = f"GGUF type {record.type_id}"
        return StoredTensor(shape, name, 0, partial(_refuse, where, name, "Upgrade embcli"))
    if (shape[-1] if shape else 1) % kind.block_values:
        raise damaged(header.file.name, f"the rows of {quoted(record.name)} are not whole blocks")
    size = prod(shape) // kind.block_values * kind.block_bytes
    data = header.file.part(header.data_start + record.offset, size)

    def open_matrix() -> Matrix:
        if kind.block_values == 1:
            return dense_matrix(data, matrix_shape(shape), kind.name, header.big_endian)
        if header.big_endian:
            # Some tools swap the bytes of the scales inside a block, and some leave them.
            return _refuse(where, f"big-endian {kind.name}", "Use the little-endian file")
        rows, width = matrix_shape(shape)
        row_bytes = width // kind.block_values * kind.block_bytes
        decode = partial(_dequantise, record.type_id, where, width)
        return RecordMatrix(data, (rows, width), kind.name, row_bytes, decode)

    return StoredTensor(shape, kind.name, size, open_matrix)


def _dequantise(type_id: int, where: str, width: int, records: NDArray[np.uint8]) -> Values:
    if not records.size:
        return np.empty((len(records), width), np.float32)
    name = TYPES[type_id].name
    if name in _LEVELS:
        return _decode_levels(records, TYPES[type_id]).reshape(len(records), width)
    package = require_extra("gguf", "gguf", f"reading {name} values")
    try:
        with np.errstate(all="ignore"):
            # Passed as one long row, because the package loops over rows sixteen at a time.
            values: Values = package.dequantize(
                records.reshape(1, -1), package.GGMLQuantizationType[name]
            )
    except (KeyError, NotImplementedError):
        raise _undecodable(where, name, "Upgrade the gguf package") from None
    return values.reshape(len(records), width)


def _decode_levels(records: NDArray[np.uint8], kind: TensorType) -> Values:
    """Each block is a float16 scale, then one code for each value."""
    from embcli.formats.quantised.matrix import unpack

    levels, blocks = np.array(_LEVELS[kind.name], np.float32), records.reshape(-1, kind.block_bytes)
    scales = blocks[:, :2].copy().view("<f2").astype(np.float32)
    with np.errstate(all="ignore"):
        return unpack(blocks[:, 2:], levels, kind.block_values) * scales


def _refuse(where: str, type_name: str, remedy: str) -> Matrix:
    raise _undecodable(where, type_name, remedy)


def _undecodable(where: str, type_name: str, remedy: str) -> EmbcliError:
    return EmbcliError(
        f"{where} holds {type_name} values, which cannot be decoded",
        f"{remedy}, or use another quantisation of the model.",
    )
