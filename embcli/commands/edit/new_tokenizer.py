"""The tokenizer that a plan leads to, and what it does to the old tokens."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from embcli.commands.edit.plan import Plan
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core import spelling
from embcli.formats.tokenizer.document import TokenizerDocument

# With more new tokens than this, trying every old token is quicker than searching for each.
_MOST_SEARCHES = 2000


class Cut(NamedTuple):
    """An old token whose own text is now split into several."""

    text: str
    new_ids: list[int]


def edited_document(old: Vocabulary, plan: Plan) -> TokenizerDocument:
    assert old.document
    added = {}
    for old_id, token in old.added.items():
        if (token_id := plan.new_id(old_id)) is not None:
            added[token_id] = token._replace(content=plan.new_name(token.content))
    added |= {token_id: entry.added for token_id, entry in plan.entries.items() if entry.added}
    document = old.document
    if not _only_appends(old, plan):
        document = document.with_pieces(_pieces(old, plan, set(added)))
    if plan.kept is not None:
        document = document.without_stray_merges()
    if plan.extension:
        document = document.with_merges_added(plan.extension.merges)
    document = document.with_added(added[each]._replace(stated_id=each) for each in sorted(added))
    return with_new_references(document, plan)


def with_new_references(document: TokenizerDocument, plan: Plan) -> TokenizerDocument:
    """The unknown token, the padding and the tokens around a text follow the plan."""
    document = document.with_references(plan.new_name, plan.renumbered)
    for name, role in plan.roles.items():
        document = document.with_role(name, role.former, role.token, role.id)
    return document


def _only_appends(old: Vocabulary, plan: Plan) -> bool:
    """Whether the plan only puts added tokens after the last ID, outside the model."""
    assert old.document
    end = old.document.piece_count
    outside = sorted(each for each in {*old.added, *plan.entries} if each >= end)
    are_appended = all(entry.added and each >= end for each, entry in plan.entries.items())
    is_gapless = len(old.tokens) <= end + len(outside) and None not in old.tokens[:end]
    follow_on = outside == list(range(end, end + len(outside)))
    stay = plan.kept is None and not plan.renames and "unk" not in plan.roles
    return stay and are_appended and is_gapless and follow_on


def _pieces(old: Vocabulary, plan: Plan, added: set[int]) -> list[tuple[str, int, float]]:
    assert old.document
    scores: dict[int, float] = {}
    for _, old_id in old.document.pieces():
        if (token_id := plan.new_id(old_id)) is not None:
            scores[token_id] = old.document.score(old_id)
    scores |= {each: entry.score for each, entry in plan.entries.items() if not entry.added}
    # The tokenizers library ignores the ID that an added token states, and numbers it after the
    # vocabulary. Where that would give another ID, the token is listed in the vocabulary too.
    outside = sorted(added - scores.keys())
    # So is the unknown token, which the model looks up there.
    is_unknown_outside = "unk" in plan.roles and plan.roles["unk"].id in outside
    if is_unknown_outside or outside != list(range(len(scores), len(scores) + len(outside))):
        scores |= dict.fromkeys(outside, old.lowest_score)
    if old.kind == "Unigram" and max(scores) >= len(scores):
        raise old.cannot_rewrite("a Unigram vocabulary cannot skip an ID that the settings reserve")
    return [(str(plan.tokens[each]), each, scores[each]) for each in sorted(scores)]


def ids_that_hold(old: Vocabulary, new_texts: Iterable[str]) -> list[int]:
    """The old tokens in which one of those texts may be found. No other can be cut by them."""
    texts = {form for text in new_texts for form in (text, old.narrow.normalised(text))}
    texts = {text.strip(" ▁") or text for text in texts}
    if len(texts) > _MOST_SEARCHES:
        return list(range(len(old.tokens)))
    texts.update([form for t in texts for form in spelling.stored_forms(t, old.vocab.spelling)])
    # Letter case is ignored, as a normaliser may ignore it.
    listed = "\0".join((token or "").replace("\0", "") for token in old.tokens).casefold()
    starts = sorted(start for text in texts if text for start in _starts(text.casefold(), listed))
    ids, token_id, counted_to = [], 0, 0
    for start in starts:
        token_id += listed.count("\0", counted_to, start)
        counted_to = start
        ids.append(token_id)
    return list(dict.fromkeys(ids))


def _starts(text: str, listed: str) -> Iterator[int]:
    start = listed.find(text)
    while start >= 0:
        yield start
        start = listed.find(text, start + 1)


def cuts(
    plan: Plan, texts: list[tuple[int, str]], before: list[list[int]], after: list[list[int]]
) -> Iterator[Cut]:
    """`texts` holds the old tokens' IDs and own texts, and the lists say how each splits."""
    for (old_id, text), old_ids, new_ids in zip(texts, before, after, strict=True):
        if old_id in old_ids and plan.new_id(old_id) not in new_ids and len(new_ids) > 1:
            yield Cut(text, new_ids)
