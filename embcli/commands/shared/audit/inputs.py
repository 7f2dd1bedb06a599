"""A data set against the model: what would crash its training, or teach it the wrong thing."""

import re
from collections.abc import Iterator

import numpy as np

from embcli.commands.shared.audit.added_rows import UNTRAINED
from embcli.commands.shared.audit.findings import NO_IDS, Finding, check
from embcli.commands.shared.audit.subject import Subject
from embcli.core.dtypes import Ids
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.wording import counted, listed
from embcli.formats.tokenizer.chat_template import ANSWER, QUESTION

# A publisher adds control tokens by the dozen, for tasks that most data sets do not have.
_MOST_OWN_SPECIAL_TOKENS = 8
_CONTROL_TOKEN = r"<.*>|\[.*\]"
# The template of a reranker or a transcriber passes over ordinary messages.
_OTHER_MESSAGES = r"query|document|audio|image|video"


@check(
    "bad-input-ids",
    "error",
    "Tokenise the data again with this table's tokenizer, or resize the table.",
    scope="main table",
)
def bad_input_ids(subject: Subject) -> Iterator[Finding]:
    data = subject.input_counts
    if data is None or not data.bad:
        return
    words = [word for word, _ in data.bad_words.most_common()]
    faults, advice = [], ""
    if len(data.bad_ids):
        faults.append(f"{counted(len(data.bad_ids), 'ID')} outside 0 to {data.rows - 1}")
    if labels := len(data.bad_labels):
        faults.append(f"{counted(labels, 'label')} outside 0 to {data.classes - 1} and not -100")
    if words:
        named = listed([*map(quoted, words)], 5)
        faults.append(f"{counted(len(words), 'word')} with no row ({named})")
        advice = "Add the words to the vocabulary, or give it an unknown token such as <unk>."
    elif not len(data.bad_ids):
        advice = "A label is a token's ID, or -100 where there is to be no loss."
    details = data.bad.details(occurrences=data.bad_occurrences)
    used = f"used {counted(data.bad_occurrences, 'time')} on {data.on(details['lines'])}"
    ids = np.union1d(data.bad_ids, data.bad_labels)
    details |= {"words": words} if words else {}
    count = len(ids) + len(words)
    yield Finding(ids, f"{listed(faults)}, {used}", details, count, advice=advice)


@check(
    "template-fails",
    "error",
    "Mend or remove those chats. Training stops at the first of them.",
    scope="main table",
    ids_are_rows=False,
)
def template_fails(subject: Subject) -> Iterator[Finding]:
    template, data = subject.model.chat_template, subject.input_counts
    if template is None:
        return
    name, simplest = f"the chat template in {template.file}", template.samples.one_turn
    advice = "Mend the template." if simplest.fault in ("failed", "unusable") else ""
    if data and data.not_rendered:
        details = data.not_rendered.details()
        first = details["places"][0]
        text = f"{name} cannot render {data.on(details['lines'])}; {data.unit} {first['line']}"
        yield Finding(
            NO_IDS, f"{text}: {first['fault']}", details, len(details["lines"]), advice=advice
        )
    elif simplest.fault:
        # A template for one task, such as translation, may refuse any other chat on purpose.
        is_on_purpose = not advice
        unknown = "The end of a turn was not checked."
        text = f"{name} cannot render a question and its answer: {simplest.message}"
        yield Finding(NO_IDS, text, {}, 1, is_on_purpose, advice=advice or unknown)
    elif QUESTION not in simplest.text and ANSWER not in simplest.text:
        is_on_purpose = re.search(_OTHER_MESSAGES, template.text) is not None
        text = f"{name} leaves out both a question and its answer"
        advice = "If the file was cut short, get it again."
        yield Finding(NO_IDS, text, {}, 1, is_on_purpose, advice=advice)
    elif ANSWER not in simplest.text:
        text = f"{name} leaves the answer out of a chat"
        yield Finding(NO_IDS, text, {}, 1, advice="Mend the template.", counts_only_if_new=True)


@check(
    "repeated-start-token",
    "warning",
    "Write the start token once. Text that has it already, as a rendered chat may, must be "
    "tokenised with add_special_tokens=False.",
    scope="main table",
)
def repeated_start_token(subject: Subject) -> Iterator[Finding]:
    if (data := subject.input_counts) and data.repeated_start:
        details, ids = data.repeated_start.details(), data.repeated_start_ids
        token = subject.table.vocab.token(int(ids[0]))
        named = quoted(token) if token else f"ID {ids[0]}"
        text = f"the start token {named} comes twice at the start of {data.on(details['lines'])}"
        yield Finding(ids, text, details, len(details["lines"]))
    elif template := subject.model.chat_template:
        token = dict(template.special_tokens).get("bos_token")
        if token and template.samples.one_turn.text.startswith(2 * token):
            ids = np.array(subject.table.vocab.tokens.find([token])[0], np.int64)
            text = f"the chat template in {template.file} starts with {quoted(token)} twice"
            yield Finding(ids, text, {}, 1, advice="Mend the template.")


@check(
    "input-too-long",
    "warning",
    "Truncate or split those sequences. The model raises an error for each of them.",
    scope="main table",
    ids_are_rows=False,
)
def input_too_long(subject: Subject) -> Iterator[Finding]:
    if (data := subject.input_counts) and data.too_long:
        details = data.too_long.details(limit=data.positions, longest=data.longest)
        text = (
            f"the model has positions for {data.positions:,} tokens, and there are more on "
            f"{data.on(details['lines'])}, up to {data.longest:,}"
        )
        yield Finding(NO_IDS, text, details, len(details["lines"]))


@check(
    "unused-added-tokens",
    "warning",
    "Training on this data will not teach them, even if their rows move. Check that the data "
    f"spells them exactly. {option('baseline')} leaves out those that the base model has too.",
    scope="main table",
)
def unused_added_tokens(subject: Subject) -> Iterator[Finding]:
    if (data := subject.input_counts) is None:
        return
    vocab = subject.table.vocab
    added = _added_for_the_data(subject)
    if data.old_tokens:
        in_baseline = data.old_tokens.find(list(added.values()))
        added = {row: added[row] for row, old in zip(added, in_baseline, strict=True) if not old}
    elif len(added.keys() & vocab.special_ids) > _MOST_OWN_SPECIAL_TOKENS:
        verdicts = subject.added.by_id()
        is_new = {row: verdicts.get(row, (None,))[0] == UNTRAINED for row in added}
        added = {
            row: token
            for row, token in added.items()
            if not re.fullmatch(_CONTROL_TOKEN, token) or is_new[row]
        }

    def wording(ids: Ids) -> str:
        tokens = counted(len(ids), "added token never occurs", "added tokens never occur")
        return f"{tokens} in {data.name}"

    if unused := [row for row in added if not data.counts[row]]:
        yield Finding(np.array(unused, np.int64), wording)


def _added_for_the_data(subject: Subject) -> dict[int, str]:
    """The tokens after the vocabulary's end, but for those that a trainer or a tokenizer writes."""
    table, model = subject.table, subject.model
    ids = subject.added.ids
    # Earlier ones are there only because the chat template writes them.
    is_ordinary = subject.token_stats.has_token.copy()
    is_ordinary[[*ids, *(row for row in table.vocab.literal_ids if row < len(is_ordinary))]] = False
    ids = ids[ids > np.flatnonzero(is_ordinary).max(initial=-1)]
    have_roles = {table.padding_idx, table.vocab.end_id, table.vocab.unknown_id}
    have_roles |= {table.vocab.find_any_case("<mask>", "[mask]"), *model.suppressed_ids}
    have_roles |= {row for setting in model.token_settings for row in setting.ids}
    tokens = zip(ids.tolist(), table.vocab.tokens.at(ids.tolist()), strict=True)
    return {
        row: token for row, token in tokens if token and token.strip() and row not in have_roles
    }
