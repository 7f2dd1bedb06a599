"""An edit proves itself: it opens what it wrote, and compares that with the source and the plan.

Nothing here asks which options were given. A new step of `edit` says in the plan what it changes,
and is then held to that.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from embcli.commands.edit import new_tokenizer
from embcli.commands.edit.model import EditableModel, open_model
from embcli.commands.edit.outputs import NewModel
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.planning import sample_chats
from embcli.commands.edit.setting_texts import Renamer
from embcli.commands.edit.settings import ModelSettings
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.commands.edit.weights import changed_tensors
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.notices import Silence, listening, progress, warn
from embcli.core.options import OpenOptions
from embcli.core.wording import listed, shape_text
from embcli.formats.safetensors import safetensors_file
from embcli.formats.tokenizer.narrow_tokenizer import NarrowTokenizer
from embcli.sources.models import vocab_files
from embcli.sources.models.tokenizer_settings import TokenizerSettings
from embcli.sources.source import Source
from embcli.storage.blob import FileBlob
from embcli.storage.open_files import OpenFiles

# Each proof's name in a result, and what it shows.
CLAIMS = {
    "tokens": "every token has its planned ID and stays whole",
    "splits": "text splits as planned",
    "settings": "no setting holds an old name or ID",
    "files": "every tensor and file is accounted for",
    "check": "check finds no new error",
}
_UNFORESEEN = "embcli cannot make this edit safely. Make it with the model's own code."
_SAMPLED_ROWS = 256
_NO_CACHE = OpenOptions(no_cache=True)


class ProofError(EmbcliError):
    def __init__(self, proof: str, fault: str, fix: str = _UNFORESEEN) -> None:
        super().__init__(
            f"nothing was written: the proof that {CLAIMS[proof]} failed: {fault}", fix
        )


def prove_planned(model: EditableModel, plan: Plan, new: NewModel) -> list[str]:
    """For a dry run: what can be proved with no files."""
    with model.explaining_damage():
        old = model.vocabulary
        planned = old.after(plan, new.document)
        proved = _prove_tokenizer(old, planned, plan)
        return [*proved, *prove_settings(model, plan)]


def prove_written(model: EditableModel, plan: Plan, new: NewModel, path: Path) -> list[str]:
    """`path` is the new folder or file, still under its temporary name. Returns the proofs."""
    with progress("proving", None, ""), model.explaining_damage():
        _refuse_any("files", _lost_files(model, new, path))
        source, written = _reopened(path)
        with source:
            _refuse_any("files", _lost_tensors(model, written, plan))
            proved = _prove_tokenizer(model.vocabulary, written.vocabulary, plan)
            _refuse_any("tokens", _stale_vocabularies(model, written, plan))
            _refuse_any("splits", _other_chats(model, written, plan))
            proved += prove_settings(model, plan, written)
            _refuse_any("check", _new_errors(model, written, plan))
    return [*proved, "files", "check"]


def _reopened(path: Path) -> tuple[Source, EditableModel]:
    # Whatever there is to say about these files was said about the source.
    with listening(Silence()):
        try:
            source = _open(path)
            written = open_model(source)
            len(written.vocabulary.tokens)
        except EmbcliError as error:
            raise ProofError("check", f"the new model cannot be opened: {error.cause}") from error
    return source, written


def _open(path: Path) -> Source:
    if path.is_dir():
        return Source.open(str(path.absolute()), _NO_CACHE)
    # `Source.open` refuses a file with a temporary name, as a leftover.
    files = OpenFiles()
    with files.collecting():
        contents = safetensors_file.read(FileBlob.open(path), _NO_CACHE)
    return Source(path.name, contents, _NO_CACHE, files)


def _refuse_any(proof: str, faults: Iterable[str]) -> None:
    for fault in faults:
        raise ProofError(proof, fault)


# The files and the tensors


def _lost_files(model: EditableModel, new: NewModel, path: Path) -> Iterator[str]:
    if not (folder := model.folder):
        return
    for file in new.files:
        if not (path / file.name).is_file() or (path / file.name).stat().st_size != file.size:
            yield f"{visible(file.name)} was not written whole"
    # The weights may have new file names, so they are accounted for tensor by tensor.
    known = {*(file.name for file in new.files), *new.left_out, *model.weights, model.index}
    for name in folder.names:
        if name not in known and not name.startswith(".") and folder.can_read(name):
            yield f"{visible(name)} is neither copied nor listed as left out"


def _lost_tensors(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    resized = {tensor.name: tensor for tensor in changed_tensors(model, plan)}
    found = written.contents.tensors
    for name, old in model.contents.tensors.items():
        if not model.folder and name.startswith("embcli."):
            continue  # A saved table keeps its vocabulary in tensors.
        shape = resized[name].shape_after(plan) if name in resized else old.shape
        if name not in found or (found[name].shape, found[name].dtype) != (shape, old.dtype):
            yield f"{quoted(name, 200)} was not written as {old.dtype} {shape_text(shape)}"
    for name, tensor in resized.items():
        old_ids = plan.old_ids(tensor.rows)
        old_ids[list(plan.starts.get(name, ()))] = -1
        if plan.unpadded_rows:  # The rows that only pad a head may get new values.
            old_ids[old_ids >= plan.unpadded_rows] = -1
        ids = np.flatnonzero(old_ids >= 0)
        if not tensor.width:
            continue
        ids = np.append(ids[:: 1 + len(ids) // _SAMPLED_ROWS], ids[-1:])
        rows = replace(tensor, stored=found[name]).matrix.rows(ids)
        if rows.tobytes() != tensor.matrix.rows(old_ids[ids]).tobytes():
            yield f"rows of {quoted(name, 200)} are not at their tokens' IDs"


# The tokenizer


def _prove_tokenizer(old: Vocabulary, new: Vocabulary, plan: Plan) -> list[str]:
    _refuse_any("tokens", _misplaced(old, new.tokens, plan))
    if not plan.changes_tokens or not old.document:
        return ["tokens"]  # The tokenizer was copied, or there is none to run.
    if not new.document:
        raise ProofError("tokens", "the new model has no tokenizer")
    _refuse_any("tokens", _misnumbered(new))

    renamer = Renamer(plan.renames, old.marked_tokens)
    own = old.own_texts(_ids_at_risk(old, new, plan))
    texts = list(dict.fromkeys([*plan.same_splits, *plan.likely_splits]))
    sentences = _trial_sentences(new, plan)
    asked = [*own.values(), *texts, *sentences.values()]
    renamed = [*own.values(), *map(renamer.in_text, texts), *sentences.values()]
    was = old.narrow if plan.kept is not None else NarrowTokenizer(old.document, asked)
    now = NarrowTokenizer(new.document, renamed)
    before, after, count = was.split_all(asked), now.split_all(renamed), len(own)

    for cut in new_tokenizer.cuts(plan, own, before[:count], after[:count]):
        fault = f"{quoted(cut.text)} would be cut into {_pieces(new, cut.new_ids)}"
        raise ProofError("tokens", fault, "Leave the new token out, or spell it another way.")
    _prove_new_tokens(sentences, was, now, new, plan)
    required = set(plan.same_splits)
    for text, old_ids, new_ids in zip(texts, before[count:], after[count:], strict=False):
        _refuse_any("splits", _resplit(text, old_ids, new_ids, text in required, old, new, plan))
    framing = [plan.renumbered(old_id) for _, old_id in old.document.framing()]
    if sorted(framing) != sorted(token_id for _, token_id in new.document.framing()):
        raise ProofError("splits", "other special tokens would be put around each text")
    return ["tokens", "splits"]


def _misplaced(old: Vocabulary, tokens: Sequence[str | None], plan: Plan) -> Iterator[str]:
    for old_id, token in enumerate(old.tokens):
        if token is None or (token_id := plan.new_id(old_id)) is None:
            continue
        if token_id >= len(tokens) or tokens[token_id] != plan.new_name(token):
            yield f"{quoted(plan.new_name(token))} would not have the ID {token_id}"
    for token_id, (planned, found) in enumerate(zip_longest(plan.tokens, tokens)):
        if planned != found:
            yield f"ID {token_id} would be {_name(found)}, not {_name(planned)}"


def _misnumbered(new: Vocabulary) -> Iterator[str]:
    assert new.document
    for token, real in new.document.added_ids.items():
        if (stated := new.ids.get(token)) != real:
            yield f"the tokenizers library would give {quoted(token)} the ID {real}, not {stated}"


def _stale_vocabularies(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    """Other programs may read vocab.json or tokenizer.model, where embcli reads tokenizer.json."""
    if not written.folder or (plan.kept is None and not plan.renames):
        return

    def misplaced_in(each: EditableModel, name: str) -> str | None:
        assert each.folder
        with listening(Silence()):
            settings = TokenizerSettings(each.folder, each.source.config)
            rows = each.token_tensors.rows
            stored = vocab_files.read(each.folder, name, settings, _NO_CACHE, rows).vocab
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
    return {each: "a {0} a {0}, a".format(word.removeprefix(" ")) for each, word in words.items()}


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
    if plan.renames:
        renamer = Renamer(plan.renames, model.vocabulary.marked_tokens)
        for was, now in zip_longest(sample_chats(model), sample_chats(written), fillvalue=""):
            if renamer.in_text(was) != now:
                yield f"the chat template would write {quoted(now, 200)}"


def _pieces(vocabulary: Vocabulary, ids: Sequence[int]) -> str:
    return " ".join(map(_name, vocabulary.vocab.tokens.at(ids))) or "nothing"


def _name(token: str | None) -> str:
    return "no token" if token is None else quoted(token)


# The settings


def prove_settings(
    model: EditableModel, plan: Plan, written: EditableModel | None = None
) -> list[str]:
    """With no `written`, this tries the planned settings."""
    if not model.folder:
        return []
    old = model.vocabulary
    if written:
        settings = ModelSettings(
            written.folder, {*model.token_tensors.sizes, plan.rows}, written.files.copied
        )
        new = written.vocabulary
    else:
        settings, new = model.settings.edited(plan, old), old.after(plan, None)
    _prove_names(settings, Renamer(plan.renames, old.marked_tokens), plan)
    found, present = defaultdict(list), {*settings.files, *settings.text_files}
    for file, use in settings.ids(new):
        found[file, use.path].append(use.id)
    for file, use in model.settings.with_changes(plan).ids(old):
        if use.id >= model.full_rows or file not in present:
            continue  # It was no token's ID, or the user's own file takes the place of this one.
        planned, there = plan.new_id(use.id), found[file, tuple(map(plan.new_name, use.path))]
        if planned in there or (planned is None and use.kind == "optional"):
            continue
        what = "removes that token" if planned is None else f"moves that token to {planned}"
        raise ProofError(
            "settings",
            f"{_place(file, use.path)} holds {use.id}, which looks like the ID of "
            f"{_name(old.vocab.token(use.id))}. The edit {what}, and embcli cannot follow it there",
            "Take that setting out of a copy of the model, edit the copy, and put the setting "
            "back. id_map.json gives each new ID.",
        )
    return ["settings"]


def _prove_names(settings: ModelSettings, renamer: Renamer, plan: Plan) -> None:
    # An old name may be another token's new one.
    gone = plan.renames.keys() - {entry.content for entry in plan.entries.values()}
    for file, content in (settings.files | settings.text_files).items() if gone else ():
        for path, name in renamer.left_in(content, gone):
            raise ProofError(
                "settings",
                f"{_place(file, path)} holds {quoted(name)}, and embcli cannot tell whether that "
                "is the token",
                f"Change it there in a copy of the model, or leave it out of {option('rename')}.",
            )


def _place(file: str, path: Sequence[str]) -> str:
    return visible(f"{'.'.join(path)} in {file}" if path else file)


# The audit


def _new_errors(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    """Only a row that the edit made can be newly non-finite, so no table is read whole."""
    from embcli.commands.check.command import errors_in

    for tensor in written.token_tensors.each:
        made = np.array(sorted(plan.starts.get(tensor.name, ())), np.int64)
        made = made[made < tensor.rows] if tensor.width else made[:0]
        for ids in np.array_split(made, 1 + len(made) // 1024):
            if len(ids) and not np.isfinite(tensor.matrix.rows(ids)).all():
                yield f"non-finite: a new row of {quoted(tensor.name, 200)} holds NaN or infinity"
    with listening(Silence()):
        errors = errors_in(written.source, ignore=["non-finite"])
        known = errors_in(model.source, ignore=["non-finite"]) if errors else []
    counts = {(finding.code, finding.tensor): finding.count for finding in known}
    for finding in errors:
        if finding.count > counts.get((finding.code, finding.tensor), 0):
            yield f"{finding.code}: {finding.message}"
