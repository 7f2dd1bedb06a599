"""Assemble a tokenizer.json from a vocabulary, a family's steps and the special tokens."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.spelling import Spelling
from embcli.formats.tokenizer.tokenizer_families import Family, Settings, Step

Document = dict[str, Any]


class AddedToken(NamedTuple):
    """A token that is matched in the raw text, before the text is split."""

    content: str
    stated_id: int | None = None
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = True


def numbered(tokens: Iterable[str | None]) -> dict[str, int]:
    """For a repeated token the last ID wins, as in transformers."""
    return {token: index for index, token in enumerate(tokens) if token is not None}


def parse_merges(text: str, name: str) -> list[tuple[str, str]]:
    """merges.txt: two tokens a line, after an optional line that gives a version."""
    merges = []
    for number, line in enumerate(text.split("\n"), 1):
        parts = line.removesuffix("\r").split(" ")
        if len(parts) == 2 and not line.startswith("#version"):
            merges.append((parts[0], parts[1]))
        elif line.strip() and not line.startswith("#version"):
            raise EmbcliError(
                f"{name}, line {number}: {quoted(line)} is not a pair of tokens",
                f"Get the file again, or pass another tokenizer with {option('tokenizer')}.",
            )
    return merges


def implied_merges(ids: Mapping[str, int]) -> list[tuple[str, str]]:
    """SentencePiece keeps no merges: any two tokens that spell a third join, in ID order."""
    ranked = [
        (rank, cut, token)
        for token, rank in ids.items()
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    return [(token[:cut], token[cut:]) for _, cut, token in sorted(ranked)]


def fits(family: Family, document: Document) -> bool:
    """Whether the vocabulary is of the kind that the family's steps are meant for."""
    model = document["model"]
    if isinstance(model["vocab"], list):
        return family.model == "Unigram"
    guessed = "BPE" if "merges" in model else "WordPiece"
    return bool(family.model == model.get("type", guessed))


def lay_family(document: Document, family: Family, settings: Settings, unknown: str) -> None:
    """Replace everything but the vocabulary and its merges with the family's own."""
    stored = document["model"]
    model = {"type": family.model, "vocab": stored["vocab"]}
    if family.model == "WordPiece":
        model |= {
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        }
    elif family.model == "BPE":
        model["merges"] = stored["merges"]
    else:
        places = (index for index, (token, _) in enumerate(stored["vocab"]) if token == unknown)
        model["unk_id"] = next(places, stored.get("unk_id"))
    outer = document.get("normalizer") or {}
    own = [step for step in outer.get("normalizers", [outer]) if step.get("type") == "Precompiled"]
    normalisers, splitters = family.steps(settings, own[:1])
    document["model"] = {**model, **family.model_options}
    document["normalizer"] = _sequence("normalizers", normalisers)
    document["pre_tokenizer"] = _sequence("pretokenizers", splitters)


def _sequence(key: str, steps: list[Step]) -> Step | None:
    return {"type": "Sequence", key: steps} if len(steps) > 1 else next(iter(steps), None)


def add_tokens(
    document: Document, tokens: Sequence[AddedToken], ids: Mapping[str, int], override: bool
) -> None:
    """`override` lets a token's flags replace those that the document has for it."""
    entries = {entry["content"]: entry for entry in document.get("added_tokens") or []}
    # The library numbers new tokens in the order in which they are listed.
    for token in sorted(tokens, key=lambda token: ids.get(token.content, 0)):
        if token.content in ids and (override or token.content not in entries):
            fields = {key: value for key, value in token._asdict().items() if key != "stated_id"}
            entries[token.content] = {"id": ids[token.content], **fields}
    document["added_tokens"] = list(entries.values())


def usual_decoder(model: Mapping[str, Any], spelling: Spelling) -> Step | None:
    """The step that joins tokens into text, for a tokenizer that was assembled without one."""
    if model["type"] == "WordPiece":
        return {"type": "WordPiece", "prefix": "##", "cleanup": True}
    if spelling == "byte-level":
        return {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
    if spelling != "sentencepiece":
        return None
    steps: list[Step] = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return _sequence("decoders", steps)


def frame(before: Sequence[str], after: Sequence[str], ids: Mapping[str, int]) -> Step:
    """The step that puts special tokens around a text. Those with no ID are left out."""

    def pieces(tokens: Sequence[str]) -> list[Step]:
        return [{"SpecialToken": {"id": token, "type_id": 0}} for token in tokens if token in ids]

    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    single = [*pieces(before), first, *pieces(after)]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, second, *pieces(after)],
        "special_tokens": {
            token: {"id": token, "ids": [ids[token]], "tokens": [token]}
            for token in (*before, *after)
            if token in ids
        },
    }
