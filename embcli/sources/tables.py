"""From what a source holds to one Table: its values, its vocabulary and its padding row."""

import re
from dataclasses import replace

from embcli.core import limits
from embcli.core.contents import NAME_OF_IDS, Contents, Padding
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.layer import PLAIN_LAYER
from embcli.core.matrix import CastMatrix, Matrix
from embcli.core.messages import option
from embcli.core.notices import Notice, note, recording, renaming_options, warn
from embcli.core.options import VOCAB_COLUMN_OPTIONS, OpenOptions, seed_or_default
from embcli.core.table import NO_PADDING, Origin, Table
from embcli.core.urls import shown_name
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats import registry
from embcli.sources.inline import is_layer
from embcli.sources.schemes import read_contents

_GUESSED_VOCABULARIES = ("token-list", "token-columns", "vocab-json")


def make_table(
    name: str, contents: Contents, options: OpenOptions, seed_is_used: bool = False
) -> Table:
    _reject_unused_options(options, contents.format, name)
    if contents.tensors:
        fresh_only = ("dim", "init") if seed_is_used else ("dim", "init", "seed")
        options.reject(fresh_only, f"{name} is a stored table, which has its own values")
        table = _stored_table(name, contents, options)
    else:
        options.reject(("tensor", "transpose"), f"{name} holds no tensors")
        table = _fresh_table(name, contents, options)
    if options.metadata is None:
        options.reject(("metadata_key",), f"there is no {option('metadata')}")
    else:
        from embcli.sources.metadata import with_metadata

        table = with_metadata(table, options)
    if options.dtype in (None, table.dtype):
        return table
    matrix = CastMatrix(table.stored, str(options.dtype))
    if subwords := table.contents.subwords:
        contents = replace(table.contents, subwords=lambda words: matrix.cast(subwords(words)))
        table = replace(table, contents=contents)
    return table.with_layer(table.layer, matrix)


def require_any_tokens_found(table: Table) -> None:
    """Refuse to save or compare a table without tokens, if a file that has them may be hidden."""
    if table.contents.folder and not len(table.vocab):
        table.contents.folder.require_certainty("find the tokens of")


def _stored_table(name: str, contents: Contents, options: OpenOptions) -> Table:
    from embcli.sources.models.choose import choose_tensor

    tensor, role, reason, has_other_tokens = choose_tensor(name, contents, options.tensor)
    matrix = contents.tensors[tensor].open()
    if options.transpose:
        contents, matrix = _on_its_side(name, contents, matrix, options)
    rows, dim = matrix.shape
    if not rows or not dim:
        raise EmbcliError(
            f"{name} holds an empty table, {rows} x {dim}", "Give a table with values in it."
        )
    on_its_side = f"If it has a column for each token, pass {option('transpose', True)}."
    limits.WIDTH.check(dim, name, None if options.transpose else on_its_side)
    by_token = role in ("token", "head") and not has_other_tokens
    labelled = contents if by_token else Contents(contents.format)
    if read_own := contents.tensors[tensor].read_vocab:
        labelled = replace(contents, read_vocab=lambda rows: read_own())
    vocab = _vocab(labelled, rows, options)
    if not len(vocab) and (column := _array_of_ids(contents, rows)):
        from embcli.formats.columns.keys import keys_in_array

        contents = replace(contents, row_keys=keys_in_array(column, contents.tensors[column]))
        vocab = Vocab(contents.row_keys.own_ids, name) if contents.row_keys.own_ids else vocab
    declares_padding = role == "token" or (options.vocab is not None and not by_token)
    declared = contents.tensors[tensor].padding or (contents.padding if role == "token" else None)
    padding = _padding(declared, vocab if declares_padding else Vocab(), rows, options)
    origin = Origin(name, tensor, role, reason)
    table = Table(matrix, vocab, padding, origin, contents, row_metadata=contents.row_metadata)
    if len(vocab) not in (0, rows) and (len(vocab) == dim or not vocab.tokenizer):
        from embcli.sources.word_order import misfit_advice

        if advice := misfit_advice(table):
            warn(f"{counted(len(vocab), 'token')} for {counted(rows, 'row')}. {advice}", name)
    return table.with_layer(contents.tensors[tensor].layer)


def _array_of_ids(contents: Contents, rows: int) -> str | None:
    """The IDs beside the vectors, as in `numpy.savez(file, ids=ids, embeddings=vectors)`."""
    if contents.config or not 1 < len(contents.tensors) < 8:
        return None
    named = (name for name in contents.tensors if re.fullmatch(NAME_OF_IDS, name))
    fitting = (name for name in named if contents.tensors[name].shape == (rows,))
    return next((name for name in fitting if "int" in contents.tensors[name].dtype), None)


def _on_its_side(
    name: str, contents: Contents, stored: Matrix, options: OpenOptions
) -> tuple[Contents, Matrix]:
    from embcli.sources.word_order import TransposedMatrix

    rows, columns = stored.shape
    if options.vocab is None and len(contents.read_vocab(None)) == rows != columns:
        raise EmbcliError(
            f"{name} has a token for each row as it stands",
            f"Leave {option('transpose', True)} out, or name the columns with {option('vocab')}.",
        )
    return replace(contents, row_metadata=None), TransposedMatrix(stored)


def _fresh_table(name: str, contents: Contents, options: OpenOptions) -> Table:
    from embcli.sources.fresh import RANDOM, fresh_matrix, random_size

    declared, layer = contents.padding, PLAIN_LAYER
    if contents.format == RANDOM:
        if is_layer(name):
            from embcli.sources.written_layer import read_layer

            rows, options, declared, layer = read_layer(name, options)
        else:
            rows, options = random_size(name, options)
        vocab = _vocab(contents, rows, options)
    else:
        options.reject(("vocab",), f"{name} is itself a vocabulary")
        vocab = _vocab(contents, None, options)
        rows = len(vocab)
        if not rows:
            raise EmbcliError(
                f"{name} holds no tokens and no tensors", "Give a vocabulary or a table."
            )
        if contents.format in _GUESSED_VOCABULARIES and options.source_format is None:
            from embcli.formats.columns.choice import refuse_vectors_as_tokens

            refuse_vectors_as_tokens(vocab.tokens.at(range(min(rows, 20))), name)
    padding = _padding(declared, vocab, rows, options)
    seed = seed_or_default(options.seed)
    return Table(
        fresh_matrix(rows, seed, padding.row, options),
        vocab,
        padding,
        Origin(name, seed=seed),
        contents,
    ).with_layer(layer)


def _vocab(contents: Contents, rows: int | None, options: OpenOptions) -> Vocab:
    listed_rows = rows and max(1, rows - (options.first_id or 0))
    if options.vocab is None:
        options.reject(("vocab_format",), f"there is no {option('vocab')}")
        vocab = _numbered(contents.read_vocab(listed_rows), rows, options)
    else:
        columns = {name: getattr(options, name) for name in VOCAB_COLUMN_OPTIONS}
        own = OpenOptions(source_format=options.vocab_format, **columns)
        with recording() as said, renaming_options(source_format="vocab_format"):
            vocab = _numbered(_read_vocab(options.vocab, own, listed_rows, options), rows, options)
        if rows is not None and len(vocab) != rows:
            _warn_if_sizes_differ(_name_of(options.vocab), len(vocab), rows, said)
    if options.tokenizer is None:
        return vocab
    other = _read_vocab(options.tokenizer, OpenOptions(), rows, options)
    if other.tokenizer is None:
        raise EmbcliError(
            f"{option('tokenizer', _name_of(options.tokenizer))} holds a vocabulary but no "
            "tokenizer",
            "Pass a tokenizer.json, a SentencePiece model, a model folder or hf:ORG/NAME.",
        )
    if not len(vocab):
        return other
    _require_same_ids(vocab, other, _name_of(options.tokenizer))
    return replace(vocab, tokenizer=other.tokenizer)


def _require_same_ids(ours: Vocab, theirs: Vocab, name: str) -> None:
    """Converters respell a few tokens. Where many differ, text would get the wrong rows."""
    shared = [
        (token_id, mine, other)
        for token_id, (mine, other) in enumerate(zip(ours.tokens, theirs.tokens, strict=False))
        if mine and other
    ]
    differing = [
        (token_id, mine, other)
        for token_id, mine, other in shared
        if mine != other and ours.readable(mine).strip(" #") != theirs.readable(other).strip(" #")
    ]
    if not differing:
        return
    # A token that the table has at another ID was not respelled.
    elsewhere = ours.tokens.find([other for _, _, other in differing])
    moved = [each for each, ids in zip(differing, elsewhere, strict=True) if ids]
    token_id, mine, other = (moved or differing)[0]
    fault = f"ID {token_id} is {quoted(other)} here and {quoted(mine)} in the table"
    if moved or 4 * len(differing) > len(shared):
        raise EmbcliError(
            f"{name} is the tokenizer of another vocabulary: {fault}",
            f"Pass the table's own tokenizer, or replace its tokens too with {option('vocab')}.",
        )
    warn(fault, name)


def _numbered(vocab: Vocab, rows: int | None, options: OpenOptions) -> Vocab:
    if options.first_id is None:
        return vocab
    from embcli.sources.word_order import starting_at

    return starting_at(vocab, options.first_id, rows)


def _name_of(source: str | Vocab) -> str:
    return shown_name(source) if isinstance(source, str) else source.origin or "the vocabulary"


def _warn_if_sizes_differ(name: str, tokens: int, rows: int, said: list[Notice]) -> None:
    """Report unequal numbers of tokens and rows, unless the reader has already warned of it."""
    against = f" for {counted(rows, 'row')}"
    if tokens < rows:
        note(f"{counted(tokens, 'token')}{against}: IDs {tokens} to {rows - 1} have no token", name)
    elif not any(against in notice.message for notice in said):
        warn(f"{counted(tokens, 'token')}{against}: IDs from {rows} have no row", name)


def _read_vocab(
    source: str | Vocab, own: OpenOptions, rows: int | None, options: OpenOptions
) -> Vocab:
    """`own` holds the options that apply to this file alone."""
    if isinstance(source, Vocab):
        return source
    own = replace(own, encoding=options.encoding, no_cache=options.no_cache)
    contents = read_contents(source, own, as_vocabulary=True)
    unused = [name for name in VOCAB_COLUMN_OPTIONS if name not in _obeyed_by(contents.format)]
    if own.id_column == "none":  # It may be meant for the source.
        own = replace(own, id_column=None)
    own.reject(unused, f"it applies to {_name_of(source)}, which is read as {contents.format}")
    vocab = contents.read_vocab(rows)
    if not len(vocab):
        raise EmbcliError(
            f"{_name_of(source)} holds no tokens", "Pass a vocabulary file or a tokenizer."
        )
    return vocab


def _padding(declared: Padding | None, vocab: Vocab, rows: int, options: OpenOptions) -> Padding:
    chosen = options.padding_idx
    if chosen == "none":
        return Padding(None, option("padding_idx", "none"))
    if chosen is not None:
        if not -rows <= chosen < rows:
            raise EmbcliError(
                f"{option('padding_idx', chosen)} is out of range: the table has IDs 0 to "
                f"{rows - 1}",
                "Use one of those, a negative number to count from the end, or none.",
            )
        return Padding(chosen % rows, option("padding_idx"))
    padding = declared or _padding_in(vocab)
    if padding.row is not None and not 0 <= padding.row < rows:
        warn(f"padding ID {padding.row}, from {padding.origin}, has no row, so no row pads")
        return Padding(None, f"{padding.origin} gives ID {padding.row}, which has no row")
    return padding


def _padding_in(vocab: Vocab) -> Padding:
    if vocab.declared_padding_id is not None:
        return Padding(vocab.declared_padding_id, "the tokenizer")
    row = vocab.named_padding_id
    return NO_PADDING if row is None else Padding(row, f"the token {vocab.token(row)}")


def _reject_unused_options(options: OpenOptions, format_name: str, name: str) -> None:
    optional = {field for format_ in registry.FORMATS for field in format_.obeys}
    obeyed = _obeyed_by(format_name)
    if isinstance(options.vocab, str):
        obeyed.update(VOCAB_COLUMN_OPTIONS)
    if isinstance(options.vocab, str) or isinstance(options.tokenizer, str):
        obeyed.add("encoding")
    if options.metadata is not None:
        obeyed.update(("encoding", "allow_partial"))
    options.reject(sorted(optional - obeyed), f"{name} is read as {format_name}")
    if format_name != "peft-adapter":
        options.reject(("base",), f"{name} is not a PEFT adapter")


def _obeyed_by(format_name: str) -> set[str]:
    formats = [format_ for format_ in registry.FORMATS if format_.name == format_name]
    return {field for format_ in formats for field in format_.obeys}
