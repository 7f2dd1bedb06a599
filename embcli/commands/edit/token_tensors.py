"""The tensors that have a row for each token: tables, output heads and the heads' biases."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal, get_args

from embcli.commands.edit.plan import Plan
from embcli.core import dtypes
from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix
from embcli.core.wording import shape_text
from embcli.sources.models import layouts, model_config
from embcli.sources.models.choose import token_candidates
from embcli.sources.models.inventory import loads_tied
from embcli.sources.models.roles import TensorRoles, has_part, module_path
from embcli.storage.blob import Blob
from embcli.storage.dense import dense_matrix
from embcli.storage.scratch import scratch

# "columns" is a part of a head that has a column, not a row, for each token. So has a bias.
Kind = Literal["table", "head", "bias", "columns"]

_ONE_VOCABULARY = "embcli edits only a model whose tables and head all have the same tokens."
# Names that suggest tokens. A vocabulary-sized axis in such a tensor is no coincidence.
_SUGGESTS_TOKENS = r"vocab(?!_transform|_layer_norm)|tok|tid|word|logit|emb\w*$|head$"


@dataclass(frozen=True, eq=False)
class TokenTensor:
    name: str
    kind: Kind
    stored: StoredTensor
    is_unpadded: bool = False  # By design, it lacks the rows that only pad the table.

    @property
    def is_by_column(self) -> bool:
        return self.kind in ("bias", "columns")

    @property
    def rows(self) -> int:
        return self.stored.shape[-1 if self.is_by_column else 0]

    @property
    def width(self) -> int:
        return prod(self.stored.shape[:-1]) if self.is_by_column else self.stored.shape[1]

    def rows_after(self, plan: Plan) -> int:
        return (plan.output_rows if self.is_unpadded else None) or plan.rows

    def shape_after(self, plan: Plan) -> tuple[int, ...]:
        rows = self.rows_after(plan)
        return (*self.stored.shape[:-1], rows) if self.is_by_column else (rows, self.width)

    @cached_property
    def bytes(self) -> Blob:
        """Token by token, however it is stored."""
        stored = bytes_of(self.stored)
        if self.kind != "columns":
            return stored
        bits = dtypes.STORAGE[self.stored.dtype]
        turned = stored.array(0, self.width * self.rows, bits).reshape(self.width, self.rows).T
        return scratch("a tensor", lambda file: file.writelines([turned.tobytes()]))

    @property
    def matrix(self) -> Matrix:
        return dense_matrix(self.bytes, (self.rows, self.width), self.stored.dtype)


@dataclass(frozen=True)
class TokenTensors:
    each: list[TokenTensor]  # the token table first
    sizes: frozenset[int]  # every number that stands for the vocabulary's size in this model
    contents: Contents
    unpadded_rows: int | None  # how many tokens the model predicts, if that is fewer than `rows`

    @property
    def rows(self) -> int:
        return self.each[0].rows

    @cached_property
    def untied(self) -> frozenset[str]:
        """The head and its bias, unless it is tied to a table. This may read them whole."""
        names = {kind: [t.name for t in self.each if t.kind == kind] for kind in get_args(Kind)}
        if not names["head"] or any(
            loads_tied(self.contents, table) is not False for table in names["table"]
        ):
            return frozenset()
        return frozenset([*names["head"], *names["bias"], *names["columns"]])


def bytes_of(tensor: StoredTensor) -> Blob:
    """The tensor row by row, ready to be read whole. A strided one is first put in that order."""
    if tensor.open_bytes:
        return tensor.open_bytes().for_scanning()
    blocks = (dtypes.encode(block, tensor.dtype).data for _, block in tensor.open().blocks())
    return scratch("a tensor", lambda file: file.writelines(blocks))


def find_token_tensors(contents: Contents, source: str, keeps_tokens: bool = False) -> TokenTensors:
    roles = TensorRoles(contents)
    tables = [TokenTensor(name, "table", contents.tensors[name]) for name in _tables(roles, source)]
    rows = tables[0].rows
    unpadded = model_config.setting(contents.config, layouts.UNPADDED_SIZE_KEY, int)
    unpadded = unpadded if unpadded and 0 < unpadded < rows else None
    if not keeps_tokens:
        _refuse_separate_output(contents.config, {rows, unpadded}, source)
    found = {table.name: table for table in tables}
    heads = [] if contents.token_tensor else list(_heads(roles, tables))
    for name in heads:
        stored = contents.tensors[name]
        found.setdefault(name, TokenTensor(name, "head", stored, stored.shape[0] == unpadded))
    biases = set(roles.head_biases(heads))
    for name, stored in contents.tensors.items():
        shape, path = stored.shape, module_path(name)
        is_vector = len(shape) in (1, 2) and prod(shape) == shape[-1]
        if is_vector and (name in biases or re.search(layouts.LOGIT_SCALES, path)):
            if 2 * shape[-1] > rows or shape[-1] == unpadded:
                found[name] = TokenTensor(name, "bias", stored, shape[-1] == unpadded)
        elif len(shape) == 2 and shape[0] == rows and re.search(layouts.MORE_TOKEN_TABLES, path):
            found[name] = TokenTensor(name, "table", stored)
        elif len(shape) == 2 and 2 * shape[1] > rows and re.search(layouts.HEAD_COLUMNS, path):
            found[name] = TokenTensor(name, "columns", stored)
    for tensor in found.values():
        _require_plain_floats(tensor, source)
    sizes = {tensor.rows for tensor in found.values()}
    sizes |= model_config.vocabulary_sizes(contents.config)
    return TokenTensors(list(found.values()), frozenset(sizes), contents, unpadded)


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


def _refuse_separate_output(config: Mapping[str, Any], rows: set[int | None], source: str) -> None:
    input_sizes = {*rows, model_config.setting(config, "vocab_size", int)}
    if model_config.head_shortfall(config) or model_config.output_sizes(config) - input_sizes:
        raise EmbcliError(
            f"{source} has two vocabularies: by design, its output differs in size from its input",
            _ONE_VOCABULARY,
        )


def _heads(roles: TensorRoles, tables: list[TokenTensor]) -> Iterator[str]:
    """Those that are safe to resize: a tensor's shape alone may be a coincidence."""
    config, rows = roles.contents.config, tables[0].rows
    for name in roles.heads(table.name for table in tables):
        size = roles.contents.tensors[name].shape[0]
        if size != rows and has_part(name, layouts.HEAD_OF_OTHER_TOKENS):
            continue
        is_named = roles.role_of(name) == "head" or re.search(
            layouts.LIKE_A_HEAD, module_path(name)
        )
        # A head that was not resized has too few rows.
        if is_named and (2 * size > rows or size in model_config.output_sizes(config)):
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
    numbers = [(key, n) for key, n in _settings_in(contents.config) if type(n) is int]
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


def refuse_fixed_ids(contents: Contents, plan: Plan, name: str) -> None:
    """Refuse to change the IDs, or how many there are, if the model computes with those numbers."""
    if why := why_ids_are_fixed(contents, plan):
        raise EmbcliError(
            f"cannot {'add rows to' if plan.kept is None else 'trim'} {name}: {why}, so its "
            "outputs would change",
            "embcli can still rename its tokens, and reinitialise their rows.",
        )


def why_ids_are_fixed(contents: Contents, plan: Plan) -> str | None:
    moves = plan.kept is not None
    adds = bool(plan.ids_with_new_rows)
    if not (moves or adds or plan.rows != plan.old_rows):
        return None
    config = contents.config
    keys = [key for key, value in _settings_in(config) if value]
    paths = list(map(module_path, contents.tensors))
    hashing = [key for key in keys if re.fullmatch(layouts.HASHING_KEYS, key)]
    hashing += [path for path in paths if re.search(layouts.HASHED_TABLES, path)]
    # The hash of an ID depends on the vocabulary's size too, unless its constants are stored.
    is_hash_stored = any(re.search(layouts.HASH_CONSTANTS, path) for path in paths)
    ranges = [key for key in keys if re.fullmatch(layouts.ID_RANGE_KEYS, key)]
    ranges += [
        quoted(n, 200) for n in contents.tensors if n.endswith(tuple(layouts.CONTINUED_TENSORS))
    ]
    if hashing and (moves or (plan.rows != plan.old_rows and not is_hash_stored)):
        return f"it looks rows up by a hash of the token IDs ({quoted(hashing[0], 200)})"
    if ranges:
        return f"{ranges[0]} gives a range of IDs another table or another meaning"
    if adds and model_config.is_of_type(config, layouts.POOLS_AT_HIGHEST_ID):
        return "it takes the highest ID in a text for the end token"
    return None


def _settings_in(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        yield from _settings_in(value) if isinstance(value, dict) else [(key, value)]
