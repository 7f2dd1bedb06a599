"""A parsed tokenizer.json. Only this class knows how that file is laid out.

    {"added_tokens": [...], "normalizer": ..., "pre_tokenizer": ..., "post_processor": ...,
     "decoder": ..., "model": {"type": "BPE", "vocab": {"a": 0, ...}, "merges": [...]}}

A *piece* is a token of the model's vocabulary. An *added token* is found in the text before the
model splits it, and may or may not be a piece too. Nothing is validated here: a malformed value
raises one of `MALFORMED` when it is first used.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from embcli.core.errors import damaged
from embcli.core.spelling import Spelling
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer

Step = dict[str, Any]

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# The stages of the pipeline, each with the key under which a sequence lists its steps.
_STAGES = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}
_SPLITTING_OPTIONS = (
    *("type", "merges", "ignore_merges", "byte_fallback", "max_input_chars_per_word"),
    *("continuing_subword_prefix", "end_of_word_suffix"),
)


class AddedToken(NamedTuple):
    content: str
    stated_id: int | None = None
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = True

    def fields(self) -> dict[str, Any]:
        """As the files write it, less its ID."""
        return {"content": self.content, **{flag: getattr(self, flag) for flag in FLAGS}}


class TokenizerDocument:
    """Never changed in place. A `with_` method makes a copy that shares the unchanged parts."""

    def __init__(self, data: Mapping[str, Any], name: str) -> None:
        self._data, self.name = data, name

    @classmethod
    def of_model(cls, name: str, **model: Any) -> "TokenizerDocument":
        """The start of a document, from the `vocab` and `merges` that other files hold."""
        return cls({"version": "1.0", "model": model}, name)

    def to_json(self, indented: bool = False) -> bytes:
        import orjson

        try:
            return orjson.dumps(self._data, option=orjson.OPT_INDENT_2 * indented)
        except TypeError as error:  # such as half of a surrogate pair
            raise damaged(f"the tokenizer of {self.name}", str(error)) from None

    def runner(self) -> JsonTokenizer:
        """The tokenizers library builds it on first use."""
        return JsonTokenizer(lambda: self.to_json().decode(), self.name)

    # The model

    def option(self, key: str) -> Any:
        """One of the model's options, such as `byte_fallback`, or None."""
        return self._data["model"].get(key)

    @property
    def kind(self) -> str:
        """BPE, WordPiece, Unigram or WordLevel. Older files do not state it."""
        model = self._data["model"]
        if "type" in model:
            return str(model["type"])
        if self._has_scores:
            return "Unigram"
        if "merges" in model:
            return "BPE"
        return "WordPiece" if "continuing_subword_prefix" in model else "WordLevel"

    @property
    def prefix(self) -> str:
        """What marks a piece that goes on with a word, such as WordPiece's ##."""
        return self.option("continuing_subword_prefix") or ""

    @property
    def suffix(self) -> str:
        """What marks a piece that ends a word, such as </w>."""
        return self.option("end_of_word_suffix") or ""

    def symbols(self, word: str) -> list[str]:
        """A word as pieces of one character each: "cat" may be c, ##a and ##t."""
        prefix = self.prefix
        symbols = [word[:1], *(prefix + letter for letter in word[1:])]
        symbols[-1] += self.suffix
        return symbols

    @property
    def _vocab(self) -> Any:
        return self._data["model"]["vocab"]

    @property
    def _has_scores(self) -> bool:
        return isinstance(self._vocab, list)

    @property
    def piece_count(self) -> int:
        return len(self._vocab)

    def pieces(self) -> Iterator[tuple[str, int]]:
        """Each piece with its ID. A Unigram vocabulary may repeat one."""
        if self._has_scores:
            return ((entry[0], piece_id) for piece_id, entry in enumerate(self._vocab))
        return iter(self.piece_ids.items())

    @cached_property
    def piece_ids(self) -> Mapping[str, int]:
        return dict(self.pieces()) if self._has_scores else self._vocab

    def score(self, piece_id: int) -> float:
        """0 for anything but a Unigram piece."""
        has_one = self._has_scores and piece_id < self.piece_count
        return float(self._vocab[piece_id][1]) if has_one else 0.0

    @cached_property
    def rarest_id(self) -> int:
        """The Unigram piece with the lowest score, which sets the penalty for unknown text."""
        scores = [score for _, score in self._vocab]
        return scores.index(min(scores))

    @property
    def unknown_token(self) -> str | None:
        piece_id, token = self.option("unk_id"), self.option("unk_token")
        if self._has_scores and type(piece_id) is int and 0 <= piece_id < self.piece_count:
            token = self._vocab[piece_id][0]
        return token if isinstance(token, str) else None

    def merges(self, among: Container[str] | None = None) -> Iterator[tuple[str, str, str]]:
        """The two tokens of each merge, and the token that it makes, in order of rank.

        `among` leaves out the merges that join or make any other token.
        """
        return (tokens for _, tokens in self._merges(among))

    def _merges(self, among: Container[str] | None) -> Iterator[tuple[Any, tuple[str, str, str]]]:
        prefix = self.prefix
        for merge in self.option("merges") or ():
            pair: Sequence[str] = merge.split(" ") if isinstance(merge, str) else merge
            if among is None or (pair[0] in among and pair[-1] in among):
                made = pair[0] + pair[-1].removeprefix(prefix)
                if among is None or made in among:
                    yield merge, (pair[0], pair[-1], made)

    def with_model(self, **options: Any) -> "TokenizerDocument":
        return self._with(model={**self._data["model"], **options})

    def with_only_model(self, **model: Any) -> "TokenizerDocument":
        return self._with(model=model)

    def with_pieces(self, pieces: Iterable[tuple[str, int, float]]) -> "TokenizerDocument":
        """Each is a token, its ID and its score, in order of ID. Unigram's IDs must have no gap."""
        if self._has_scores:
            return self.with_model(vocab=[[token, score] for token, _, score in pieces])
        return self.with_model(vocab={token: piece_id for token, piece_id, _ in pieces})

    def with_merges_added(self, pairs: Sequence[tuple[str, str]]) -> "TokenizerDocument":
        """After the others, and written as those are, unless a token holds a space."""
        if not pairs:
            return self
        old = self.option("merges") or []
        if old and isinstance(old[0], str):
            if not any(" " in left + right for left, right in pairs):
                return self.with_model(merges=[*old, *map(" ".join, pairs)])
            old = [merge.split(" ") for merge in old]
        return self.with_model(merges=[*old, *map(list, pairs)])

    def without_stray_merges(self) -> "TokenizerDocument":
        """Less the merges of tokens that are no longer pieces."""
        if self.kind != "BPE":
            return self
        return self.with_model(merges=[merge for merge, _ in self._merges(self.piece_ids)])

    def with_tokens_of(self, other: "TokenizerDocument") -> "TokenizerDocument":
        """These steps and options, with the other's pieces, merges and added tokens."""
        lists = {
            key: other.option(key) for key in ("vocab", "merges") if key in self._data["model"]
        }
        return self.with_model(**lists).with_added(other.added)

    def splits_like(self, other: "TokenizerDocument") -> bool:
        """Whether both split any text alike, but for the tokens that only one of them has."""

        def rules(each: TokenizerDocument) -> tuple[object, ...]:
            steps = list(each.steps("normalizer", "pre_tokenizer"))
            return steps, [each.option(key) or None for key in _SPLITTING_OPTIONS]

        shared = range(min(self.piece_count, other.piece_count) * self._has_scores)
        return rules(self) == rules(other) and all(self.score(i) == other.score(i) for i in shared)

    # Added tokens

    @cached_property
    def added(self) -> list[AddedToken]:
        return [
            AddedToken(entry["content"], entry["id"], *(bool(entry.get(flag)) for flag in FLAGS))
            for entry in self._data.get("added_tokens") or []
        ]

    @cached_property
    def added_ids(self) -> dict[str, int]:
        """The IDs that the tokenizers library gives the added tokens. It ignores those stated.

        A piece keeps its ID, and the others are numbered from the number of pieces on.
        """
        contents = dict.fromkeys(token.content for token in self.added if token.content)
        known = self._vocab
        if self._has_scores:
            known = {token: piece_id for token, piece_id in self.pieces() if token in contents}
        following = count(self.piece_count)
        return {each: known[each] if each in known else next(following) for each in contents}

    def with_added(self, tokens: Iterable[AddedToken]) -> "TokenizerDocument":
        """These in place of the present ones."""
        return self._with(added_tokens=[{"id": each.stated_id, **each.fields()} for each in tokens])

    # The steps before and after the model

    def steps(self, *stages: str) -> Iterator[Step]:
        """The steps of those stages, such as "normalizer", with sequences flattened."""
        for stage in stages:
            yield from _flattened(self._data.get(stage), _STAGES[stage])

    def has_stage(self, stage: str) -> bool:
        """False only where the document does not even say that the stage is empty."""
        return stage in self._data

    def with_steps(self, **stages: Sequence[Step]) -> "TokenizerDocument":
        return self._with(
            **{
                stage: {"type": "Sequence", _STAGES[stage]: list(steps)}
                if len(steps) > 1
                else next(iter(steps), None)
                for stage, steps in stages.items()
            }
        )

    @property
    def spelling(self) -> Spelling:
        steps = list(self.steps("normalizer", "pre_tokenizer", "decoder"))
        if any(step.get("type") == "ByteLevel" for step in steps):
            return "byte-level"
        marks_spaces = any(
            step.get("type") == "Metaspace" or "▁" in step.values() for step in steps
        )
        return "sentencepiece" if marks_spaces else "plain"

    @property
    def prepends_space(self) -> bool:
        """Whether the normaliser puts a space before each text, as older Llama files do."""
        return any(step.get("type") == "Prepend" for step in self.steps("normalizer"))

    def framing(self) -> Iterator[tuple[str, int]]:
        """The tokens that the post-processor puts around a text, with the IDs that it uses."""
        for step in self.steps("post_processor"):
            yield from ((step[key][0], step[key][1]) for key in ("cls", "sep") if key in step)
            for entry in step.get("special_tokens", {}).values():
                yield from zip(entry["tokens"], entry["ids"], strict=False)

    def frame(self) -> list[str | None]:
        """What the post-processor makes of a single text, for which None stands."""
        tokens: list[str | None] = [None]
        for step in self.steps("post_processor"):
            if "cls" in step:
                tokens = [step["cls"][0], *tokens, step["sep"][0]]
            elif "single" in step:
                named = (piece.get("SpecialToken") for piece in step["single"])
                runs = [
                    step["special_tokens"][it["id"]]["tokens"] if it else tokens for it in named
                ]
                tokens = [token for run in runs for token in run]
        return tokens

    @property
    def padding(self) -> tuple[str, int] | None:
        """The token and the ID that it pads with, if padding is on."""
        padding = self._data.get("padding")
        return (padding.get("pad_token"), padding.get("pad_id")) if padding else None

    def with_references(
        self, new_name: Callable[[str], str], new_id: Callable[[int], int]
    ) -> "TokenizerDocument":
        """Update the tokens named outside the vocabulary: unknown, padding and framing."""
        new = self
        if self.option("unk_token"):
            new = new.with_model(unk_token=new_name(self.option("unk_token")))
        if self.option("unk_id") is not None:
            new = new.with_model(unk_id=new_id(self.option("unk_id")))
        if self.padding:
            changed = {"pad_token": new_name(self.padding[0]), "pad_id": new_id(self.padding[1])}
            new = new._with(padding=self._data["padding"] | changed)
        if processor := self._data.get("post_processor"):
            new = new._with(post_processor=_updated_processor(processor, new_name, new_id))
        return new

    def with_role(
        self, role: str, former: str | None, token: str, token_id: int
    ) -> "TokenizerDocument":
        """Use `token` where the `former` unk, pad, bos or eos token is used in that role."""
        if role == "unk" and self.option("unk_token"):
            return self.with_model(unk_token=token)
        if role == "unk" and self.option("unk_id") is not None:
            return self.with_model(unk_id=token_id)
        if role == "pad" and self.padding:
            changed = {"pad_token": token, "pad_id": token_id}
            return self._with(padding=self._data["padding"] | changed)
        if role in ("bos", "eos") and former in dict(self.framing()):
            steps = self.steps("post_processor")
            framed = [_reframed(step, role == "eos", former, token, token_id) for step in steps]
            return self.with_steps(post_processor=framed)
        return self

    def _with(self, **parts: Any) -> "TokenizerDocument":
        return TokenizerDocument({**self._data, **parts}, self.name)


def _flattened(step: Any, inner: str) -> Iterator[Step]:
    if isinstance(step, dict) and isinstance(step.get(inner), list):
        for each in step[inner]:
            yield from _flattened(each, inner)
    elif isinstance(step, dict):
        yield step


def _reframed(old: Step, is_end: bool, former: str | None, token: str, token_id: int) -> Step:
    """One token may both start and end a text, and then only its place tells which it does."""
    step, key = dict(old), "sep" if is_end else "cls"
    if key in step and step[key][0] == former:
        step[key] = [token, token_id]
    if "special_tokens" not in step:
        return step

    def name(piece: Step) -> str | None:
        return piece["SpecialToken"]["id"] if "SpecialToken" in piece else None

    single = list(map(name, step["single"]))
    before, after = single[: single.index(None)], single[single.index(None) :]
    if former not in (after if is_end else before):
        return step
    does_both = former in before and former in after
    for form in ("single", "pair"):
        names, step[form] = list(map(name, step[form])), list(step[form])
        for place, piece in enumerate(step[form]):
            follows_text = place > 0 and names[place - 1] is None
            if names[place] == former and (not does_both or follows_text == is_end):
                step[form][place] = {"SpecialToken": {**piece["SpecialToken"], "id": token}}
    entries = step["special_tokens"] | {token: {"id": token, "ids": [token_id], "tokens": [token]}}
    used = set(map(name, step["single"] + step["pair"]))
    step["special_tokens"] = {each: entry for each, entry in entries.items() if each in used}
    return step


def _updated_processor(
    old: Step, new_name: Callable[[str], str], new_id: Callable[[int], int]
) -> Step:
    step = dict(old)
    for key in step.keys() & {"sep", "cls"}:
        step[key] = [new_name(step[key][0]), new_id(step[key][1])]
    if "processors" in step:
        step["processors"] = [_updated_processor(s, new_name, new_id) for s in step["processors"]]
    for key in step.keys() & {"single", "pair"}:
        step[key] = [
            {"SpecialToken": {**named, "id": new_name(named["id"])}}
            if (named := piece.get("SpecialToken"))
            else piece
            for piece in step[key]
        ]
    if "special_tokens" in step:
        step["special_tokens"] = {
            new_name(name): {
                "id": new_name(entry["id"]),
                "ids": list(map(new_id, entry["ids"])),
                "tokens": list(map(new_name, entry["tokens"])),
            }
            for name, entry in step["special_tokens"].items()
        }
    return step
