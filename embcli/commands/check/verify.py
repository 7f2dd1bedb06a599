"""`check --verify`: run the model on the under-trained candidates, and on control tokens."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.commands.shared.audit import Audit, Finding
from embcli.commands.shared.audit.findings import Scored
from embcli.commands.shared.audit.subject import Subject
from embcli.commands.shared.torch_work import running_torch, start_torch
from embcli.commands.shared.whole_models import check_device_of_live, checked_location
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError, require_extra
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note, progress, warn
from embcli.core.table import Table
from embcli.sources.models import model_config

ORDINARY_CONTROLS, _UNUSED_CONTROLS = 32, 4
# If the model fails to repeat more than this share of ordinary tokens, the test proves nothing.
_MOST_FAILED_CONTROLS = 0.1
_VERIFY = option("verify", True)


class Verifier:
    """Made before the audit, so that a model that cannot be run is refused at once."""

    def __init__(self, source: Any, table: Table, device: str | None) -> None:
        self._table, self._name, self._device = table, table.origin.source, device
        self._live = source if hasattr(source, "generation_config") else None
        config = table.contents.config
        if not model_config.is_causal(config) or table.origin.role not in ("token", "head"):
            kind = model_config.architecture(config)
            what = f"is a {quoted(kind)}" if kind else "is a table with no model around it"
            if model_config.is_causal(config):
                what = "was opened at a table that holds no tokens"
            raise EmbcliError(
                f"{_VERIFY} runs only causal language models, and {self._name} {what}",
                f"Leave {_VERIFY} out: the candidates are listed without it.",
            )
        if self._live is None and table.source:
            self._location = checked_location(table.source, f"Leave {_VERIFY} out.")
        if table.vocab.tokenizer is None:
            raise EmbcliError(
                f"{_VERIFY} writes prompts, and {self._name} has no tokenizer",
                f"Pass its own as {option('tokenizer')}.",
            )
        self._tokenizer = table.vocab.tokenizer
        self._where = start_torch(device or "cpu")
        if self._live is not None:
            check_device_of_live(self._live, self._name, self._where if device else None)
        with running_torch():
            self._transformers = require_extra("transformers", "context", _VERIFY)

    def verified(self, audit: Audit) -> Audit:
        tested = [
            finding
            for finding in audit.findings
            if finding.code == "undertrained"
            and (subject := audit.subject_of(finding))
            and subject.shares_tokens
        ]
        if not tested:
            note(f"no under-trained candidates are reported, so {_VERIFY} did not run the model")
            return audit
        # A token can be repeated only if both the table and the head have a row for it.
        rows = min(each.table.rows for each in audit.subjects if each.shares_tokens)
        candidates = np.unique(np.concatenate([finding.ids for finding in tested]))
        ordinary, unused = _controls(audit.subjects[0], candidates, rows)
        ids = np.concatenate([candidates[candidates < rows], ordinary, unused])
        best = np.full(max(each.table.rows for each in audit.subjects), np.nan)
        best[ids] = self._run(ids)
        from embcli.commands.check.repetition import CAN_SAY

        failed = int(np.count_nonzero(~(best[ordinary] >= CAN_SAY)))
        is_conclusive = len(ordinary) > 0 and failed <= _MOST_FAILED_CONTROLS * len(ordinary)
        if not is_conclusive:
            warn(
                f"the model cannot repeat {failed} of {len(ordinary)} ordinary tokens either, so "
                f"{_VERIFY} confirms nothing",
                self._name,
            )
        controls = {
            "controls": _by_probability(ordinary, best),
            "unused_controls": _by_probability(unused, best, descending=True),
        }
        proved = {id(each): _with_proof(each, best, controls, is_conclusive) for each in tested}
        return replace(audit, findings=[proved.get(id(each), each) for each in audit.findings])

    def _run(self, ids: Ids) -> NDArray[np.float64]:
        from embcli.commands.check import repetition
        from embcli.nn import pretrained

        transformers, model = self._transformers, self._live
        if model is None:
            with progress("loading the whole model", None, unit=""):
                model = pretrained.load_causal_model(transformers, self._name, self._location)
                model.to(self._where)
            if self._table.origin.role == "token":
                pretrained.require_table(model, self._table, f"leave {_VERIFY} out")
        # Whatever the tokenizer puts before a text: some models say nothing sensible without it.
        framed, plain = (self._tokenizer.encode(["a"], special)[0] for special in (True, False))
        start_ids = framed[: framed.index(plain[0])] if plain and plain[0] in framed else []
        failure = f"{self._name} cannot run on the prompts"
        with pretrained.explained(transformers, failure), pretrained.evaluating(model):
            return repetition.best_probabilities(
                model, lambda texts: self._tokenizer.encode(texts, False), start_ids, ids
            )


def _controls(subject: Subject, candidates: Ids, rows: int) -> tuple[Ids, Ids]:
    """The control IDs: a fixed random sample of ordinary tokens, and a few unused rows."""
    vocab, unused = subject.table.vocab, subject.token_stats.unused
    is_ordinary = subject.value_stats.live & ~unused
    others = np.array([*vocab.special_ids, *vocab.literal_ids, *candidates], np.int64)
    is_ordinary[others[others < len(is_ordinary)]] = False
    pool = np.flatnonzero(is_ordinary[:rows])
    chosen = np.random.default_rng(0).choice(pool, min(len(pool), ORDINARY_CONTROLS), replace=False)
    return chosen, np.flatnonzero(unused[:rows])[:_UNUSED_CONTROLS]


def _by_probability(ids: Ids, best: NDArray[np.float64], descending: bool = False) -> Scored:
    ids = ids[np.argsort(-best[ids] if descending else best[ids], kind="stable")]
    return Scored(ids, best[ids], "probability")


def _with_proof(
    finding: Finding, best: NDArray[np.float64], controls: dict[str, Scored], is_conclusive: bool
) -> Finding:
    from embcli.commands.check.repetition import CAN_SAY

    candidates = finding.details["candidates"]
    confirmed = finding.ids[(best[finding.ids] < CAN_SAY) & is_conclusive]
    outcome = f"the model cannot repeat {len(confirmed):,} of them"
    details = {
        **finding.details,
        "candidates": candidates._replace(probabilities=best[candidates.ids]),
        "confirmed": confirmed,
        "conclusive": is_conclusive,
        **controls,
    }
    is_cleared = is_conclusive and bool((best[finding.ids] >= CAN_SAY).all())
    if is_cleared:
        outcome = "the model can repeat them all"
    elif not is_conclusive:
        outcome = "running the model proved nothing, since it fails on ordinary tokens too"
    return replace(
        finding,
        wording=f"{finding.message}; {outcome}" if len(finding.ids) else finding.message,
        details=details,
        severity="note" if is_cleared else finding.severity,
    )
