"""fastText's .bin and .ftz: settings, a dictionary, then the rows of words and of n-grams.

The table's rows are finished word vectors, as fastText prints them. Read by hand, because fastText
and gensim load the whole model to answer for one word, and gensim refuses supervised ones.
"""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import IO, NamedTuple

import numpy as np

from embcli.core import limits
from embcli.core.contents import Contents, StoredTensor
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import from_bytes, has_raw_bytes, quoted, to_bytes
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.notices import progress, warn
from embcli.core.options import OpenOptions
from embcli.core.tokens import Tokens
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.fasttext.matrix import DENSE_HEADER, read_matrix, unpack
from embcli.formats.fasttext.ngrams import Composer
from embcli.formats.text.decoding import WORTH_CACHING, codec_name, warn_of_raw_bytes
from embcli.storage.blob import Blob
from embcli.storage.cache import Build, cached_from
from embcli.storage.dense import dense_matrix
from embcli.storage.packed_tokens import PackedTokens, TokenPacker

_MAGIC = b"\xba\x16\x4f\x2f"
_OLD, _NEWEST = 0, 12
# In order: dim, six training settings, model, bucket, minn, maxn, two more training settings, the
# numbers of entries, words and labels in the dictionary, and the size of the corpus.
_SETTINGS = struct.Struct("<i24x4i12x3i8x")
_INT64 = struct.Struct("<q")
_MODELS = {1: "cbow", 2: "skipgram", 3: "supervised"}
# After each entry's bytes: NUL, an int64 count, and 0 for a word or 1 for a label.
_ENTRY_TAIL, _TAIL_BYTES = re.compile(rb"\0.{9}", re.DOTALL), 10
_WORDS_PER_STEP = 1 << 16


class _Header(NamedTuple):
    dim: int
    model: int
    bucket: int
    minn: int
    maxn: int
    entries: int
    words: int
    labels: int
    version: int
    kept_buckets: int  # -1 unless the model was pruned
    size: int

    @property
    def is_plausible(self) -> bool:
        counts = (self.dim - 1, self.bucket, self.words, self.labels, self.kept_buckets + 1)
        return self.model in _MODELS and min(counts) >= 0 and self.entries == sum(counts[2:4])

    @property
    def stored_rows(self) -> int:
        return self.words + (self.bucket if self.kept_buckets < 0 else self.kept_buckets)


def recognise_old_layout(file: Blob) -> bool:
    """Files from before 2017 have no signature, so check that their matrices end the file."""
    if file.size < _SETTINGS.size or not (header := _header(file)).is_plausible:
        return False
    end = file.size
    for rows in (header.labels if header.model == 3 else header.words, header.stored_rows):
        end -= DENSE_HEADER.size + 4 * rows * header.dim
        if end < header.size or unpack(DENSE_HEADER, file, end) != (rows, header.dim):
            return False
    return True


def read(file: Blob, options: OpenOptions) -> Contents:
    header = _header(file)
    if not header.is_plausible and header.version == _OLD:
        raise EmbcliError(
            f"{file.name} is not a fastText .bin or .ftz file",
            f"Leave {option('source_format')} out. A .vec file is word2vec text.",
        )
    if not header.is_plausible:
        raise damaged(file.name, "its settings make no sense")
    limits.WIDTH.check(header.dim, file.name)
    limits.NGRAM_LENGTH.check(header.maxn, file.name)
    file.require(header.size, header.entries * _TAIL_BYTES)
    encoding = codec_name(options.encoding or "utf-8")

    def cached(kind: str, settings: object, build: Build) -> Blob:
        no_cache = options.no_cache or header.words * 4 * header.dim < WORTH_CACHING
        return cached_from(f"fasttext-{kind}", file, settings, build, no_cache)

    index = cached("words", encoding == "utf-8", partial(_index, file, header, encoding == "utf-8"))
    words = tokens = PackedTokens.read(index, _INT64.size)
    composer, stored_bytes = _composer(file, header, *unpack(_INT64, index, 0))
    if encoding != "utf-8":
        tokens = PackedTokens.read(
            cached("tokens", encoding, partial(_recode, words, encoding, file.name))
        )
    matrix = _WordVectors(words, composer, partial(cached, "vectors", None))
    settings = {name: getattr(header, name) for name in ("dim", "bucket", "minn", "maxn", "labels")}
    return Contents(
        "fasttext-bin",
        {"weight": StoredTensor.of(matrix, stored_bytes)},
        lambda rows: Vocab(tokens, file.name, declared_spelling="plain"),
        token_tensor="weight",
        config={"model": _MODELS[header.model], **settings},
        subwords=partial(_unknown_words, composer, encoding, file.name),
    )


def _header(file: Blob) -> _Header:
    if file.head(4) != _MAGIC:
        return _Header._make((*unpack(_SETTINGS, file, 0), _OLD, -1, _SETTINGS.size))
    version = int.from_bytes(file.read(4, 4), "little")
    if not _OLD < version <= _NEWEST:
        raise EmbcliError(
            f"{file.name} has fastText format version {version}, and embcli reads up to {_NEWEST}",
            "Upgrade embcli, or use the model's .vec file.",
        )
    end = 8 + _SETTINGS.size
    fields = (*unpack(_SETTINGS, file, 8), version, *unpack(_INT64, file, end), end + _INT64.size)
    header = _Header._make(fields)
    # Supervised models of version 11 state n-gram lengths, but were trained without n-grams.
    return header._replace(maxn=0) if version == 11 and header.model == 3 else header


def _entries(file: Blob, header: _Header) -> Iterator[tuple[list[bytes], int]]:
    """The dictionary's entries a chunk at a time, each chunk with the offset where it ends."""
    offset, done = header.size, 0
    while done < header.entries:
        chunk = file.head(1 << 20, offset)
        *entries, rest = _ENTRY_TAIL.split(chunk, header.entries - done)
        if not entries:
            limits.TOKEN_BYTES.check(len(rest), f"{file.name}, word {done}")
            raise EmbcliError(
                f"{file.name} is cut short: it ends at word {done:,} of {header.entries:,}",
                "The download or copy is probably incomplete. Get the file again.",
            )
        lengths = np.fromiter(map(len, entries), np.int64, len(entries))
        limits.TOKEN_BYTES.check(int(lengths.max()), file.name)
        kinds = np.frombuffer(chunk, np.uint8)[np.cumsum(lengths + _TAIL_BYTES) - 1]
        if (kinds != (np.arange(done, done + len(entries)) >= header.words)).any():
            raise damaged(file.name, "its dictionary is not words followed by labels")
        offset, done = offset + len(chunk) - len(rest), done + len(entries)
        yield entries, offset


def _index(file: Blob, header: _Header, expect_utf8: bool, out: IO[bytes]) -> None:
    """Write where the dictionary ends, then its words."""
    packer, end, not_utf8 = TokenPacker(), header.size, []
    with progress("indexing", header.entries, "words") as advance:
        for entries, end in _entries(file, header):  # noqa: B007 - the last `end` is wanted
            words = entries[: header.words - packer.count]
            if expect_utf8 and has_raw_bytes(from_bytes(b" ".join(words))):
                numbered = enumerate(words, packer.count)
                not_utf8 += [index for index, word in numbered if has_raw_bytes(from_bytes(word))]
            packer.add(words)
            advance(len(entries))
    warn_of_raw_bytes(not_utf8, file.name)
    out.write(_INT64.pack(end))
    packer.write(out)


def _recode(words: Tokens, encoding: str, name: str, out: IO[bytes]) -> None:
    try:
        decoded = (to_bytes(word or "").decode(encoding, "surrogateescape") for word in words)
        TokenPacker().add_all(decoded).write(out)
    except UnicodeError:
        raise EmbcliError(
            f"the words of {name} are not {encoding}",
            f"Name their real encoding with {option('encoding')}.",
        ) from None


def _composer(file: Blob, header: _Header, offset: int) -> tuple[Composer, int]:
    """Read the matrices after the dictionary. Also returns the input matrix's size in bytes."""
    kept = None
    if header.kept_buckets >= 0:
        pairs = file.array(offset, 2 * header.kept_buckets, "<i4").reshape(-1, 2)
        buckets, places = pairs[np.argsort(pairs[:, 0])].T.astype(np.int64, order="C")
        if ((places < 0) | (places >= header.kept_buckets)).any():
            raise damaged(file.name, "a pruned n-gram has no row")
        kept, offset = (buckets, places), offset + pairs.nbytes
    flag_bytes = int(header.version != _OLD)
    quantised = any(file.read(offset, flag_bytes))
    stored, end = read_matrix(file, offset + flag_bytes, quantised)
    if stored.shape != (header.stored_rows, header.dim):
        raise damaged(file.name, f"its matrix should be {header.stored_rows:,} x {header.dim:,}")
    # The output matrix is not needed, but finding its end checks that the file is complete.
    _, size = read_matrix(file, end + flag_bytes, any(file.read(end, flag_bytes)) and quantised)
    if size < file.size:
        warn(f"{counted(file.size - size, 'byte')} after the model went unread", file.name)
    is_old = header.version == _OLD
    composer = Composer(stored, header.words, header.bucket, header.minn, header.maxn, is_old, kept)
    return composer, end - offset


def _unknown_words(composer: Composer, encoding: str, name: str, words: Sequence[str]) -> Values:
    stored = [_encoded(word, encoding, name) for word in words]
    if not composer.has_ngrams:
        warn("this model has no n-grams, so an unknown word is all zeros, as in fastText", name)
    return _joined(composer.vectors(stored, None), composer.stored.shape[1])


def _encoded(word: str, encoding: str, name: str) -> bytes:
    try:
        stored = word.encode(encoding, "surrogateescape")
    except UnicodeError:
        raise EmbcliError(
            f"{quoted(word)} cannot be written in {encoding}, so it has no n-grams in {name}",
            f"Check the word, and {option('encoding')}.",
        ) from None
    if len(stored) > limits.TOKEN_BYTES.most:
        raise limits.TOKEN_BYTES.error(quoted(word))
    return stored


def _joined(batches: Iterable[Values], width: int) -> Values:
    return np.concatenate([np.empty((0, width), np.float32), *batches])


class _WordVectors(Matrix):
    def __init__(self, words: Tokens, composer: Composer, cached: Callable[[Build], Blob]) -> None:
        self._words, self._composer, self._cached = words, composer, cached
        self.shape, self.dtype = (len(words), composer.stored.shape[1]), "float32"

    def rows(self, ids: Ids) -> Values:
        return _joined(self._vectors(self._words.at(ids.tolist()), ids), self.shape[1])

    def for_scanning(self) -> Matrix:
        return self._finished if self._composer.has_ngrams else self

    def _vectors(self, words: list[str | None], ids: Ids) -> Iterator[Values]:
        return self._composer.vectors([to_bytes(word or "") for word in words], ids)

    @cached_property
    def _finished(self) -> Matrix:
        return dense_matrix(self._cached(self._write_all), self.shape, "float32")

    def _write_all(self, out: IO[bytes]) -> None:
        with progress("composing word vectors", self.shape[0]) as advance:
            for start in range(0, self.shape[0], _WORDS_PER_STEP):
                ids = range(start, min(start + _WORDS_PER_STEP, self.shape[0]))
                for block in self._vectors(self._words.at(ids), np.arange(ids.start, ids.stop)):
                    out.write(block.astype("<f4", copy=False).data)
                    advance(len(block))
