"""Adding, renaming, starting again and trimming: the cases that are particular to one tokenizer."""

import inspect
import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer

import embcli
from tests.benchmarks import new_rows
from tests.commands.edit import models
from tests.commands.edit.models import (
    BART,
    BERT,
    GPT2,
    LLAMA,
    OLD_BERT,
    T5,
    change_settings,
    load,
    same_bits,
    settings,
    tensors_in,
)
from tests.support import run


def edit(source, out, *arguments):
    return run("edit", source, "-o", out, *arguments).ok()


def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def ids(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def distinct_rows(tensor):
    return len(torch.unique(tensor.float(), dim=0))


def test_spare_rows_are_used_before_the_table_grows(saved, out):
    edit(saved(T5), out, "--add", "catbird")
    old, new = (tensors_in(folder)["shared.weight"] for folder in (saved(T5), out))
    assert new.shape == old.shape
    assert (new != old).any(1).nonzero().flatten().tolist() == [len(old) - 2]


def test_a_spare_row_that_the_settings_use_is_passed_over(saved, tmp_path, out):
    source = tmp_path / "padded"
    edit(saved(GPT2), source, "--multiple-of", 64)
    count = len(tokenizer_of(source))
    change_settings(source, image_token_id=count)
    edit(source, out, "--add-special", "<|a|>")
    assert ids(tokenizer_of(out), "<|a|>") == [count + 1]
    assert Tokenizer.from_file(str(out / "tokenizer.json")).token_to_id("<|a|>") == count + 1


def test_a_unigram_piece_after_an_added_token_gets_an_id_of_its_own(saved, tmp_path, out):
    edit(saved(T5), tmp_path / "first", "--add-special", "<|a|>")
    edit(tmp_path / "first", out, "--add", "catbird", "--add", "東京")
    count, tokenizer = len(tokenizer_of(saved(T5))), tokenizer_of(out)
    assert [ids(tokenizer, text)[-1] for text in ("<|a|>", "catbird", "東京")] == [
        *range(count, count + 3)
    ]
    assert tokenizer.decode(ids(tokenizer, "the catbird東京.")) == "the catbird東京."


@pytest.mark.parametrize("kind", [GPT2, BERT])
def test_a_bare_word_is_not_found_inside_other_words(saved, kind, out):
    result = edit(saved(kind), out, "--add", "ebra")
    old, new = tokenizer_of(saved(kind)), tokenizer_of(out)
    assert ids(new, "ebra") == [len(old)]
    assert ids(new, "two zebras") == ids(old, "two zebras")
    assert ("add ' ebra'" in result.err) == (kind == GPT2)


def test_a_token_that_would_not_decode_is_refused_and_the_advice_works(saved, out):
    run("edit", saved(GPT2), "-o", out, "--add", "café").fails("decode", "' café'")
    edit(saved(GPT2), out, "--add", " café")
    tokenizer = tokenizer_of(out)
    assert tokenizer.decode(ids(tokenizer, "a café")) == "a café"


def test_a_token_that_exists_is_not_added_again(saved, out):
    asked = ["--add", " the", "--add", "Ġthe", "--add", " catbird", "--add", "Ġcatbird"]
    assert "already" in edit(saved(GPT2), out, *asked).err
    assert len(tokenizer_of(out)) == len(tokenizer_of(saved(GPT2))) + 1


def test_a_backslash_in_a_file_of_tokens_is_an_escape_only_in_tsv(saved, write):
    tokens = write("tokens.txt", "\\textbf\r\n\n catbird\n\\n\\n\t3\n")
    report = run("edit", saved(GPT2), "--add-file", tokens, "--dry-run", "--format", "json").json()
    assert [row["token"] for row in report["changes"]] == ["\\textbf", " catbird", "\n\n"]


def test_like_starts_a_row_from_other_text(saved, out):
    edit(saved(GPT2), out, "--add-special", "<a=b>", "--like", "<a=b>= the cat")
    table = tensors_in(out)["transformer.wte.weight"]
    torch.testing.assert_close(table[-1], table[ids(tokenizer_of(out), " the cat")].mean(0))
    run("edit", saved(GPT2), "--add", "<a>", "--like", "<b>=x", "--dry-run").fails("'<b>'")


def test_tokens_with_one_first_piece_get_different_head_rows(saved, out):
    edit(saved(LLAMA), out, *(part for n in range(5) for part in ("--add-special", f"<|t{n}|>")))
    assert distinct_rows(tensors_in(out)["lm_head.weight"][-5:]) == 5


def test_rows_that_start_again_all_differ_and_no_other_changes(saved, out):
    tokenizer = tokenizer_of(saved(LLAMA))
    chosen = [5, 6, *tokenizer.convert_tokens_to_ids(["▁the", "<|reserved_0|>", "<|end|>"])]
    items = [5, 6, " the", "<|reserved_0|>", "<|end|>"]
    edit(saved(LLAMA), out, *(part for item in items for part in ("--reinit", item)))
    old, new = tensors_in(saved(LLAMA)), tensors_in(out)
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        assert (new[name] != old[name]).any(1).nonzero().flatten().tolist() == chosen
        assert distinct_rows(new[name]) == len(new[name])
    assert (out / "tokenizer.json").read_bytes() == (saved(LLAMA) / "tokenizer.json").read_bytes()


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        (BERT, "[unused0]", "catbird"),
        (OLD_BERT, "[unused1]", "[TOOL]"),
        (OLD_BERT, "[MASK]", "[BLANK]"),
        (BERT, "[SEP]", "[END]"),
        (BART, "</s>", "<end>"),
        (T5, "<extra_id_2>", "<tool>"),
        (GPT2, "<|endoftext|>", "<|stop|>"),
        (LLAMA, "<|end|>", "<|eot|>"),
    ],
)
def test_a_rename_reaches_every_file_and_moves_no_row(saved, out, kind, old, new):
    edit(saved(kind), out, "--rename", f"{old}={new}")
    before, after = tokenizer_of(saved(kind)), tokenizer_of(out)
    assert len(after) == len(before)
    assert ids(after, new) == [before.convert_tokens_to_ids(old)]
    assert (new in after.all_special_tokens) == (old in before.all_special_tokens)
    assert after(models.CORPUS).input_ids == before(models.CORPUS).input_ids
    assert [name for name, data in models.fingerprint(out).items() if old.encode() in data] == []
    old_tensors, new_tensors = tensors_in(saved(kind)), tensors_in(out)
    assert all(same_bits(old_tensors[name], new_tensors[name]) for name in old_tensors)


def test_a_rename_reaches_the_files_that_older_versions_save(copy_of, out):
    source = copy_of(GPT2)
    document = settings(source, "tokenizer.json")
    entries = {str(entry.pop("id")): entry for entry in document["added_tokens"]}
    change_settings(source, "tokenizer_config.json", added_tokens_decoder=entries)
    (source / "added_tokens.json").write_text(json.dumps({"<|endoftext|>": int(*entries)}))
    (source / "special_tokens_map.json").write_text('{"eos_token": {"content": "<|endoftext|>"}}')
    edit(source, out, "--rename", "<|endoftext|>=<|stop|>", "--add-special", "<|go|>")
    assert ids(tokenizer_of(out), "<|stop|><|go|>") == [int(*entries), int(*entries) + 1]
    assert not any(b"endoftext" in data for data in models.fingerprint(out).values())


@pytest.mark.parametrize(
    ("change", "fragment"),
    [("the=dog", "ordinary"), ("[unused0]=the", "already"), ("[gone]=x", "not have"), ("x", "=")],
)
def test_a_wrong_rename_is_refused(saved, out, change, fragment):
    run("edit", saved(BERT), "-o", out, "--rename", change).fails(fragment)


def test_a_trim_renumbers_the_lists_that_generation_uses(copy_of, corpus, out):
    source = copy_of(GPT2)
    tokenizer = tokenizer_of(source)
    used = {each for text in models.CORPUS for each in ids(tokenizer, text)}
    kept, (forced, gone) = max(used), sorted(set(range(tokenizer.eos_token_id)) - used)[-2:]
    lists = {
        "suppress_tokens": [kept, gone],
        "bad_words_ids": [[kept, kept], [kept, gone]],
        "forced_decoder_ids": [[1, None], [400, forced]],
    }
    change_settings(source, "generation_config.json", **lists)
    edit(source, out, "--trim-to", corpus)
    new_id, new = settings(out, "id_map.json"), settings(out, "generation_config.json")
    assert str(gone) not in new_id
    assert {key: new[key] for key in lists} == {
        "suppress_tokens": [new_id[str(kept)]],
        "bad_words_ids": [[new_id[str(kept)]] * 2],
        "forced_decoder_ids": [[1, None], [400, new_id[str(forced)]]],
    }


def test_min_count_and_keep_adjust_a_trim_and_tokens_are_added_after_it(saved, corpus, out):
    asked = ["--min-count", 1000, "--keep", " the", "--keep", " cat sat", "--add", " catbird"]
    edit(saved(GPT2), out, "--trim-to", corpus, *asked)
    old, (new, model) = tokenizer_of(saved(GPT2)), load(out)
    assert new.tokenize(" the cat sat") == old.tokenize(" the cat sat")
    assert len(new) == model.config.vocab_size < 280
    assert ids(new, " catbird") == [len(new) - 1]
    old_table = tensors_in(saved(GPT2))["transformer.wte.weight"]
    expected = old_table[ids(old, " catbird")].mean(0)
    torch.testing.assert_close(model.transformer.wte.weight[-1], expected)


def test_a_trim_rewrites_vocab_json_and_merges(copy_of, corpus, out):
    source = copy_of(GPT2)
    Tokenizer.from_file(str(source / "tokenizer.json")).model.save(str(source))
    (source / "tokenizer.json").unlink()
    edit(source, out, "--trim-to", corpus, "--add", " catbird")
    old, new = tokenizer_of(source), load(out)[0]
    assert not (out / "tokenizer.json").exists()
    assert len(new) < len(old)
    assert [*map(new.tokenize, models.CORPUS)] == [*map(old.tokenize, models.CORPUS)]
    assert new.tokenize("a catbird") == ["a", " catbird"]


def test_a_sentencepiece_model_is_trimmed_too(saved, corpus, tmp_path, out):
    sentencepiece = pytest.importorskip("sentencepiece")
    source = tmp_path / "source"
    source.mkdir()
    models.save_pieces(source)
    (source / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    shutil.copy(saved(LLAMA) / "config.json", source)
    change_settings(source, vocab_size=420)
    save_file({"model.embed_tokens.weight": torch.randn(420, 16)}, source / "model.safetensors")
    edit(source, out, "--trim-to", corpus)
    old, new = (
        sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
        for folder in (source, out)
    )
    assert len(new) == settings(out)["vocab_size"] < len(old)
    assert new.encode(models.CORPUS, out_type=str) == old.encode(models.CORPUS, out_type=str)
    assert [ids(tokenizer_of(out), text) for text in models.CORPUS] == new.encode(models.CORPUS)


def test_a_hub_model_is_edited_like_a_folder(hub_model, out):
    source = hub_model("sentence-transformers/all-MiniLM-L6-v2")
    edit("hf:sentence-transformers/all-MiniLM-L6-v2", out, "--add", "Kubernetes")
    assert ids(tokenizer_of(out), "kubernetes") == [30522]
    assert transformers.AutoModel.from_pretrained(out).config.vocab_size == 30523
    assert (out / "vocab.txt").read_bytes() == (source / "vocab.txt").read_bytes()
    assert (out / "1_Pooling" / "config.json").exists()
    assert not any(path.is_symlink() for path in out.iterdir())


def test_new_words_cost_less_than_after_resizing(hub_model, tmp_path):
    hub_model(new_rows.MODELS[0])
    added, untouched, resized, edited = new_rows.compare(new_rows.MODELS[0], tmp_path, size=500)
    assert added == 100
    assert edited - untouched < (resized - untouched) / 2


@pytest.mark.parametrize("token", ["\n", "東京"])
def test_a_token_that_the_normaliser_would_respace_is_matched_as_written(saved, out, token):
    edit(saved(BERT), out, "--add", token)
    old, new = load(saved(BERT))[0], load(out)[0]
    assert new(models.TEXT).input_ids == old(models.TEXT).input_ids
    assert new.tokenize(f"the{token}the") == ["the", token, "the"]


def test_sentinels_that_no_file_lists_stay_special(copy_of, out):
    source = copy_of(T5)
    values = {"tokenizer_class": "T5Tokenizer", "extra_ids": 3}
    (source / "tokenizer_config.json").write_text(json.dumps(values))
    edit(source, out, "--add-special", "<new>")
    expected = {*load(source)[0].all_special_tokens, "<new>"}
    assert "<extra_id_2>" in expected
    assert set(load(out)[0].all_special_tokens) == expected


@pytest.mark.parametrize("change", ["--add", "--trim-to"])
def test_a_model_that_pools_at_its_end_token_still_finds_it(tmp_path, corpus, out, change):
    """An eos_token_id of 2 makes CLIP pool at the highest ID, which a new token would take."""
    source = tmp_path / "source"
    tokenizer = models.byte_level(transformers.GPT2Tokenizer, [])
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(vocab_size=len(tokenizer), eos_token_id=2, **shape)
    transformers.CLIPTextModel(config).save_pretrained(source)
    tokenizer.save_pretrained(source)
    edit(source, out, change, " catbird" if change == "--add" else corpus)
    tokenizer, model = load(out)
    output = model(**tokenizer("the catbird sat<|endoftext|>", return_tensors="pt"))
    assert torch.equal(output.pooler_output, output.last_hidden_state[:, -1])


@pytest.mark.parametrize("name", ["eos_token_id", "bos_token_id"])
def test_an_id_left_to_the_class_is_stated_once_it_moves(copy_of, corpus, out, name):
    source = copy_of(GPT2)
    values = {key: value for key, value in settings(source).items() if key != name}
    (source / "config.json").write_text(json.dumps(values))
    edit(source, out, "--trim-to", corpus)
    tokenizer, model = load(out)
    assert getattr(model.config, name) == getattr(tokenizer, name)


def test_stop_strings_follow_a_rename(saved, tmp_path, out):
    source = tmp_path / "source"
    edit(saved(GPT2), source, "--add-special", "<|stop|>")
    (source / "generation_config.json").write_text('{"stop_strings": ["<|stop|>", "END"]}')
    edit(source, out, "--rename", "<|stop|>=<|done|>")
    assert load(out)[1].generation_config.stop_strings == ["<|done|>", "END"]


@pytest.mark.parametrize(
    ("template", "rename", "reason"),
    [
        ("{{ '<|' + m.role + '|>' }}", "<|user|>=<|human|>", "old name"),
        ("<|{{ m.role }}|>", "<|user|>=<|human|>", "old name"),
        ("{{ '<|user|>' }}", "<|user|>=<|user's|>", "break the chat template"),
    ],
)
def test_a_rename_that_the_template_cannot_follow_is_refused(
    saved, tmp_path, out, template, rename, reason
):
    source = tmp_path / "source"
    edit(saved(GPT2), source, "--add-special", "<|user|>")
    (source / "chat_template.jinja").write_text(template)
    run("edit", source, "-o", out, "--rename", rename).fails(reason)
    assert not out.exists()


@pytest.mark.parametrize("part", [slice(None, -1), slice(1, None)], ids=["start", "no space"])
def test_a_word_that_would_cut_an_old_token_is_skipped(saved, out, part):
    old = tokenizer_of(saved(GPT2))
    words = [f" {token[1:]}" for token in old.get_vocab() if token[0] == "Ġ" and token.isalpha()]
    asked = min(w[part] for w in words if len(ids(old, w[part])) > 1 == len(ids(old, w)))
    added = ["--add", asked, "--add", " catbird", "--like", f"{asked}=the", "--format", "json"]
    result = edit(saved(GPT2), out, *added)
    (skipped,) = result.json()["skipped"]
    assert skipped["token"] == asked
    assert skipped["reason"] in result.err
    new = tokenizer_of(out)
    assert len(new) == len(old) + 1
    assert [ids(new, word) for word in words] == [ids(old, word) for word in words]
    run("edit", saved(GPT2), "--add-special", asked, "--dry-run").fails("would cut the token")


def test_usage_suggests_no_word_that_would_cut_a_token(hub_model, write):
    source = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    corpus = write("code.txt", "for tup in catbird and tup in catbird\n")
    report = run("usage", source, corpus, "--format", "json").json()
    assert [word["token"] for word in report["words_to_add"]] == [" catbird"]
    report = run("edit", source, "--add", " tup", "--dry-run", "--format", "json").json()
    assert (report["changes"], report["skipped"][0]["token"]) == ([], " tup")


def test_unigram_keeps_the_spaces_around_a_new_marker(saved, out):
    assert not edit(saved(T5), out, "--add", "{", "--add", "<tool>").err
    tokenizer, text = tokenizer_of(out), "the <tool> cat{ the {cat<tool>"
    assert tokenizer.decode(ids(tokenizer, text)) == text
    assert tokenizer.tokenize(text).count("<tool>") == 2


def test_a_sentencepiece_model_follows_for_the_programs_that_read_only_that(copy_of, out):
    """llama.cpp's converter takes its pieces, and then the settings' added_tokens_decoder."""
    sentencepiece = pytest.importorskip("sentencepiece")
    source = copy_of(LLAMA)
    models.save_pieces(source)
    (source / "tokenizer.json").unlink()
    (source / "tokenizer_config.json").unlink()
    transformers.LlamaTokenizer.from_pretrained(source).save_pretrained(source)
    assert "added_tokens_decoder" not in settings(source, "tokenizer_config.json")
    edit(source, out, "--add-special", "<|eot|>", "--rename", "</s>=<|stop|>")
    added = settings(out, "tokenizer_config.json")["added_tokens_decoder"]
    assert ids(tokenizer_of(out), "<|eot|>") == [420]
    assert (added["420"]["content"], added["420"]["special"]) == ("<|eot|>", True)
    pieces = sentencepiece.SentencePieceProcessor(str(out / "tokenizer.model"))
    assert pieces.id_to_piece(pieces.eos_id()) == "<|stop|>"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_code_splits_as_before_a_trim_both_whole_and_line_by_line(hub_model, tmp_path, line_end):
    source = tmp_path / "source"
    source.mkdir()
    hub = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    shutil.copy(hub / "tokenizer.json", source)
    (source / "config.json").write_text('{"model_type": "llama", "vocab_size": 49152}')
    save_file({"model.embed_tokens.weight": torch.randn(49152, 2)}, source / "model.safetensors")
    text = (inspect.getsource(json.decoder) + "x = 1  \n \t\n\n").replace("\n", line_end)
    (tmp_path / "code.py").write_bytes(text.encode())
    edit(source, tmp_path / "out", "--trim-to", tmp_path / "code.py")
    old, new = (
        Tokenizer.from_file(str(tmp_path / n / "tokenizer.json")) for n in ("source", "out")
    )
    assert new.get_vocab_size() < 3000
    for each in (text, *text.splitlines(), *text.splitlines(keepends=True)):
        assert new.encode(each).tokens == old.encode(each).tokens


def test_a_trim_estimates_how_many_new_documents_will_split_differently(saved, write):
    """The reference really leaves each document out, and trims to the others."""
    documents, old, changed = models.TEXT[:8], tokenizer_of(saved(GPT2)), 0
    documents += documents[:4]
    for place, document in enumerate(documents):
        others = write(f"{place}.txt", "\n".join(documents[:place] + documents[place + 1 :]))
        embcli.edit(saved(GPT2), others.with_suffix(""), trim_to=others)
        kept = settings(others.with_suffix(""), "id_map.json")
        changed += not all(str(each) in kept for each in ids(old, document))
    result = embcli.edit(saved(GPT2), trim_to=write("all.txt", "\n".join(documents)), dry_run=True)
    assert 0 < result.split_differently == pytest.approx(changed / len(documents))
    assert "of new documents" in str(result)


def test_a_word_is_added_both_with_and_without_its_space(saved, out):
    edit(saved(GPT2), out, "--add", "catbird", "--add", " catbird")
    assert tokenizer_of(out).tokenize("catbird catbird") == ["catbird", " catbird"]
