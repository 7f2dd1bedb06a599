"""Every file format, by name. A format's module is imported only when it is used.

A reader is `read(file: Blob, options: OpenOptions) -> Contents`.
A writer is `write(table: Table, path: Path, outputs: Outputs) -> None`.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from embcli.core.errors import EmbcliError

if TYPE_CHECKING:
    from pathlib import Path

    from embcli.core.contents import Contents
    from embcli.core.options import OpenOptions
    from embcli.core.table import Table
    from embcli.storage.blob import Blob
    from embcli.storage.outputs import Outputs


class Format(NamedTuple):
    name: str
    reader: str  # "module.function", under embcli.formats
    writer: str | None = None
    # The fields of OpenOptions that only some formats obey. Elsewhere they are an error.
    obeys: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    # For a format that is read another way when only its tokens are wanted.
    vocab_reader: str | None = None

    def read(self, file: Blob, options: OpenOptions, as_vocabulary: bool = False) -> Contents:
        reader = self.vocab_reader if as_vocabulary and self.vocab_reader else self.reader
        contents: Contents = _function(reader)(file, options)
        return contents

    def write(self, table: Table, path: Path, outputs: Outputs) -> None:
        if self.writer is None:
            raise EmbcliError(f"embcli cannot write {self.name}", f"Choose from: {names(True)}.")
        _function(self.writer)(table, path, outputs)


_TEXT = ("encoding",)
_COUNTED = (*_TEXT, "allow_partial")
_SPACED = (*_COUNTED, "spaces_in_tokens")
_COLUMNS = ("vector_column", "token_column", "id_column")
_VOCAB_COLUMNS = ("encoding", "token_column", "id_column")
_JSON_VOCAB = "frames.json_rows.read_as_vocabulary"

FORMATS = (
    Format(
        "safetensors", "safetensors.safetensors_file.read", "safetensors.safetensors_file.write"
    ),
    Format(
        "word2vec-text",
        "words.word_text.read_word2vec",
        "words.word_writing.write_text",
        _SPACED,
        ("word2vec", "vec"),
    ),
    Format(
        "glove-text",
        "words.word_text.read_glove",
        "words.word_writing.write_glove",
        _SPACED,
        ("glove",),
    ),
    Format(
        "word2vec-binary",
        "words.word_binary.read",
        "words.word_writing.write_binary",
        _COUNTED,
        ("word2vec-bin",),
    ),
    Format("fasttext-bin", "fasttext.reader.read", obeys=_TEXT, aliases=("fasttext", "ftz")),
    Format("npy", "arrays.npy.read", "arrays.npy.write"),
    Format("npz", "arrays.npy.read_npz"),
    Format("torch", "torch.torch_file.read", "torch.torch_file.write"),
    Format("pickle", "torch.plain_pickle.read"),
    Format("onnx", "onnx.reader.read"),
    Format("keras", "keras.reader.read", aliases=("h5",)),
    Format("spacy", "spacy.reader.read"),
    Format("gguf", "gguf.reader.read"),
    Format(
        "parquet",
        "frames.parquet.read",
        "frames.parquet_writing.write",
        _COLUMNS,
        vocab_reader="frames.parquet.read_as_vocabulary",
    ),
    Format(
        "arrow",
        "frames.arrow_ipc.read",
        obeys=_COLUMNS,
        aliases=("feather",),
        vocab_reader="frames.arrow_ipc.read_as_vocabulary",
    ),
    Format(
        "jsonl",
        "frames.json_rows.read",
        "frames.json_writing.write",
        obeys=_TEXT + _COLUMNS,
        vocab_reader=_JSON_VOCAB,
    ),
    Format("json-rows", "frames.json_rows.read", obeys=_TEXT + _COLUMNS, vocab_reader=_JSON_VOCAB),
    Format("csv", "sheets.vector_sheet.read_csv", obeys=_TEXT + _COLUMNS),
    Format("tsv", "sheets.vector_sheet.read_tsv", obeys=_TEXT + _COLUMNS),
    Format("numbers", "sheets.vector_sheet.read_numbers", obeys=_TEXT),
    Format("pasted", "text.pasted.read", obeys=_TEXT),
    Format("projector", "sheets.projector.read", "sheets.projector.write", _TEXT),
    Format("projector-metadata", "sheets.projector.read_metadata", obeys=(*_TEXT, "token_column")),
    Format("token-list", "vocab.token_list.read_forgiving", obeys=_TEXT),
    Format("lines", "vocab.token_list.read_exact", obeys=_TEXT),
    Format(
        "token-columns", "vocab.token_columns.read", obeys=_VOCAB_COLUMNS, aliases=("token-count",)
    ),
    Format("token-line", "vocab.token_line.read", obeys=_TEXT),
    Format("tiktoken", "vocab.tiktoken_ranks.read", obeys=_TEXT),
    Format("vocab-python", "vocab.python_value.read", obeys=_TEXT),
    Format("fairseq", "vocab.token_columns.read_fairseq", obeys=_TEXT),
    Format("vocab-json", "vocab.vocab_json.read", obeys=_TEXT, aliases=("json",)),
    Format("tokenizer-json", "tokenizer.tokenizer_json.read", obeys=_TEXT, aliases=("tokenizer",)),
    Format("sentencepiece-model", "tokenizer.sentencepiece.read", aliases=("sentencepiece",)),
)

# These write their values as text, which records no type.
UNTYPED = (
    "word2vec-text",
    "glove-text",
    "jsonl",
    "json-rows",
    "csv",
    "tsv",
    "numbers",
    "pasted",
    "projector",
)


def names(writable: bool = False) -> str:
    return ", ".join(format_.name for format_ in FORMATS if format_.writer or not writable)


def by_name(name: str) -> Format:
    for format_ in FORMATS:
        if name == format_.name or name in format_.aliases:
            return format_
    raise EmbcliError(f"no format is called {name!r}", f"Choose from: {names()}.")


def _function(reference: str) -> Any:
    module, function = reference.rsplit(".", 1)
    return getattr(import_module(f"embcli.formats.{module}"), function)
