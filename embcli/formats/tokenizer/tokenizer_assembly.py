"""Assemble a tokenizer.json from a vocabulary, a family's steps and the special tokens."""

from collections.abc import Iterable, Mapping, Sequence

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.spelling import Spelling
from embcli.formats.tokenizer.document import AddedToken, Step, TokenizerDocument
from embcli.formats.tokenizer.tokenizer_families import Family, Settings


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


def with_family(
    document: TokenizerDocument, family: Family, settings: Settings, unknown: str
) -> TokenizerDocument:
    """Replace everything but the vocabulary and its merges with the family's own."""
    model = {"type": family.model, "vocab": document.option("vocab")}
    if family.model == "WordPiece":
        model |= {
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        }
    elif family.model == "BPE":
        model["merges"] = document.option("merges")
    else:
        places = (piece_id for piece, piece_id in document.pieces() if piece == unknown)
        model["unk_id"] = next(places, document.option("unk_id"))
    own = [step for step in document.steps("normalizer") if step.get("type") == "Precompiled"]
    normalisers, splitters = family.steps(settings, own[:1])
    document = document.with_only_model(**{**model, **family.model_options})
    return document.with_steps(normalizer=normalisers, pre_tokenizer=splitters)


def with_tokens(
    document: TokenizerDocument,
    tokens: Sequence[AddedToken],
    ids: Mapping[str, int],
    override: bool,
) -> TokenizerDocument:
    """`override` lets a token's flags replace those that the document has for it."""
    added = {token.content: token for token in document.added}
    # The library numbers new tokens in the order in which they are listed.
    for token in sorted(tokens, key=lambda token: ids.get(token.content, 0)):
        if token.content in ids and (override or token.content not in added):
            added[token.content] = token._replace(stated_id=ids[token.content])
    return document.with_added(added.values())


def usual_decoder(kind: str, spelling: Spelling) -> list[Step]:
    """The steps that join tokens into text, for a tokenizer that was assembled without any."""
    if kind == "WordPiece":
        return [{"type": "WordPiece", "prefix": "##", "cleanup": True}]
    if spelling == "byte-level":
        return [{"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}]
    if spelling != "sentencepiece":
        return []
    return [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]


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
