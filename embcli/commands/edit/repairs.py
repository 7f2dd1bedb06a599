"""The safe repairs of `--fix`. Each is named by the code of the finding that it mends."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from embcli.analysis.scan import scan
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.plan import Reason, Repair, SettingChange
from embcli.commands.edit.settings import GENERATION
from embcli.commands.edit.token_tensors import TokenTensor
from embcli.commands.shared.audit.findings import Disagreement, Finding, Groups
from embcli.commands.shared.audit.token_stats import RESERVED_NAME
from embcli.core.dtypes import Ids, Values
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.wording import counted, listed
from embcli.sources.models import layouts, model_config
from embcli.sources.models.model import CONFIG

_TIED_KEY, _PADDING_KEY, _SIZE_KEY = "tie_word_embeddings", "pad_token_id", "vocab_size"


def has_diverged(non_finite_rows: int, rows: int) -> bool:
    """Whether so many rows are non-finite that new ones would only hide a failed training run."""
    return 4 * non_finite_rows > rows


def why_unsafe(model: EditableModel, finding: Finding, fault: Disagreement) -> str | None:
    """Why a setting that the audit disputes must be left as it is. None if it can be mended."""
    if fault.key == _SIZE_KEY:
        return None
    if fault.file not in model.settings.files:
        return "it is not in a file of settings"
    if fault.key == _TIED_KEY:
        heads = [tensor.name for tensor in model.token_tensors.each if tensor.kind == "head"]
        if not fault.expected and finding.tensor not in heads:
            return "the flag is about the head, and this is no head"
        return _why_flag_stays(model, bool(fault.expected))
    if not fault.key.endswith("_token_id"):
        return "that is the model's own shape, so these weights may be another model's"
    return _why_id_stays(model, fault)


def _why_id_stays(model: EditableModel, fault: Disagreement) -> str | None:
    if model.why_tokenizer_is_foreign:
        return model.why_tokenizer_is_foreign
    is_padding = (fault.file, fault.key) == (CONFIG, _PADDING_KEY)
    if is_padding and model_config.positions_depend_on_padding(model.source.config):
        return "this model numbers its positions from that ID"
    if is_padding and model_config.is_of_type(model.source.config, layouts.LOADS_BY_PADDING_ID):
        return "this model sets its tables up by that ID when it is loaded"
    takes_one = model_config.is_of_type(model.source.config, layouts.ONE_END_TOKEN)
    if takes_one and fault.file == CONFIG and isinstance(fault.expected, list):
        return f"this model takes one ID there, so list them in {GENERATION}"
    has_no_row = type(fault.value) is int and fault.value >= model.full_rows
    if fault.expected is None and not (is_padding and has_no_row) and not _gets_rows(model, fault):
        return "nothing says what the right ID is"
    return None


def _why_flag_stays(model: EditableModel, ties: bool) -> str | None:
    """In many models, the tie flag does more than tie the head."""
    config, names = model.source.config, model.contents.tensors.keys()
    if model_config.setting(config, layouts.SCALES_IF_TIED_KEY, int) is not None:
        is_stated = model_config.setting(config, "scale_decoder_outputs", bool) is ties
        return None if is_stated else "in this model that flag also scales the logits"
    tables = [each.name for each in model.token_tensors.each if each.kind == "table"]
    decoders = {found[0] for name in names if (found := re.match(layouts.DECODER_STACK, name))}
    shared = [name for name in names if re.search(layouts.TIED_WITH_THE_HEAD, name)]
    if not all(any(table.startswith(each) for table in tables) for each in decoders):
        shared += tables
    # BERT's head has its bias under two names, and a tied model stores only one.
    for head in (name for name in names if name.endswith(".decoder.weight")):
        biases = {head.replace("decoder.weight", end) for end in ("bias", "decoder.bias")}
        if len(biases & names) == 1:
            shared += biases & names
    if shared and not ties:
        return f"that flag also ties {quoted(shared[0], 200)} to a tensor that is not stored"
    return None


def _gets_rows(model: EditableModel, fault: Disagreement) -> bool:
    """Whether the setting is right, and its IDs only lack the rows that this repair makes."""
    stated = _as_list(fault.value)
    missing = range(model.token_tensors.rows, model.full_rows)
    return bool(fault.ids) and all(each in missing and each in stated for each in fault.ids)


class Repairs:
    """Adds the rows that must start again to `restarts`, by tensor and then by ID."""

    def __init__(
        self,
        model: EditableModel,
        findings: Sequence[Finding],
        restarts: dict[str, dict[int, Reason]],
    ) -> None:
        self._model, self._restarts = model, restarts
        self._values: dict[tuple[str, str], Any] = {}  # by file and key
        self.done = [each for tensor in model.token_tensors.each for each in self._rows(tensor)]
        if len(model.vocabulary.vocab) > model.full_rows:
            why = f"no rows are made: {model.why_tokenizer_is_foreign}"
            self.done.append(Repair("tokens-beyond-table", why, False))
        for finding in findings:
            for fault in finding.details.get("disagreements", ()):
                self.done.append(self._setting(finding, fault))
        self.setting_changes = [
            SettingChange(file, (*path, key), value)
            for (file, key), value in self._values.items()
            for path in self._sections_for(file, key)
        ]

    def _rows(self, tensor: TokenTensor) -> Iterator[Repair]:
        model, name = self._model, quoted(tensor.name, 200)
        table_rows, restarts = model.token_tensors.rows, self._restarts[tensor.name]
        rows = table_rows if tensor.is_unpadded else tensor.rows
        restarts.update(dict.fromkeys(range(rows, model.full_rows), "had no row"))
        grows = f"{name} gets {counted(model.full_rows - tensor.rows, 'more row')}"
        if rows < min(len(model.vocabulary.vocab), model.full_rows) and rows == table_rows:
            yield Repair("tokens-beyond-table", grows)
        elif rows < model.full_rows:
            yield Repair("head-mismatch", grows)
        elif tensor.rows > table_rows:
            yield Repair("head-mismatch", f"the table gets as many rows as {name}")
        if not tensor.width:
            return
        ids = np.concatenate(list(scan(tensor.matrix, _non_finite_ids, "checking")))
        if has_diverged(len(ids), tensor.rows):
            why = f"{len(ids):,} of the {tensor.rows:,} rows of {name} are lost"
            text = f"{why}, so go back to an earlier checkpoint"
            yield Repair("non-finite", text, False, tensor.name)
        elif len(ids):
            restarts.update(dict.fromkeys(ids.tolist(), "non-finite"))
            text = f"{counted(len(ids), 'row')} of {name} will start again"
            yield Repair("non-finite", text, True, tensor.name)

    def _setting(self, finding: Finding, fault: Disagreement) -> Repair:
        if why := why_unsafe(self._model, finding, fault):
            return Repair(finding.code, f"{fault.message}; {why}", False)
        where = f"{fault.key} in {fault.file}"
        if fault.key == _SIZE_KEY:  # The plan sets every size.
            return Repair(finding.code, f"{where} becomes the number of rows, not {fault.value}")
        if _gets_rows(self._model, fault):
            return Repair(finding.code, f"the ID that {where} gives gets a row")
        value = fault.expected
        if fault.key == "eos_token_id" and (earlier := self._values.get((fault.file, fault.key))):
            # The tokenizer and the chat template may each name an end token that is missing.
            ids = list(dict.fromkeys([*_as_list(earlier), *_as_list(value)]))
            value = ids if ids[1:] else ids[0]
        self._values[fault.file, fault.key] = value
        generation = self._model.settings.files.get(GENERATION, {})
        if fault.key == _PADDING_KEY and generation.get(_PADDING_KEY, "unset") == fault.value:
            self._values[GENERATION, _PADDING_KEY] = value
        return Repair(
            finding.code, f"{where} becomes {json.dumps(value)}, not {json.dumps(fault.value)}"
        )

    def _sections_for(self, file: str, key: str) -> list[tuple[str, ...]]:
        """The text model's sections that state the key, or else the one where it belongs."""
        settings = self._model.settings.files[file]
        decoder = settings.get("decoder")
        # The flag at the top of an encoder-decoder is about its two halves, not about the head.
        is_in_decoder = key == _TIED_KEY and isinstance(decoder, dict) and "model_type" in decoder
        ours = list(model_config.text_sections(settings["decoder"] if is_in_decoder else settings))
        stating = [
            path
            for path, section in self._model.settings.sections(settings)
            if section.get(key) is not None and any(section is each for each in ours)
        ]
        return stating or [("decoder",) if is_in_decoder else ()]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _non_finite_ids(first: int, block: Values) -> Ids:
    return first + np.flatnonzero(~np.isfinite(block).all(axis=1))


def copies_in(groups: Groups, model: EditableModel) -> list[int]:
    """The duplicate rows that may start again. The first of each group may well be trained.

    A reserved token may have been made like a later one, so that later one stays too.
    """
    old = model.vocabulary
    with model.explaining_damage():
        named = {use.id for _, use in model.settings.ids(old) if use.kind == "required"}
    named.update(each for each in (old.vocab.end_id, old.vocab.unknown_id) if each is not None)

    def is_in_use(row: int) -> bool:
        token = old.tokens[row] if row < len(old.tokens) else None
        is_ordinary = row not in old.added and not RESERVED_NAME.fullmatch(token or "")
        return bool(token) and (is_ordinary or row in named)

    originals: list[int] = []
    for first, *later in (group.tolist() for group in groups.each()) if old.tokens else ():
        if not is_in_use(first):
            originals += islice(filter(is_in_use, later), 1)
    if originals:
        note(
            f"rows stay that may be the originals of earlier ones (ID {listed(originals)}); "
            f"{option('reinit')} starts any row again"
        )
    return sorted(set(groups.all_but_first().tolist()).difference(originals))
