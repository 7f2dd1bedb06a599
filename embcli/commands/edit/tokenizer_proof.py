"""The proofs about the tokenizer: every token has its ID and stays whole, and text splits alike."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from embcli.commands.edit import new_tokenizer
from embcli.commands.edit.extension_proof import before_extension, prove_extension, stale_merges
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.plan import Plan, ProofError, refuse_any
from embcli.commands.edit.setting_texts import Renamer
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core.escapes import quoted
from embcli.core.notices import Silence, listening, warn
from embcli.core.options import OpenOptions
from embcli.core.wording import listed
from embcli.formats.tokenizer.narrow_tokenizer import NarrowTokenizer
from embcli.sources.models import vocab_files
from embcli.sources.models.tokenizer_settings import TokenizerSettings


def prove_tokenizer(old: Vocabulary, new: Vocabulary, plan: Plan) -> list[str]:
    refuse_any("tokens", _misplaced(old, new.tokens, plan))
    if not plan.changes_tokens or not old.document:
        return ["tokens"]  # The tokenizer was copied, or there is none to run.
    if not new.document:
        raise ProofError("tokens", "the new model has no tokenizer")
    refuse_any("tokens", _misnumbered(new))
    if plan.extension:  # It would hide what the other steps do to a text, so they are proved apart.
        before, others = before_extension(old, plan)
        proved = prove_tokenizer(old, before, others)
        prove_extension(before, new, plan.extension)
        return [*proved, "extension"]
    return _prove_splits(old, new, plan)


def _prove_splits(old: Vocabulary, new: Vocabulary, plan: Plan) -> list[str]:
    assert old.document
    assert new.document
    renamer = Renamer(plan.renames, old.marked_tokens)
    own = old.own_texts(_ids_at_risk(old, new, plan), spaced_too=plan.kept is None)
    texts = list(dict.fromkeys([*plan.same_splits, *plan.likely_splits]))
    sentences = _trial_sentences(new, plan)
    asked = [*(text for _, text in own), *texts, *sentences.values()]
    renamed = [*(text for _, text in own), *map(renamer.in_text, texts), *sentences.values()]
    was = old.narrow if plan.kept is not None else NarrowTokenizer(old.document, asked)
    now = NarrowTokenizer(new.document, renamed)
    before, after, count = was.split_all(asked), now.split_all(renamed), len(own)

    for cut in new_tokenizer.cuts(plan, own, before[:count], after[:count]):
        fault = f"{quoted(cut.text)} would be cut into {_pieces(new, cut.new_ids)}"
        raise ProofError("tokens", fault, "Leave the new token out, or spell it another way.")
    _prove_new_tokens(sentences, was, now, new, plan)
    required = set(plan.same_splits)
    for text, old_ids, new_ids in zip(texts, before[count:], after[count:], strict=False):
        refuse_any("splits", _resplit(text, old_ids, new_ids, text in required, old, new, plan))
    framing = new_tokenizer.with_new_references(old.document, plan).framing()
    if {each for _, each in framing} != {each for _, each in new.document.framing()}:
        raise ProofError("splits", "other special tokens would be put around each text")
    return ["tokens", "splits"]


def prove_other_files(model: EditableModel, written: EditableModel, plan: Plan) -> None:
    refuse_any("tokens", _stale_vocabularies(model, written, plan))
    refuse_any("extension", stale_merges(written.folder, plan.extension))
    refuse_any("splits", _other_chats(model, written, plan))


def _misplaced(old: Vocabulary, tokens: Sequence[str | None], plan: Plan) -> Iterator[str]:
    staying = old.tokens if plan.kept is None else old.vocab.tokens.at(plan.kept.tolist())
    for token_id, (token, found) in enumerate(zip_longest(staying, tokens)):
        if token is not None and found != plan.renames.get(token, token):
            yield f"{quoted(plan.new_name(token))} would not have the ID {token_id}"
    for token_id, (planned, found) in enumerate(zip_longest(plan.tokens, tokens)):
        if planned != found:
            yield f"ID {token_id} would be {name_of(found)}, not {name_of(planned)}"


def _misnumbered(new: Vocabulary) -> Iterator[str]:
    assert new.document
    for token, real in new.document.added_ids.items():
        if (stated := new.ids.get(token)) != real:
            yield f"the tokenizers library would give {quoted(token)} the ID {real}, not {stated}"


def _stale_vocabularies(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    """Other programs may read vocab.json or tokenizer.model, where embcli reads tokenizer.json."""
    if not written.folder or (plan.kept is None and not plan.renames and not plan.extension):
        return

    def misplaced_in(each: EditableModel, name: str) -> str | None:
        assert each.folder
        with listening(Silence()):
            settings = TokenizerSettings(each.folder, each.source.config)
            rows = each.token_tensors.rows
            stored = vocab_files.read(
                each.folder, name, settings, OpenOptions(no_cache=True), rows
            ).vocab
        pairs = zip(stored, each.vocabulary.tokens, strict=False)
        return next((token for token, right in pairs if token and token != right), None)

    for name in list(filter(written.folder.has, vocab_files.NAMES))[1:]:
        # A SentencePiece model may have had a numbering of its own all along.
        if (token := misplaced_in(written, name)) and not misplaced_in(model, name):
            yield f"{name} would give {quoted(token)} another ID than the tokenizer does"


def _ids_at_risk(old: Vocabulary, new: Vocabulary, plan: Plan) -> Iterable[int]:
    """Under the same rules, only a new token can cut an old one. Otherwise, all are tried."""
    assert old.document
    assert new.document
    ids: Iterable[int] = range(len(old.tokens))
    if plan.kept is None and old.document.splits_like(new.document):
        new_texts = (entry.content for entry in plan.entries.values())
        ids = {*new_tokenizer.ids_that_hold(old, new_texts), *old.added}
    staying = ((old_id, plan.new_id(old_id)) for old_id in sorted(ids))
    return [old_id for old_id, each in staying if each is not None and each not in plan.entries]


def _trial_sentences(new: Vocabulary, plan: Plan) -> dict[int, str]:
    words = {
        token_id: (entry.content if entry.added else new.vocab.readable(entry.content))
        for token_id, entry in plan.entries.items()
        if entry.added or new.kind == "Unigram"
    }
    return {each: "{0} a {0}, a".format(word.removeprefix(" ")) for each, word in words.items()}


def _prove_new_tokens(
    sentences: dict[int, str],
    was: NarrowTokenizer,
    now: NarrowTokenizer,
    new: Vocabulary,
    plan: Plan,
) -> None:
    assert new.document
    respaced, decodes = [], any(new.document.steps("decoder"))
    for token_id, sentence in sentences.items():
        entry, ids = plan.entries[token_id], now.split(sentence)
        if token_id not in ids:
            raise ProofError(
                "tokens",
                f"the tokenizer would never produce {quoted(entry.content)}, since it changes that "
                "text, or matches another token first",
                "Leave that token out, or spell it another way.",
            )
        if decodes and not (entry.added and entry.added.special):
            sound = (sentence.casefold(), was.decode(was.split(sentence)).casefold())
            respaced += [quoted(entry.content)] * (now.decode(ids).casefold() not in sound)
    if respaced:
        warn(
            f"decoding may not restore the spaces next to {listed(respaced, 3)}: this tokenizer "
            "does not record whether an added token has a space beside it"
        )


def _resplit(
    text: str,
    old_ids: list[int],
    new_ids: list[int],
    is_required: bool,
    old: Vocabulary,
    new: Vocabulary,
    plan: Plan,
) -> Iterator[str]:
    planned = list(map(plan.new_id, old_ids))
    if unknown := plan.roles.get("unk"):
        planned = [unknown.id if each == unknown.former_id else each for each in planned]
        new_ids = [unknown.id if each == unknown.former_id else each for each in new_ids]
    if planned == new_ids or (None in planned and not is_required):
        return
    # A new token changes the text around it, which is what it is for. A new name does not.
    made = (plan.entries.keys() & new_ids).difference(planned)
    if not made:
        place = next(i for i, (a, b) in enumerate(zip_longest(planned, new_ids)) if a != b)
        near = slice(place, place + 4)
        yield (
            f"in {quoted(text)}, {_pieces(old, old_ids[near])} would become "
            f"{_pieces(new, new_ids[near])}"
        )


def _other_chats(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    if (plan.renames or plan.roles) and (template := model.chat_template):
        # A template that writes `eos_token` follows the role. Stand-ins keep renames from that.
        renamer = Renamer(plan.renames, model.vocabulary.marked_tokens)
        holders = {f"{name}_token": role.token for name, role in plan.roles.items()}
        tokens = dict(template.special_tokens) | {key: f"\0{key}\0" for key in holders}
        samples = template._replace(special_tokens=tuple(tokens.items())).samples
        for sample, now in zip(samples, written.sample_chats or [""] * len(samples), strict=True):
            was = renamer.in_text(sample.text)
            for key, token in holders.items():
                was = was.replace(f"\0{key}\0", token)
            if was != now:
                yield f"the chat template would write {quoted(now, 200)}"


def _pieces(vocabulary: Vocabulary, ids: Sequence[int]) -> str:
    return " ".join(map(name_of, vocabulary.vocab.tokens.at(ids))) or "nothing"


def name_of(token: str | None) -> str:
    return "no token" if token is None else quoted(token)
