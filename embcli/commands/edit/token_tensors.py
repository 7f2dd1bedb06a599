"""The tensors that have a row for each token: tables, output heads and the heads' biases."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal, get_args

from embcli.core import dtypes
from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix
from embcli.core.wording import shape_text
from embcli.sources.models import model_config
from embcli.sources.models.choose import token_candidates
from embcli.sources.models.roles import TensorRoles, module_path
from embcli.storage.blob import Blob
from embcli.storage.dense import dense_matrix
from embcli.storage.scratch import scratch

Kind = Literal["table", "head", "bias"]

_ONE_VOCABULARY = "embcli edits only a model whose tables and head all have the same tokens."
_MORE_TABLES = r"(?:^|\.)embed_tokens_per_layer$"
_MORE_HEADS = r"^decoder$"
# Names that suggest tokens. A vocabulary-sized axis in such a tensor is no coincidence.
_SUGGESTS_TOKENS = r"vocab(?!_transform|_layer_norm)|tok|tid|word|logit|emb\w*$|head$"


@dataclass(frozen=True, eq=False)
class TokenTensor:
    name: str
    kind: Kind
    stored: StoredTensor

    @property
    def rows(self) -> int:
        # A bias may be stored as 1 x tokens.
        return self.stored.shape[-1 if self.kind == "bias" else 0]

    @property
    def width(self) -> int:
        return 1 if self.kind == "bias" else self.stored.shape[1]

    def shape_with(self, rows: int) -> tuple[int, ...]:
        return (*self.stored.shape[:-1], rows) if self.kind == "bias" else (rows, self.width)

    @cached_property
    def bytes(self) -> Blob:
        return bytes_of(self.stored)

    @property
    def matrix(self) -> Matrix:
        return dense_matrix(self.bytes, (self.rows, self.width), self.stored.dtype)


@dataclass(frozen=True)
class TokenTensors:
    each: list[TokenTensor]  # the token table first
    sizes: frozenset[int]  # every number that stands for the vocabulary's size in this model
    says_untied: bool

    @property
    def rows(self) -> int:
        return self.each[0].rows

    @cached_property
    def untied(self) -> frozenset[str]:
        """The heads that are not copies of a table, and their biases. This may read them whole."""
        tables = [] if self.says_untied else [each for each in self.each if each.kind == "table"]
        heads = [
            each.name
            for each in self.each
            if each.kind == "head" and not any(same_bits(each, table) for table in tables)
        ]
        biases = [each.name for each in self.each if each.kind == "bias"]
        return frozenset([*heads, *biases] if heads else ())


def bytes_of(tensor: StoredTensor) -> Blob:
    """The tensor row by row, ready to be read whole. A strided one is first put in that order."""
    if tensor.open_bytes:
        return tensor.open_bytes().for_scanning()
    blocks = (dtypes.encode(block, tensor.dtype).data for _, block in tensor.open().blocks())
    return scratch("a tensor", lambda file: file.writelines(blocks))


def find_token_tensors(contents: Contents, source: str) -> TokenTensors:
    roles = TensorRoles(contents)
    tables = [TokenTensor(name, "table", contents.tensors[name]) for name in _tables(roles, source)]
    rows = tables[0].rows
    _refuse_separate_output(contents.config, rows, source)
    found = {table.name: table for table in tables}
    heads = [] if contents.token_tensor else list(_heads(roles, rows))
    for name in heads:
        found.setdefault(name, TokenTensor(name, "head", contents.tensors[name]))
    biases = set(roles.head_biases(heads))
    for name, stored in contents.tensors.items():
        shape, path = stored.shape, module_path(name)
        is_vector = len(shape) in (1, 2) and prod(shape) == shape[-1]
        if is_vector and name in biases:
            if 2 * shape[-1] > rows:
                found[name] = TokenTensor(name, "bias", stored)
        elif len(shape) == 2 and shape[0] == rows and re.search(_MORE_TABLES, path):
            found[name] = TokenTensor(name, "table", stored)
    for tensor in found.values():
        _require_plain_floats(tensor, source)
    sizes = {tensor.rows for tensor in found.values()}
    sizes |= model_config.vocabulary_sizes(contents.config)
    says_untied = model_config.ties_head(contents.config) is False
    return TokenTensors(list(found.values()), frozenset(sizes), says_untied)


def same_bits(first: TokenTensor, second: TokenTensor) -> bool:
    """Compares everything, but stops at the first difference."""
    if (first.stored.shape, first.stored.dtype) != (second.stored.shape, second.stored.dtype):
        return False
    if first.stored.location and first.stored.location == second.stored.location:
        return True
    return all(a == b for a, b in zip(first.bytes.chunks(), second.bytes.chunks(), strict=True))


def _tables(roles: TensorRoles, source: str) -> list[str]:
    tensors = roles.contents.tensors
    names = [name for name in token_candidates(roles)[0] if len(tensors[name].shape) == 2]
    if not roles.contents.token_tensor:
        names = [name for name in names if roles.role_of(name) in ("token", "head")]
    if not names or not all(tensors[names[0]].shape):
        raise EmbcliError(
            f"{source} has no tensor that embcli is sure is a whole token table",
            f"`embcli info {source}` lists its tensors, and `embcli check` looks for damage.",
        )
    for name in names:
        if tensors[name].shape[0] != tensors[names[0]].shape[0]:
            raise EmbcliError(
                f"{source} has two vocabularies: {quoted(names[0], 200)} and {quoted(name, 200)} "
                "differ in their number of rows",
                _ONE_VOCABULARY,
            )
    return sorted(names, key=lambda name: name.count("."))


def _refuse_separate_output(config: Mapping[str, Any], rows: int, source: str) -> None:
    input_sizes = {rows, model_config.setting(config, "vocab_size", int)}
    if model_config.head_shortfall(config) or model_config.output_sizes(config) - input_sizes:
        raise EmbcliError(
            f"{source} has two vocabularies: by design, its output differs in size from its input",
            _ONE_VOCABULARY,
        )


def _heads(roles: TensorRoles, rows: int) -> Iterator[str]:
    """By name only, never by shape alone. A head that was not resized may have too few rows."""
    for name, tensor in roles.contents.tensors.items():
        is_named = roles.role_of(name) == "head" or re.search(_MORE_HEADS, module_path(name))
        if is_named and len(tensor.shape) == 2 and 2 * tensor.shape[0] > rows:
            yield name


def _require_plain_floats(tensor: TokenTensor, source: str) -> None:
    if tensor.stored.dtype not in get_args(dtypes.CastName):
        raise EmbcliError(
            f"{quoted(tensor.name, 200)} in {source} holds {tensor.stored.dtype} values, and "
            "embcli cannot make new rows of that type",
            "Edit a copy in float32, float16 or bfloat16.",
        )


def refuse_unknown_tensors(contents: Contents, known: TokenTensors, tokens: int, name: str) -> None:
    """Any other tensor with an axis of the vocabulary's size would fall out of step with it."""
    numbers = list(_numbers_in(contents.config))
    sizes = {*known.sizes, tokens} | {n for key, n in numbers if key.startswith("vocab_size")}
    sizes -= {0, 1}
    # In a small model, a layer's width may equal the vocabulary's size by coincidence.
    widths = {
        factor * number
        for key, number in numbers
        if re.search(r"size|dim|embd|inner|position|ctx|^d_", key) and "vocab" not in key
        for factor in (1, 2, 3, 4)
    }
    roles, understood = TensorRoles(contents), {tensor.name for tensor in known.each}
    for each, tensor in contents.tensors.items():
        axes = sizes.intersection(tensor.shape)
        if each in understood or not axes:
            continue
        role = roles.role_of(each)
        is_unrelated = role in ("position", "type", "patch", "query") or (
            axes <= widths and not re.search(_SUGGESTS_TOKENS, module_path(each))
        )
        if not is_unrelated:
            raise EmbcliError(
                f"{quoted(each, 200)} in {name} has the shape {shape_text(tensor.shape)}, so it "
                "seems to hold something for each token, and embcli does not know what",
                "Resize this model with its own code. embcli can still rename its tokens.",
            )


def _numbers_in(config: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _numbers_in(value)
        elif type(value) is int:
            yield key, value
