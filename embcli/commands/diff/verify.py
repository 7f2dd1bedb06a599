"""`diff --verify`: run both models on a corpus, one at a time. `running.py` has the torch work."""

import gc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import Any, Literal, NamedTuple

import numpy as np

from embcli.analysis.scores import Prepared, Scores
from embcli.commands.diff.pipeline import Pipeline, is_sentence_model, pipeline_of
from embcli.commands.shared.corpora import through_template
from embcli.commands.shared.torch_work import running_torch, start_torch
from embcli.commands.shared.whole_models import checked_location, require_runnable_adapter
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError, reject_unused, require_extra
from embcli.core.escapes import to_bytes
from embcli.core.messages import option
from embcli.core.notices import note, progress, warn
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.formats.datasets.documents import Document, Documents
from embcli.sources.adapters.reader import AdapterFolder
from embcli.sources.models import layouts, model_config
from embcli.sources.models.chat_templates import chat_template_of
from embcli.sources.models.model_tokenizer import ModelTokenizer

_VERIFY = option("verify", True)
# The attention and the logits of more tokens than this take gigabytes.
_LONGEST_WINDOW = 4096
_TEXTS_AT_ONCE, _SHOWN_CHARACTERS = 256, 200
# Two runs of one model differ by less than this: as a share of a document's loss, and in cosine.
_LOSS_NOISE, _COSINE_NOISE = 1e-6, 1e-9


class ComparedDocument(NamedTuple):
    file: str
    line: int
    text: str  # its start
    cosine: float | None  # None if a vector is zero or not finite


@dataclass(frozen=True)
class Verified:
    """A causal model has the bits, and an encoder the cosines."""

    kind: Literal["causal", "encoder"]
    documents: int
    equal: bool  # whether every document got the same loss or direction, but for rounding
    bits_per_byte_a: float | None = None
    bits_per_byte_b: float | None = None
    mean_cosine: float | None = None
    min_cosine: float | None = None
    worst: Sequence[ComparedDocument] | None = None


class _Text(NamedTuple):
    file: str
    line: int
    text: str


class ModelVerifier:
    """Made before any long work, so that a model that cannot be run is refused at once."""

    def __init__(self, a: Table, b: Table, device: str | None, options: Mapping[str, Any]) -> None:
        casts = {name: options.get(name) for name in ("dtype", "dtype_a", "dtype_b")}
        reject_unused(casts, f"{_VERIFY} runs the models as they are stored")
        self._a, self._b = _Model(a), _Model(b)
        if bool(self._a.pipeline) != bool(self._b.pipeline):
            encoder, causal = (a, b) if self._a.pipeline else (b, a)
            raise EmbcliError(
                f"{causal.origin.source} predicts text and {encoder.origin.source} encodes it, "
                "so their outputs cannot be compared",
                f"Name two models of one kind, or leave {_VERIFY} out.",
            )
        self._device = start_torch(device or "cpu")
        with running_torch():
            self._transformers = require_extra("transformers", "context", _VERIFY)

    def run(self, corpus: Iterable[Documents], top: int) -> Verified:
        # Both must read the same text, so a chat goes through one template.
        template = chat_template_of(self._b.table) or chat_template_of(self._a.table)
        texts = [
            _Text(batch.name, each.line, self._text_of(each))
            for batch in through_template(corpus, template)
            for each in batch.each
        ]
        outputs = []
        for model in (self._a, self._b):
            outputs.append(model.run(self._transformers, self._device, [t.text for t in texts]))
            gc.collect()  # A model's modules refer to each other, and the next needs the memory.
        if self._a.pipeline:
            return _by_cosine(texts, self._cosines(*outputs), top)
        size = sum(len(to_bytes(each.text)) for each in texts)
        ours, theirs = (float(nats.sum()) / log(2) / size for nats in outputs)
        is_equal = bool(np.allclose(outputs[0], outputs[1], _LOSS_NOISE, 0))
        return Verified("causal", len(texts), is_equal, ours, theirs)

    def _text_of(self, document: Document) -> str:
        """Without a start token that a template wrote: each model gets its own, and unscored."""
        text = ("\n" if document.chat else "").join(document.texts)
        starts = (self._b.start_token, self._a.start_token) if document.rendered else ()
        return next((text[len(each) :] for each in starts if each and text.startswith(each)), text)

    def _cosines(self, ours: Values, theirs: Values) -> Scores:
        if ours.shape != theirs.shape:
            raise EmbcliError(
                f"the vectors of {self._a.name} have {ours.shape[1]:,} values and those of "
                f"{self._b.name} have {theirs.shape[1]:,}, so they have no cosine",
                "Export each model's vectors, and compare the two files by their neighbours.",
            )
        return Prepared.of(ours, "cosine").scores(Prepared.of(theirs, "cosine"))


def _by_cosine(texts: Sequence[_Text], cosines: Scores, top: int) -> Verified:
    order = np.argsort(np.nan_to_num(cosines, nan=-2), kind="stable")[:top]
    worst = [
        ComparedDocument(file, line, text[:_SHOWN_CHARACTERS], None if np.isnan(score) else score)
        for (file, line, text), score in ((texts[at], float(cosines[at])) for at in order)
    ]
    mean, least = float(cosines.mean()), float(cosines.min())
    is_equal = least >= 1 - _COSINE_NOISE
    return Verified(
        "encoder", len(texts), is_equal, mean_cosine=mean, min_cosine=least, worst=worst
    )


class _Model:
    def __init__(self, table: Table) -> None:
        self.table, self.name, source = table, table.origin.source, table.source
        advice = f"Leave {_VERIFY} out."
        if source is None or table.origin.role != "token":
            raise EmbcliError(f"{_VERIFY} runs whole models, and {self.name} is one table", advice)
        self._source, self._config, folder = source, source.config, source.folder
        self._location = None
        if isinstance(folder, AdapterFolder):
            require_runnable_adapter(source, advice)
        else:
            self._location = checked_location(source, advice)
        if table.vocab.tokenizer is None:
            raise EmbcliError(
                f"{_VERIFY} splits text, and {self.name} has no tokenizer",
                f"Pass its own as {option('tokenizer')}.",
            )
        self._tokenizer = table.vocab.tokenizer
        self.pipeline: Pipeline | None = None
        if is_sentence_model(source) or not model_config.is_causal(self._config):
            self.pipeline = pipeline_of(source)
        framed, plain = (self._tokenizer.encode(["a"], special)[0] for special in (True, False))
        starts = range(len(framed) - len(plain) + 1) if plain else ()
        before = next((at for at in starts if framed[at : at + len(plain)] == plain), len(framed))
        self._before, self._after = framed[:before], framed[before + len(plain) :]
        if not self.pipeline:
            self._before = self._before or [self._start_id()]
        self.start_token = (table.vocab.token(self._before[0]) or "") if self._before else ""

    def _start_id(self) -> int:
        """Where the tokenizer adds none. A model without one is trained on text after an end."""
        vocab, tokenizer = self.table.vocab, self._tokenizer
        named: Sequence[int] = ()
        if isinstance(tokenizer, ModelTokenizer):
            start = tokenizer.settings.roles(tokenizer.family).get("bos")
            named = vocab.tokens.find([start.content])[0] if start else ()
        stated = [
            model_config.token_id(self._config, f"{role}_token_id") for role in ("bos", "eos")
        ]
        for row in (*named, stated[0], vocab.end_id, stated[1]):
            if row is not None and row < self.table.rows:
                return row
        raise EmbcliError(
            f"{self.name} has no start or end token, after which a document could be scored",
            "Set bos_token_id in its config.json.",
        )

    def run(self, transformers: Any, device: Any, texts: Sequence[str]) -> Values:
        """For each text, a causal model's loss in nats, or an encoder's vector."""
        from embcli.commands.diff import running
        from embcli.nn import pretrained

        pipeline = self.pipeline
        documents = self._split([pipeline.prepared(text) for text in texts] if pipeline else texts)
        load = pretrained.load_text_model if pipeline else pretrained.load_causal_model
        with progress(f"loading {self.name}", None, unit=""):
            model = load(transformers, self.name, self._location or self._source.contents)
            pretrained.require_table(model, self.table, f"leave {_VERIFY} out")
            model.to(device)
        with pretrained.explained(transformers, f"{self.name} cannot run on the corpus"):
            if pipeline:
                inputs = self._truncated(documents, pipeline.longest)
                skipped = self._prompt_length(pipeline)
                return running.vectors(model, inputs, pipeline, skipped, self.name)
            windows, owners = self._windows(documents)
            losses = running.losses(model, windows, self.table.rows, self.name)
            return np.asarray(np.bincount(owners, losses, len(documents)), np.float64)

    def _split(self, texts: Sequence[str]) -> list[Ids]:
        documents = [
            np.array(ids, np.int64)
            for start in range(0, len(texts), _TEXTS_AT_ONCE)
            for ids in self._tokenizer.encode(texts[start : start + _TEXTS_AT_ONCE], False)
        ]
        ids = np.concatenate([*documents, self._before, self._after])
        if ids.max(initial=0) >= self.table.rows:
            raise EmbcliError(
                f"the tokenizer of {self.name} gives ID {int(ids.max())}, which has no row",
                "Run `embcli check` on it.",
            )
        unknown_id = self.table.vocab.unknown_id
        is_own_token = unknown_id not in (None, *self._before, self.table.vocab.end_id)
        if is_own_token and not self.pipeline and (unknown := int((ids == unknown_id).sum())):
            tokens = counted(unknown, "unknown token")
            warn(f"it reads {tokens}, whose text is left out of its bits", self.name)
        return documents

    @property
    def _positions(self) -> int | None:
        stated = (model_config.setting(self._config, key, int) for key in layouts.POSITION_KEYS)
        most = next(filter(None, stated), 0) - (model_config.position_offset(self._config) or 0)
        return most if most > 0 else None

    def _windows(self, documents: Sequence[Ids]) -> tuple[list[Ids], list[int]]:
        """Each document after the start token, a long one in parts, and the document of each."""
        start = np.array(self._before[:1], np.int64)
        step = max(1, min(self._positions or _LONGEST_WINDOW, _LONGEST_WINDOW) - 1)
        windows, owners = [], []
        for place, ids in enumerate(documents):
            for first in range(0, len(ids), step):
                windows.append(np.append(start, ids[first : first + step]))
                owners.append(place)
        if not windows:
            raise EmbcliError(f"{self.name} makes no token of the corpus", "Give other text.")
        if long := sum(len(ids) > step for ids in documents):
            note(f"scoring {counted(long, 'long document')} in parts of {step:,} tokens", self.name)
        return windows, owners

    def _truncated(self, documents: Sequence[Ids], longest: int | None) -> list[Ids]:
        most = min(filter(None, (longest, self._positions)), default=_LONGEST_WINDOW)
        room = max(1, most - len(self._before) - len(self._after))
        if long := sum(len(ids) > room for ids in documents):
            note(f"it reads only {most:,} tokens of {counted(long, 'long document')}", self.name)
        return [np.array([*self._before, *ids[:room], *self._after], np.int64) for ids in documents]

    def _prompt_length(self, pipeline: Pipeline) -> int:
        """How many tokens the pooling leaves out."""
        if pipeline.pools_prompt or not pipeline.prompt:
            return 0
        return len(self._before) + len(self._tokenizer.encode([pipeline.prepared("")], False)[0])
