"""A tokenizer.json rebuilt from a GGUF file's keys, for byte-level BPE and for WordPiece."""

from typing import Any, NamedTuple

from embcli.formats.gguf.tokenizer_keys import PREFIX, TokenizerKeys, cannot_split
from embcli.formats.tokenizer.document import AddedToken, TokenizerDocument
from embcli.formats.tokenizer.sentencepiece import PieceType, ids_of
from embcli.formats.tokenizer.tokenizer_assembly import frame


class _Splitting(NamedTuple):
    """How byte-level BPE cuts a text into words, before it applies its merges."""

    steps: list[dict[str, Any]]
    normaliser: dict[str, Any] | None = None
    ignore_merges: bool = False
    adds_start: bool = False  # the default, if the file has no add_bos_token


def _bytes_step(split_as_gpt2: bool) -> dict[str, Any]:
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": split_as_gpt2,
    }


def _word_steps(max_digits: int) -> list[dict[str, Any]]:
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
        rf"|\p{{N}}{{1,{max_digits}}}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = {
        "type": "Split",
        "pattern": {"Regex": pattern},
        "behavior": "Isolated",
        "invert": False,
    }
    return [split, _bytes_step(False)]


# By the value of tokenizer.ggml.pre.
SPLITTINGS = {
    "gpt-2": _Splitting([_bytes_step(True)]),
    "smollm": _Splitting([{"type": "Digits", "individual_digits": True}, _bytes_step(True)]),
    "qwen2": _Splitting(_word_steps(1), {"type": "NFC"}),
    "llama-bpe": _Splitting(_word_steps(3), ignore_merges=True, adds_start=True),
}


def bpe_json(keys: TokenizerKeys) -> str:
    splitting = SPLITTINGS[keys.value("pre")]
    return _document(
        keys,
        {
            "type": "BPE",
            "ignore_merges": splitting.ignore_merges,
            "merges": keys.header.strings(f"{PREFIX}merges"),
        },
        splitting.normaliser,
        {"type": "Sequence", "pretokenizers": splitting.steps},
        keys.added_to_each_text("bos", splitting.adds_start),
        keys.added_to_each_text("eos", False),
    )


def wordpiece_json(keys: TokenizerKeys) -> str:
    """`keys.tokens` must be spelled as BERT spells them, with `##`."""

    def special_id(token: str, *roles: str) -> int:
        for token_id in (*map(keys.token_id, roles), keys.id_of(token)):
            if token_id is not None:
                return token_id
        raise cannot_split(keys.file_name, f"it has no {token} token")

    unknown = keys.tokens[special_id("[UNK]", "unknown")]
    lowercase = _lowercases(keys)
    normaliser = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": bool(keys.value("normalizer.strip_accents", lowercase)),
        "lowercase": lowercase,
    }
    model = {
        "type": "WordPiece",
        "unk_token": unknown,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    # GGUF's key for the separator really is misspelled.
    start, end = special_id("[CLS]", "cls", "bos"), special_id("[SEP]", "seperator")
    return _document(keys, model, normaliser, {"type": "BertPreTokenizer"}, (start,), (end,))


def _lowercases(keys: TokenizerKeys) -> bool:
    """Older files do not say. llama.cpp then lowercases, which is wrong for a cased model."""
    if (stated := keys.value("normalizer.lowercase")) is not None:
        return bool(stated)
    words = (keys.tokens[index] for index in ids_of(keys.types, PieceType.NORMAL))
    if any(word.isascii() and word.isalpha() and not word.islower() for word in words):
        raise cannot_split(
            keys.file_name, "it has capital letters, and does not say whether text is lowercased"
        )
    return True


def _document(
    keys: TokenizerKeys,
    model: dict[str, Any],
    normaliser: dict[str, Any] | None,
    pre_tokenizer: dict[str, Any],
    before: tuple[int, ...],
    after: tuple[int, ...],
) -> str:
    """`before` and `after` are the IDs that go around each text."""
    tokens = keys.tokens
    added = (
        AddedToken(tokens[index], index, special=keys.types[index] == PieceType.CONTROL)
        for index in sorted(ids_of(keys.types, PieceType.CONTROL, PieceType.USER_DEFINED))
    )
    first_ids = {token: index for index, token in reversed(list(enumerate(tokens)))}
    framing_ids = {tokens[index]: index for index in (*before, *after)}
    framing = frame([tokens[i] for i in before], [tokens[i] for i in after], framing_ids)
    document = TokenizerDocument.of_model(keys.file_name, **model, vocab=first_ids)
    document = document.with_added(added).with_steps(
        normalizer=[normaliser] if normaliser else [],
        pre_tokenizer=[pre_tokenizer],
        post_processor=[framing],
    )
    return document.to_json().decode()
