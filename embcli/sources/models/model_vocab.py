"""A model's vocabulary: the tokens of one file, and what the files of settings add to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from embcli.core.escapes import quoted
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.tokens import Tokens
from embcli.core.vocab import Vocab
from embcli.formats.tokenizer.document import AddedToken
from embcli.sources.folders import Folder
from embcli.sources.models import model_config, vocab_files
from embcli.sources.models.model_config import Config
from embcli.sources.models.model_tokenizer import ModelTokenizer, TokenizerParts, UnknownTokenizer
from embcli.sources.models.tokenizer_settings import TokenizerSettings


def has_vocabulary(folder: Folder) -> bool:
    return any(map(folder.has, vocab_files.NAMES))


def read_model_vocab(
    folder: Folder, config: Config, options: OpenOptions, rows: int | None, name: str | None = None
) -> Vocab:
    """`name` picks one of the folder's vocabulary files. By default it is the best one."""
    name = name or next(filter(folder.can_read, vocab_files.NAMES), None)
    if name is None:
        return Vocab()
    settings = TokenizerSettings(folder, config)
    stored = vocab_files.read(folder, name, settings, OpenOptions(no_cache=options.no_cache), rows)
    vocab, family = stored.vocab, stored.family
    roles = settings.roles(family)
    unnumbered = [*roles.values(), *settings.extras, *stored.matched_whole]
    framing = [text for side in (family and family.frame) or () for text in side if "<" in text]
    ids = _ids_of(vocab, [token.content for token in (*settings.numbered, *unnumbered)] + framing)
    # Add only the tokens that the files state, and not a family's defaults.
    stated = [*settings.numbered, *settings.roles(None).values(), *settings.extras]
    new = _number_new_tokens(vocab, stated, ids, folder.name)
    special = {
        ids[token.content]
        for token in (*settings.numbered, *unnumbered)
        if token.special and token.content in ids
    }

    def id_of(role: str, fallback: int | None) -> int | None:
        return ids.get(roles[role].content, fallback) if role in roles else fallback

    tokenizer = vocab.tokenizer
    if stored.load:
        is_json = name == vocab_files.TOKENIZER_JSON
        parts = TokenizerParts(folder.name, stored.load, is_json, family, settings, unnumbered, ids)
        tokenizer = ModelTokenizer(parts)
    elif kind := settings.class_name or (None if tokenizer else settings.model_type):
        tokenizer = UnknownTokenizer(folder.name, kind)
    end_id = id_of("eos", model_config.token_id(config, "eos_token_id"))
    return replace(
        vocab,
        tokens=_WithAdded(vocab.tokens, new) if new else vocab.tokens,
        tokenizer=tokenizer,
        special_ids=vocab.special_ids | special,
        literal_ids=vocab.literal_ids | set(new),
        end_id=vocab.end_id if end_id is None else end_id,
        declared_padding_id=id_of("pad", vocab.declared_padding_id),
        declared_unknown_id=id_of("unk", vocab.declared_unknown_id),
    )


def _ids_of(vocab: Vocab, texts: list[str]) -> dict[str, int]:
    found = zip(texts, vocab.tokens.find(texts), strict=True)
    return {text: ids[-1] for text, ids in found if ids}


def _number_new_tokens(
    vocab: Vocab, tokens: Sequence[AddedToken], ids: dict[str, int], name: str
) -> dict[int, str]:
    """Tokens that the vocabulary lacks take the next IDs, whatever is stated. Extends `ids`."""
    new: dict[int, str] = {}
    for token in tokens:
        if token.content not in ids:
            ids[token.content] = len(vocab) + len(new)
            new[ids[token.content]] = token.content
    strays = [token for token in tokens if token.stated_id not in (None, ids[token.content])]
    if strays:
        first, more = strays[0], f" (and {len(strays) - 1:,} more)" if strays[1:] else ""
        warn(
            f"the added token {quoted(first.content)} is said to have ID {first.stated_id}, which "
            f"does not follow on{more}: the tokenizer gives it ID {ids[first.content]}",
            name,
        )
    return new


class _WithAdded(Tokens):
    """A store, and a few tokens after its end."""

    def __init__(self, inner: Tokens, added: Mapping[int, str]) -> None:
        self._inner, self._added = inner, added
        self._ids = {token: (token_id,) for token_id, token in added.items()}

    def __len__(self) -> int:
        return len(self._inner) + len(self._added)

    def at(self, ids: Sequence[int]) -> list[str | None]:
        stored = zip(ids, self._inner.at(ids), strict=True)
        return [self._added.get(index) if token is None else token for index, token in stored]

    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        found = zip(tokens, self._inner.find(tokens), strict=True)
        return [ids or self._ids.get(token, ()) for token, ids in found]
