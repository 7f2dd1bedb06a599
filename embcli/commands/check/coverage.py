"""What an audit examined and what it did not, so that a pass claims no more than it shows."""

from collections.abc import Iterator

from embcli.commands.shared.audit import Audit
from embcli.commands.shared.audit.baseline import Comparison
from embcli.commands.shared.audit.baseline_tensors import why_tensors_cannot_be_compared
from embcli.commands.shared.audit.subject import Subject
from embcli.core.escapes import visible
from embcli.core.messages import option
from embcli.core.wording import counted

# A noun phrase, and whether that was examined.
Part = tuple[str, bool]


def coverage(audit: Audit) -> tuple[list[str], list[str]]:
    parts = list(dict.fromkeys(_parts(audit)))
    return [name for name, done in parts if done], [name for name, done in parts if not done]


def _parts(audit: Audit) -> Iterator[Part]:
    model = audit.model
    if not audit.subjects:
        yield "the tensors' shapes", True
    else:
        yield from _model_parts(audit)
    for text in model.not_checked:
        yield text.partition(": ")[0], False
    if audit.comparison:
        yield from _baseline_parts(audit.comparison)
    elif audit.subjects and "model_type" in audit.subjects[0].table.contents.config:
        yield f"lost or replaced weights (no {option('baseline')})", False


def _model_parts(audit: Audit) -> Iterator[Part]:
    model, main = audit.model, audit.subjects[0]
    contents = main.table.contents
    tables = sum(each.checks != "none" for each in model.tables)
    if tables:
        yield counted(tables, "table") if tables > 1 else "the table", True
    if model.is_whole and contents.config:
        yield "the settings", True
    yield from _text_parts(main)
    if not model.is_whole and len(contents.tensors) > 1:
        yield "the rest of the model", False
    elif len(contents.tensors) > len(model.tables) + len(model.copies):
        yield "the values of inner layers", False
    judged = (vars(each).get("added") for each in audit.subjects)
    if unsearched := max((each.unsearched for each in judged if each), default=0):
        yield f"whether {counted(unsearched, 'added token')} began as other text", False


def _text_parts(main: Subject) -> Iterator[Part]:
    table, model = main.table, main.model
    trial = vars(main).get("tokenizer")  # It is cached there only if some check asked for it.
    if trial and (trial.runs or trial.faults):
        yield "the tokenizer", True
    elif len(table.vocab):
        yield "its keys" if table.holds_items else "its tokens", True
        if table.vocab.tokenizer:
            yield "how the tokenizer splits text", False
    elif model.unreadable_tokenizer or model.generates:
        yield "the tokenizer", False
    if model.is_whole and model.chat_template:
        yield "the chat template", True
    if main.input_counts:
        yield "the input", True
    elif table.vocab.tokenizer:
        yield f"data (no {option('input')})", False


def _baseline_parts(comparison: Comparison) -> Iterator[Part]:
    if not (comparison.old.tables and comparison.new.tables):
        yield "the baseline", False
        return
    pairs = comparison.stored_pairs
    compared = [pair for pair in pairs if pair.is_matched]
    yield "the baseline's rows" if compared else "the baseline's findings", True
    for pair in pairs:
        if not pair.is_matched:
            yield f"{visible(str(pair.new.origin.tensor))} against the baseline", False
    old = comparison.old.tables[0].table
    if old.contents.config:
        yield "the baseline's settings", comparison.new.is_whole and comparison.old.is_whole
    if (
        old.vocab.tokenizer or comparison.old.unreadable_tokenizer
    ) and not comparison.has_compared_splits:
        yield "whether text splits as in the baseline", False
    if len(old.contents.tensors) > 1:
        why = why_tensors_cannot_be_compared(comparison)
        yield (f"missing tensors ({why})", False) if why else ("the baseline's tensor names", True)
