"""Names, IDs and prompts follow an edit under any key of any file, or the edit is refused."""

import json

import pytest
import transformers

import embcli
from tests.commands.edit import models
from tests.commands.edit.models import BERT, GPT2, LLAVA, T5, change_settings, settings
from tests.support import run

END, WORD = 421, 400  # the IDs of <|endoftext|>, and of a token that a trim would remove or move


def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def with_file(folder, name, value):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(value if isinstance(value, str) else json.dumps(value))
    return folder


def test_a_rename_is_followed_under_any_key_of_any_file(copy_of, out):
    source = copy_of(GPT2)

    def values(token):
        return {"response_template": {"end": [f"x{token}\n"]}, "stops": {token: END}, "z": token}

    change_settings(source, "tokenizer_config.json", **values("<|endoftext|>"))
    with_file(source, "agent/options.json", values("<|endoftext|>"))
    with_file(source, "Modelfile", 'PARAMETER stop "<|endoftext|>"\n')
    embcli.edit(source, out, rename={"<|endoftext|>": "<|stop|>"})
    assert settings(out, "agent/options.json") == values("<|stop|>")
    assert (out / "Modelfile").read_text() == 'PARAMETER stop "<|stop|>"\n'
    assert not any(b"endoftext" in data for data in models.fingerprint(out).values())


def test_a_rename_spares_a_longer_token_and_may_swap_two_names(saved, tmp_path, out):
    source = tmp_path / "source"
    embcli.edit(saved(GPT2), source, add_special=["<a>", "<b>", "<a>2"])
    embcli.edit(
        with_file(source, "x.json", {"x": "<a><b><a>2"}), out, rename=["<a>=<b>", "<b>=<a>"]
    )
    assert settings(out, "x.json") == {"x": "<b><a><a>2"}


@pytest.mark.filterwarnings("ignore::embcli.EmbcliWarning")
def test_a_plain_word_is_renamed_in_prompts_and_refused_where_it_may_be_code(saved, tmp_path, out):
    source = tmp_path / "source"
    embcli.edit(saved(GPT2), source, add="gelu")
    with_file(source, "x.json", {"prompt": "gelu: gelus", "path": "my/gelu"})
    embcli.edit(source, out, rename="gelu=elu")
    assert settings(out, "x.json") == {"prompt": "elu: gelus", "path": "my/gelu"}
    for name, value in [("x.json", {"act": "gelu"}), ("x.jinja", "{{ gelu }}")]:
        run("edit", with_file(source, name, value), "--rename", "gelu=elu", "--dry-run").fails(name)
        (source / name).unlink()


def test_ids_are_followed_under_any_key_of_any_file(copy_of, corpus, out):
    source = copy_of(GPT2)
    word = tokenizer_of(source).convert_ids_to_tokens(WORD)

    def values(end, other, rows):
        return {
            "search": [{"yesTokenId": other, "newline_id": other, "vocab_size": rows}],
            "halt_ids": [end],
            "stop_tokens": [end],
            "known": {word: other, str(end): "<|endoftext|>"},
            "marker": {"id": end, "content": "<|endoftext|>"},
            # These are no tokens' IDs.
            "max_new_tokens": END,
            "image_tokens": END,
            "layer_ids": [WORD],
            "codebook_pad_token_id": WORD,
            "speech": {"vocab_size": 999, "eos_token_id": WORD},
            "request_id": 123456,
        }

    with_file(source, "agent/options.json", values(END, WORD, END + 1))
    rows = embcli.edit(source, out, trim_to=corpus).rows_after
    new_id = settings(out, "id_map.json")
    assert new_id[str(WORD)] != WORD
    assert settings(out, "agent/options.json") == values(new_id[str(END)], new_id[str(WORD)], rows)


@pytest.mark.parametrize(
    ("name", "value", "key"),
    [
        ("x.json", {"verdict": {"yes_id": WORD}}, "verdict.yes_id in x.json"),
        ("x.json", {"answer_ids": [5, WORD]}, "answer_ids"),
        ("x.json", {"logit_bias": {str(WORD): -1.0}}, "logit_bias"),
        ("x.json", {"halt_at": END}, "halt_at"),
        ("x.json", {"audio_token_offset": END}, "audio_token_offset"),
        ("x.yaml", f"eos_token_id:\n  - {END}\n", "eos_token_id in x.yaml"),
    ],
)
def test_what_looks_like_an_id_and_cannot_be_followed_stops_a_trim(
    copy_of, corpus, out, name, value, key
):
    source = with_file(copy_of(GPT2), name, value)
    run("edit", source, "-o", out, "--trim-to", corpus).fails(key, "cannot follow")
    assert not out.exists()
    embcli.edit(source, out, add_special="<|a|>")  # No ID moves.


def test_a_small_number_that_may_be_an_id_keeps_its_token(copy_of, corpus, out):
    source = with_file(copy_of(T5), "x.json", {"voice_id": 120})
    embcli.edit(source, out, trim_to=corpus)
    assert settings(out, "id_map.json")["120"] == settings(out, "x.json")["voice_id"] == 120


@pytest.mark.parametrize("kind", [GPT2, T5])
def test_prompts_split_as_before_after_a_trim(copy_of, corpus, out, kind):
    source, prompts = copy_of(kind), [f"{text}: " for text in models.OTHER_TEXT[:2]]
    with_file(source, "config_sentence_transformers.json", {"prompts": {"query": prompts[0]}})
    change_settings(source, task_specific_params={"summarization": {"prefix": prompts[1]}})
    embcli.edit(source, out, trim_to=corpus)
    old, new = tokenizer_of(source), tokenizer_of(out)
    assert len(new) < len(old)
    for text in prompts:
        assert new.tokenize(text) == old.tokenize(text)


def test_a_token_is_not_added_among_timestamps_and_a_trim_keeps_those(saved, corpus, tmp_path, out):
    source = tmp_path / "source"
    made = embcli.edit(saved(GPT2), source, add_special="<|notimestamps|>", multiple_of=64)
    for flag in ("--add", "--add-special"):
        run("edit", source, "-o", out, flag, " catbird").fails("among the timestamps")
    run("edit", source, "-o", out, "--rename", "<|notimestamps|>=<|x|>").fails("by that name")
    rows = embcli.edit(source, out, trim_to=corpus).rows_after
    first = tokenizer_of(out).convert_tokens_to_ids("<|notimestamps|>")
    assert rows - first == made.rows_after - (END + 1)


def test_a_document_splits_as_before_after_its_prompt(copy_of, write, out):
    source = with_file(
        copy_of(GPT2), "config_sentence_transformers.json", {"prompts": {"q": "q: "}}
    )
    old = tokenizer_of(source)
    word = max((token[1:] for token in old.get_vocab() if token[0] == "Ġ"), key=len)
    embcli.edit(source, out, trim_to=write("corpus.txt", word))
    assert tokenizer_of(out).tokenize(f"q: {word}") == old.tokenize(f"q: {word}")


def test_a_token_that_code_knows_by_name_is_not_renamed(copy_of, out):
    source, rename = copy_of(LLAVA), ["--rename", "<image>=<picture>", "--dry-run"]
    with_file(source, "processor_config.json", {"patch_size": 4})
    run("edit", source, *rename).fails("its processor")
    with_file(source, "processor_config.json", {"image_token": "<image>"})
    run("edit", source, *rename).ok()
    change_settings(source, auto_map={"AutoModel": "modeling_own.Own"})
    run("edit", with_file(source, "modeling_own.py", "IMAGE = '<image>'"), *rename).fails("own.py")


def test_a_token_that_a_setting_names_survives_a_trim(copy_of, corpus, out):
    embcli.edit(with_file(copy_of(BERT), "x.json", {"marker": "[unused1]"}), out, trim_to=corpus)
    assert {"[unused0]", "[unused1]"} & tokenizer_of(out).get_vocab().keys() == {"[unused1]"}


def test_a_rename_is_followed_in_a_key_and_in_a_regular_expression(copy_of, out):
    source = copy_of(GPT2)
    values = {"<|endoftext|>": "stop", "x-regex": r"(.*?)<\|endoftext\|>\s|<|endoftext|>"}
    embcli.edit(with_file(source, "x.json", values), out, rename={"<|endoftext|>": "[end]"})
    assert settings(out, "x.json") == {"[end]": "stop", "x-regex": r"(.*?)\[end\]\s|[end]"}
    with_file(source, "x.yaml", r'regex: "<\\|endoftext\\|>"')
    run("edit", source, "--dry-run", "--rename", "<|endoftext|>=[end]").fails("x.yaml holds")


def test_a_key_may_go_on_after_token_id(copy_of, corpus, out):
    source = with_file(copy_of(GPT2), "x.json", {"eos_token_id_list": [END]})
    embcli.edit(source, out, trim_to=corpus)
    assert settings(out, "x.json") == {
        "eos_token_id_list": [settings(out, "id_map.json")[str(END)]]
    }
    for key, value in (("token_ids_for_labels", [WORD]), ("image_token_id", str(WORD))):
        with_file(source, "x.json", {key: value})
        run("edit", source, "--dry-run", "--trim-to", corpus).fails(key, "cannot follow")


def test_a_list_of_tokens_and_a_prompt_file_follow_a_rename(copy_of, out):
    source = with_file(copy_of(GPT2), "stops.json", ["<|endoftext|>"])
    with_file(source, "SYSTEM_PROMPT.txt", "Be brief.<|endoftext|>")
    embcli.edit(source, out, rename={"<|endoftext|>": "<|stop|>"})
    assert settings(out, "stops.json") == ["<|stop|>"]
    assert (out / "SYSTEM_PROMPT.txt").read_text() == "Be brief.<|stop|>"
