"""What an extension does to text: the proof that it only joins tokens, and how many it saves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from embcli.commands.edit.new_tokenizer import edited_document
from embcli.commands.edit.plan import Extension, Plan, Saving, refuse_any
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core.escapes import quoted
from embcli.formats.tokenizer.tokenizer_assembly import parse_merges
from embcli.sources.folders import Folder
from embcli.sources.models.vocab_files import MERGES

_OLD_TOKENS_TRIED = 1000
# Text that no corpus need hold, and that must come through all the same.
_OTHER_TEXT = (
    "The quick brown fox didn't jump over 12,345 lazy dogs (or so they say).",
    "  def f(x):\n\treturn x[0]  +  1  # <0x41> ## </w>\r\n\n ",
    "Größe, déjà vu, їжак, 日本語, 한국어, عربى, 🙂",
)


def before_extension(old: Vocabulary, plan: Plan) -> tuple[Vocabulary, Plan]:
    """What the edit's other steps lead to."""
    assert plan.extension
    learned = plan.extension.ids
    others = replace(
        plan,
        tokens=[None if i in learned else token for i, token in enumerate(plan.tokens)],
        entries={i: entry for i, entry in plan.entries.items() if i not in learned},
        extension=None,
    )
    if not others.changes_tokens:
        return old, others
    return old.after(others, edited_document(old, others)), others


def prove_extension(before: Vocabulary, new: Vocabulary, extension: Extension) -> None:
    refuse_any("extension", _changed_rules(before, new, extension))
    refuse_any("extension", _harmed_texts(before, new, extension))


def _harmed_texts(before: Vocabulary, new: Vocabulary, extension: Extension) -> Iterator[str]:
    assert before.document
    old_ids = range(0, len(before.tokens), 1 + len(before.tokens) // _OLD_TOKENS_TRIED)
    texts = [*extension.texts, *_OTHER_TEXT, *(text for _, text in before.own_texts(old_ids))]
    # After a line end, no tokenizer puts a space before it.
    texts += [f"{text}\n{text}" for _, text in new.own_texts(sorted(extension.ids), False)]
    splits = [each.runner.encode(texts, special=False) for each in (before, new)]
    if extension.ids.isdisjoint(chain(*splits[1])):
        yield "the tokenizer would never produce the new tokens"
    decodes, growth = any(before.document.steps("decoder")), 0
    for place, (text, was, now) in enumerate(zip(texts, *splits, strict=True)):
        longer = len(now) - len(was)
        decodes_alike = (
            was == now or not decodes or before.runner.decode(was) == new.runner.decode(now)
        )
        if (longer > 0 or not decodes_alike) and _is_partly_unknown(text, was, before):
            continue  # It may now be spelled in full.
        if not decodes_alike:
            yield f"{quoted(text)} would decode as {quoted(new.runner.decode(now))}"
        # WordPiece takes the longest piece first, which may leave an awkward rest of a word.
        if longer > 0 and before.kind != "WordPiece":
            yield f"{quoted(text)} would take {len(now):,} tokens, not {len(was):,}"
        growth += longer * (place < len(extension.texts))
    if growth > 0:
        yield f"a sample of the corpus would take {growth:,} more tokens"


def _is_partly_unknown(text: str, ids: Sequence[int], vocabulary: Vocabulary) -> bool:
    document, unknown = vocabulary.document, _unknown_id(vocabulary)
    assert document
    if unknown is not None or document.option("byte_fallback"):
        return unknown in ids
    # With no unknown token, BPE drops a character that it lacks.
    words = vocabulary.narrow.words_of(text)
    return not all(piece in vocabulary.ids for word in words for piece in document.symbols(word))


def _changed_rules(before: Vocabulary, new: Vocabulary, extension: Extension) -> Iterator[str]:
    """With the same steps and scores, and new merges only at the end, any text is safe."""
    assert before.document
    assert new.document
    planned = before.document.with_merges_added(extension.merges)
    for wanted, found in zip_longest(planned.merges(), new.document.merges()):
        if wanted != found:
            yield f"the merge that makes {quoted((wanted or found)[2])} would be out of its place"
    if not planned.with_model(merges=None).splits_like(new.document.with_model(merges=None)):
        yield "the tokenizer's steps or old scores would change"
    if sorted(planned.framing()) != sorted(new.document.framing()):
        yield "other special tokens would be put around each text"


def stale_merges(folder: Folder | None, extension: Extension | None) -> Iterator[str]:
    """Other programs may read merges.txt, where embcli reads tokenizer.json."""
    merges = extension.merges if extension else ()
    data = folder.read_small(MERGES) if folder and merges else None
    if data and parse_merges(data.decode(), MERGES)[-len(merges) :] != merges:
        yield f"{MERGES} would not end with the new merges"


def _unknown_id(vocabulary: Vocabulary) -> int | None:
    assert vocabulary.document
    return vocabulary.ids.get(vocabulary.document.unknown_token or "")


def saving_on(held_out: Sequence[str], old: Vocabulary, plan: Plan) -> Saving | None:
    new, counts = old.after(plan, edited_document(old, plan)), list[tuple[int, int]]()
    for each in (old, new) if held_out else ():
        ids, unknown = list(chain(*each.runner.encode(held_out, special=False))), _unknown_id(each)
        counts.append((len(ids), 0 if unknown is None else ids.count(unknown)))
    if not counts or not counts[0][0]:
        return None
    (before, unknown_before), (after, unknown_after) = counts
    return Saving(before, after, 1 - after / before, unknown_before, unknown_after)
