"""Carry a plan out in a tokenizer.json."""

from typing import Any

from embcli.commands.edit.plan import Plan, Trim
from embcli.commands.edit.tokenizer_parts import merges_in, pieces_in, runner_of
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.formats.tokenizer.tokenizer_assembly import AddedToken, Document


def edited_document(old: Vocabulary, plan: Plan) -> Document:
    """The new tokenizer. It shares its unchanged parts with the old one."""
    assert old.document
    added = {}
    for old_id, entry in old.added.items():
        if (token_id := plan.new_id(old_id)) is not None:
            added[token_id] = {**entry, "id": token_id, "content": plan.tokens[token_id]}
    for token_id, new in plan.entries.items():
        if new.added:
            added[token_id] = {"id": token_id, **flags_of(new.added)}
    model = {**old.document["model"], "vocab": _model_vocab(old, plan, set(added))}
    if plan.kept is not None and old.kind == "BPE":
        ranked = zip(model["merges"], merges_in(old.document), strict=True)
        known = model["vocab"].__contains__
        model["merges"] = [merge for merge, tokens in ranked if all(map(known, tokens))]
    entries = [added[token_id] for token_id in sorted(added)]
    return with_references_updated({**old.document, "model": model, "added_tokens": entries}, plan)


def flags_of(token: AddedToken) -> dict[str, Any]:
    return {key: value for key, value in token._asdict().items() if key != "stated_id"}


def _only_appends(old: Vocabulary, plan: Plan) -> bool:
    """Whether the plan only puts added tokens after the last ID, outside the model."""
    assert old.document
    end = len(old.document["model"]["vocab"])
    outside = sorted(each for each in {*old.added, *plan.entries} if each >= end)
    are_appended = all(entry.added and each >= end for each, entry in plan.entries.items())
    is_gapless = len(old.tokens) <= end + len(outside) and None not in old.tokens[:end]
    follow_on = outside == list(range(end, end + len(outside)))
    return plan.kept is None and not plan.renames and are_appended and is_gapless and follow_on


def _model_vocab(old: Vocabulary, plan: Plan, added: set[int]) -> Any:
    assert old.document
    stored = old.document["model"]["vocab"]
    if _only_appends(old, plan):
        return stored
    scores: dict[int, float] = {}
    for _, old_id in pieces_in(old.document):
        if (token_id := plan.new_id(old_id)) is not None:
            scores[token_id] = stored[old_id][1] if old.kind == "Unigram" else 0.0
    scores |= {each: entry.score for each, entry in plan.entries.items() if not entry.added}
    # The tokenizers library ignores the ID that an added token states, and numbers it after the
    # vocabulary. Where that would give another ID, the token is listed in the vocabulary too.
    outside = sorted(added - scores.keys())
    if outside != list(range(len(scores), len(scores) + len(outside))):
        scores |= dict.fromkeys(outside, old.lowest_score if old.kind == "Unigram" else 0.0)
    if old.kind != "Unigram":
        return {plan.tokens[token_id]: token_id for token_id in sorted(scores)}
    if max(scores) >= len(scores):
        raise old.cannot_rewrite("a Unigram vocabulary cannot skip an ID that the settings reserve")
    return [[plan.tokens[token_id], scores[token_id]] for token_id in range(len(scores))]


def with_references_updated(document: Document, plan: Plan) -> Document:
    """Update the tokens that are named outside the vocabulary: unknown, padding and framing."""
    document, model = dict(document), dict(document["model"])
    if model.get("unk_token"):
        model["unk_token"] = plan.new_name(model["unk_token"])
    if model.get("unk_id") is not None:
        model["unk_id"] = plan.renumbered(model["unk_id"])
    if padding := document.get("padding"):
        document["padding"] = padding | {
            "pad_id": plan.renumbered(padding["pad_id"]),
            "pad_token": plan.new_name(padding["pad_token"]),
        }
    if document.get("post_processor"):
        document["post_processor"] = _updated_processor(document["post_processor"], plan)
    return {**document, "model": model}


def _updated_processor(old: dict[str, Any], plan: Plan) -> dict[str, Any]:
    step = dict(old)
    for key in step.keys() & {"sep", "cls"}:
        step[key] = [plan.new_name(step[key][0]), plan.renumbered(step[key][1])]
    if "processors" in step:
        step["processors"] = [_updated_processor(inner, plan) for inner in step["processors"]]
    for key in step.keys() & {"single", "pair"}:
        step[key] = [
            {"SpecialToken": {**named, "id": plan.new_name(named["id"])}}
            if (named := piece.get("SpecialToken"))
            else piece
            for piece in step[key]
        ]
    if "special_tokens" in step:
        step["special_tokens"] = {
            plan.new_name(name): {
                "id": plan.new_name(entry["id"]),
                "ids": list(map(plan.renumbered, entry["ids"])),
                "tokens": list(map(plan.new_name, entry["tokens"])),
            }
            for name, entry in step["special_tokens"].items()
        }
    return step


def framing_ids(step: Any) -> list[int]:
    """The IDs that a post-processor puts around a text."""
    if not isinstance(step, dict):
        return []
    return [
        *(step[key][1] for key in step.keys() & {"sep", "cls"}),
        *(each for entry in step.get("special_tokens", {}).values() for each in entry["ids"]),
        *(each for inner in step.get("processors", ()) for each in framing_ids(inner)),
    ]


def check_splits_alike(document: Document, old: Vocabulary, plan: Plan, trim: Trim) -> None:
    """Run the trimmed tokenizer on the start of the corpus. Refuse if anything splits otherwise."""
    if trim.min_count > 1 or plan.entries or document["model"].get("dropout"):
        return
    before = old.runner.encode(trim.sample, special=True)
    after = runner_of(document, old.name).encode(trim.sample, special=True)
    if [list(map(plan.new_id, ids)) for ids in before] != after:
        raise old.cannot_rewrite("once trimmed, it would split the corpus into other tokens")
