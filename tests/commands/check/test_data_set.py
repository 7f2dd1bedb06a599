"""The chat template, and a data set against the model. transformers says what is right."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
import torch
import transformers

import embcli
from tests.commands.check.support import (
    ROWS,
    TABLE,
    change_json,
    faults,
    only_fault,
    report_of,
    saved,
    tiny_llama,
    tiny_tokenizer,
)
from tests.support import run

TURNS = "{{% for m in messages %}}{{{{ '<s> ' + m.content + {} }}}}{{% endfor %}}"
CHAT = [{"role": "user", "content": "w5 w6"}, {"role": "assistant", "content": "w7"}]


def as_lines(*records):
    return "".join(json.dumps(each) + "\n" for each in records)


def by_code(*arguments):
    return {code: finding for (code, _), finding in faults(*arguments).items()}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("base"), tiny_llama())


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Its two added tokens have rows that look trained. It starts each text with `<s>`."""
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["§done", "wombat"])
    frame = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.backend_tokenizer.post_processor = frame
    return saved(tmp_path_factory.mktemp("extended"), tiny_llama(rows=ROWS + 2), tokenizer)


@pytest.fixture
def with_template(extended, tmp_path):
    def copy(template):
        folder = shutil.copytree(extended, tmp_path / "model")
        (folder / "chat_template.jinja").write_text(template)
        return folder

    return copy


@pytest.mark.parametrize(
    "template",
    [
        TURNS.format("' §' + 'done\\n'"),
        TURNS.format("'§done'") + "{{ eos_token }}",
        TURNS.format("('<|im_end|>' if m.role == 'assistant' else '') + '§done'"),
        "{{ '' if tools is none else eos_token }}" + TURNS.format("'§done'"),
    ],
    ids=["put together", "before the chat's end", "after another", "eos in another branch"],
)
def test_the_end_of_a_turn_is_found_and_mended(with_template, tmp_path, template):
    folder, mended = with_template(template), tmp_path / "mended"
    finding = only_fault(folder)
    assert (finding["code"], finding["ids"]) == ("special-token-mismatch", [ROWS])
    run("edit", folder, "--fix", "-o", mended).ok()
    assert faults(mended) == {}
    for path, length in ((folder, 6), (mended, 2)):
        model = transformers.AutoModelForCausalLM.from_pretrained(path)
        only_the_end = {"prefix_allowed_tokens_fn": lambda *_: [ROWS], "max_new_tokens": 5}
        assert model.generate(torch.tensor([[1]]), **only_the_end).shape[1] == length


@pytest.mark.parametrize(
    "template",
    [
        TURNS.format("'§done' + eos_token"),
        TURNS.format("(eos_token if loop.last else '<|im_end|>')"),
        TURNS.format("'\\n\\n'"),
        "{{ raise_exception('it translates, and takes no other chat') }}",
    ],
)
def test_sound_templates(with_template, template):
    assert faults(with_template(template)) == {}


@pytest.mark.parametrize(
    "template",
    ["{% for %}", "{{ messages[0].a.b }}", "{{ 'a' * 9 ** 12 }}", "{{ bos_token }}system\n"],
)
def test_a_template_that_renders_nothing_fails_with_no_data(with_template, template):
    finding = only_fault(with_template(template))
    assert (finding["code"], finding["severity"]) == ("template-fails", "error")


def test_an_empty_template_file_is_not_taken_for_none(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "model")
    (folder / "chat_template.jinja").write_text("")
    assert only_fault(folder)["code"] == "template-fails"


def test_a_repeated_start_token_is_named_however_late_it_comes(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "model")
    change_json(folder / "generation_config.json", bos_token_id=3)
    findings = embcli.check(folder, input=[[1, 1, 5]] * 1001 + [[3, 3, 5]]).findings
    assert {each.code: each.ids.tolist() for each in findings}["repeated-start-token"] == [1, 3]


def test_chats_are_counted_as_training_sees_them(with_template, write):
    folder = with_template(TURNS.format("' wombat' + eos_token"))
    ids = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(CHAT).input_ids
    sharegpt = [{"from": "human", "value": "w5 w6"}, {"from": "gpt", "value": "w7"}]
    data = write("chats.jsonl", as_lines({"messages": CHAT}, {"conversations": sharegpt}))
    report = report_of(folder, "--input", data)
    assert report["input_ids_checked"] == embcli.usage(folder, data).tokens == 2 * len(ids)
    assert embcli.check(folder, input=[CHAT]).input_ids_checked == len(ids)
    (unused,) = report["findings"]
    assert (unused["code"], unused["tokens"]) == ("unused-added-tokens", ["§done"])


def test_an_untrained_token_that_the_template_adds_is_counted(tmp_path, write):
    model, tokenizer = tiny_llama(tied=True), tiny_tokenizer()
    tokenizer.add_tokens(["<think>"])
    model.resize_token_embeddings(ROWS + 1)
    tokenizer.chat_template = TURNS.format("'<think>' * (m.role == 'assistant') + eos_token")
    data = write("chats.jsonl", as_lines(*[{"messages": CHAT}] * 3))
    finding = only_fault(saved(tmp_path / "model", model, tokenizer), "--input", data, "--text")
    assert finding["used"] == [{"id": ROWS, "token": "<think>", "occurrences": 3}]


def test_chats_that_cannot_be_rendered(base, write):
    broken = [CHAT[0], {"role": "assistant", "content": None}]
    with pytest.raises(Exception, match="content"):
        tiny_tokenizer().apply_chat_template(broken)
    data = write("chats.jsonl", as_lines(*({"messages": each} for each in [CHAT, broken] * 2)))
    finding = only_fault(base, "--input", data, "--text")
    assert (finding["code"], finding["severity"]) == ("template-fails", "error")
    assert finding["lines"] == [2, 4]
    assert "2 and 4" in run("check", base, "--input", data).out
    assert "cannot render 2 chats" in run("usage", base, data).ok().err


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (as_lines({"text": "w5"}, {"text": "<s> w5"}, {"messages": CHAT}), [2]),
        ("1 5 1 1\n1\n1 1 5\n", [3]),
        ("[[1, 5], [1, 1]]\n", [1]),
        (as_lines({"input_ids": [2, 1, 1], "attention_mask": [0, 1, 1]}), [1]),
        (as_lines({"input_ids": [1, 1, 5], "attention_mask": [0, 1, 1]}), None),
    ],
)
def test_two_start_tokens(extended, write, content, lines):
    found = by_code(extended, "--input", write("data", content))
    assert found.get("repeated-start-token", {}).get("lines") == lines


def test_padding_with_the_start_token_is_no_fault(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "model")
    change_json(folder / "config.json", pad_token_id=1)
    codes = [each.code for each in embcli.check(folder, input=[[1, 1, 5]]).findings]
    assert "repeated-start-token" not in codes


@pytest.mark.parametrize(
    ("family", "most"), [("Roberta", 16), ("Bert", 18), ("OPT", 18), ("Llama", None)]
)
def test_more_tokens_than_positions(tmp_path, write, family, most):
    sizes = {"hidden_size": 8, "num_hidden_layers": 0, "num_attention_heads": 1, "vocab_size": 9}
    config = getattr(transformers, f"{family}Config")(max_position_embeddings=18, **sizes)
    model = getattr(transformers, f"{family}Model")(config)
    model.save_pretrained(tmp_path / "model")
    lengths = range(15, 21)

    def is_too_long(length):
        try:
            model(torch.full((1, length), 5), use_cache=False)
        except (IndexError, RuntimeError):
            return True
        return False

    too_long = [line for line, length in enumerate(lengths, 1) if is_too_long(length)]
    data = write("ids.txt", "".join("5 " * length + "\n" for length in lengths))
    finding = by_code(tmp_path / "model", "--input", data).get("input-too-long", {})
    assert (finding.get("lines", []), finding.get("limit")) == (too_long, most)
    packed = {"input_ids": [5] * 30, "position_ids": [*range(15)] * 2}
    found = embcli.check(tmp_path / "model", input=[packed, [[5] * 15] * 2]).findings
    assert "input-too-long" not in [each.code for each in found]


def test_unused_added_tokens_leave_out_those_of_the_baseline(base, extended, write):
    data = ["--input", write("data.txt", "w5 wombat\n"), "--text"]
    for baseline in ([], ["--baseline", base]):
        assert by_code(extended, *data, *baseline)["unused-added-tokens"]["tokens"] == ["§done"]
    assert faults(extended, *data, "--baseline", extended) == {}


def test_a_publishers_control_tokens_may_go_unused(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens([f"<|{letter}|>" for letter in "abcdefghijk"], special_tokens=True)
    tokenizer.add_tokens(["wombat"])
    folder = saved(tmp_path, tiny_llama(rows=ROWS + 12), tokenizer)
    (finding,) = embcli.check(folder, text="w5").findings
    assert (finding.code, list(finding.tokens)) == ("unused-added-tokens", ["wombat"])


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_labels_with_no_row(base, write, tmp_path, form):
    labels, data = [[-100, 6], [5, -1], [ROWS, 6]], tmp_path / f"data.{form}"
    if form == "parquet":
        pq.write_table(pa.table({"input_ids": [[5, 6]] * 3, "labels": labels}), data)
    elif form == "csv":
        write(data.name, "Labels;input_ids\n" + "".join(f"{each};[5, 6]\n" for each in labels))
    else:
        write(data.name, as_lines(*({"input_ids": [5, 6], "labels": each} for each in labels)))
    finding = faults(base, "--input", data)["bad-input-ids", TABLE]
    first = {"jsonl": 2, "parquet": 1, "csv": 3}[form]
    assert (finding["ids"], finding["lines"]) == ([-1, ROWS], [first, first + 1])
    assert finding["places"][0] == {"line": first, "pos": 1, "label": -1}


def test_the_label_of_a_whole_text_is_no_token(base, write):
    records = [{"input_ids": [5], "labels": each} for each in (-1, [0.5, 300.0], "spam", None)]
    assert faults(base, "--input", write("data", as_lines(*records))) == {}


def test_a_word_with_no_row_is_named_and_the_check_goes_on(write):
    table = write("table.txt", "the 1 2\ncat 3 1\ndog 3 1\n")
    arguments = [table, "--input", write("odd.txt", "the cat\n\nthe wombat wombat\n"), "--text"]
    found = by_code(*arguments)
    finding = found["bad-input-ids"]
    assert (finding["words"], finding["lines"], finding["occurrences"]) == (["wombat"], [3], 2)
    assert "odd.txt" in finding["message"]
    assert found["duplicate-rows"]["used"] == [{"id": 1, "token": "cat", "occurrences": 1}]
    assert "3 ('wombat')" in run("check", *arguments).out


@pytest.mark.parametrize("content", ["", "\n \n", '{"input_ids": []}\n', '{"text": null}\n'])
@pytest.mark.parametrize("flags", [[], ["--text"]])
def test_nothing_to_check_is_no_pass(extended, write, content, flags):
    run("check", extended, "--input", write("data", content), *flags).fails("data")
