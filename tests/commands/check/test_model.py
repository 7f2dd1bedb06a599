"""Faults that lie between a model's tensors and files."""

import shutil

import pytest
import torch
import transformers
from torch import nn

import embcli
from tests.commands.check.support import (
    HEAD,
    ROWS,
    TABLE,
    WIDTH,
    change_json,
    change_tensors,
    faults,
    only_fault,
    report_of,
    saved,
    tiny_llama,
    tiny_tokenizer,
)
from tests.support import run


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("original"), tiny_llama())


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def with_nan(*rows):
    return lambda tensor: tensor.index_fill(0, torch.tensor(rows), torch.nan)


def tiny_bert():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    return transformers.BertForMaskedLM(
        transformers.BertConfig(vocab_size=ROWS, num_hidden_layers=1, **sizes)
    )


def test_a_sound_model_passes_strictly_and_says_what_was_audited(original):
    report = report_of(original, "--strict")
    assert (report["passed"], report["findings"], report["not_checked"]) == (True, [], [])
    assert [(each["tensor"], each["checks"]) for each in report["tensors"]] == [
        (TABLE, "all"),
        (HEAD, "all"),
    ]


def test_nan_in_the_head_fails_unless_one_tensor_is_named(folder):
    finding = only_fault(change_tensors(folder, {HEAD: with_nan(7)}))
    assert (finding["code"], finding["tensor"], finding["tokens"]) == ("non-finite", HEAD, ["w7"])
    assert HEAD in run("check", folder).out.partition("error: non-finite")[2]
    assert faults(folder, "--tensor", "token") == {}


@pytest.mark.parametrize(
    "name", ["cls.predictions.bias", "bert.embeddings.position_embeddings.weight"]
)
def test_nan_in_a_bias_or_in_positions_fails(tmp_path, name):
    tiny_bert().save_pretrained(tmp_path)
    finding = only_fault(change_tensors(tmp_path, {name: with_nan(3)}))
    assert (finding["code"], finding["tensor"], finding["ids"]) == ("non-finite", name, [3])


def test_every_table_of_a_recommender_is_audited(tmp_path):
    model = nn.ModuleDict({"user_emb": nn.Embedding(70, 32), "item_emb": nn.Embedding(90, 32)})
    model.user_emb.weight.data[5], model.item_emb.weight.data[80] = 0, torch.inf
    torch.save(model.state_dict(), tmp_path / "model.pt")
    expected = {("non-finite", "item_emb.weight"): [80], ("zero-rows", "user_emb.weight"): [5]}
    assert {key: each["ids"] for key, each in faults(tmp_path / "model.pt").items()} == expected
    live = embcli.check(model).findings
    assert {(each.code, each.tensor): each.ids.tolist() for each in live} == expected
    run("check", tmp_path / "model.pt", "--input", "sample:batch").fails("--tensor")


class TestHeadMismatch:
    def test_a_short_head(self, folder):
        finding = only_fault(change_tensors(folder, {HEAD: lambda head: head[:-5]}))
        assert (finding["code"], finding["tensor"]) == ("head-mismatch", HEAD)
        assert (finding["severity"], finding["ids"]) == ("error", list(range(ROWS - 5, ROWS)))

    def test_a_short_bias_of_a_tied_head(self, tmp_path):
        tiny_bert().save_pretrained(tmp_path)
        finding = only_fault(change_tensors(tmp_path, {"cls.predictions.bias": lambda b: b[:-5]}))
        assert (finding["code"], finding["tensor"]) == ("head-mismatch", "cls.predictions.bias")

    @pytest.mark.parametrize("name", ["embed_out.weight", "output.weight"])
    def test_a_short_head_under_another_name(self, folder, name):
        change_tensors(folder, {HEAD: None, name: lambda _: torch.randn(ROWS - 5, WIDTH)})
        assert list(faults(folder)) == [("head-mismatch", name)]


class TestTying:
    def test_the_flag_is_set_on_an_untied_model(self, folder):
        change_json(folder / "config.json", tie_word_embeddings=True)
        finding = only_fault(folder)
        assert (finding["code"], finding["tensor"], finding["count"]) == (
            "tie-mismatch",
            HEAD,
            ROWS,
        )
        (setting,) = finding["disagreements"]
        assert [setting[key] for key in ("file", "key", "value", "expected")] == [
            *("config.json", "tie_word_embeddings", True, False)
        ]

    def test_the_flag_is_off_and_no_head_is_stored(self, folder):
        assert list(faults(change_tensors(folder, {HEAD: None}))) == [("tie-mismatch", TABLE)]

    @pytest.mark.parametrize("changed_rows", [[], [4321]])
    def test_large_tables_are_compared_whole(self, tmp_path, changed_rows):
        model = tiny_llama(tied=True, rows=9000)
        model.save_pretrained(tmp_path)
        head = model.lm_head.weight.detach().clone()
        head[changed_rows] += 0.01
        change_tensors(tmp_path, {HEAD: lambda _: head})
        assert run("info", tmp_path, "--format", "json").json()["tied"] is (not changed_rows)
        assert [each["ids"] for each in faults(tmp_path).values()] == [changed_rows][
            : len(changed_rows)
        ]

    def test_a_stored_copy_is_audited_once_even_in_another_type(self, tmp_path):
        model = tiny_llama(tied=True)
        model.lm_head.weight.data[9] = torch.nan
        copy = model.lm_head.weight.detach().bfloat16()
        change_tensors(saved(tmp_path, model), {HEAD: lambda _: copy})
        assert list(faults(tmp_path)) == [("non-finite", TABLE)]
        assert report_of(tmp_path)["tensors"][1]["same_as"] == TABLE

    def test_a_live_model_whose_head_was_replaced(self):
        model = tiny_llama(tied=True)
        assert embcli.check(model, strict=True).passed
        model.lm_head.weight = nn.Parameter(torch.randn(ROWS, WIDTH))
        assert [finding.code for finding in embcli.check(model).findings] == ["tie-mismatch"]


class TestSpecialTokens:
    def disagreement(self, folder):
        finding = only_fault(folder)
        assert finding["code"] == "special-token-mismatch"
        (setting,) = finding["disagreements"]
        return finding["message"], [setting[key] for key in ("file", "key", "value", "expected")]

    def test_generation_stops_at_another_token(self, folder):
        change_json(folder / "generation_config.json", eos_token_id=1)
        message, setting = self.disagreement(folder)
        assert "will not stop" in message
        assert setting == ["generation_config.json", "eos_token_id", 1, [1, 2]]
        change_json(folder / "generation_config.json", eos_token_id=setting[-1])
        assert faults(folder) == {}

    def test_generation_settings_with_no_end_token(self, folder, tmp_path):
        (folder / "generation_config.json").write_text('{"max_new_tokens": 9}')
        loaded = transformers.AutoModelForCausalLM.from_pretrained(folder)
        assert (loaded.config.eos_token_id, loaded.generation_config.eos_token_id) == (2, None)
        assert self.disagreement(folder)[1] == ["generation_config.json", "eos_token_id", None, 2]
        run("edit", folder, "-o", tmp_path / "fixed", "--fix").ok()
        assert faults(tmp_path / "fixed") == {}

    def test_the_configuration_counts_where_there_is_no_generation_file(self, folder):
        (folder / "generation_config.json").unlink()
        change_json(folder / "config.json", eos_token_id=7)
        assert self.disagreement(folder)[1] == ["config.json", "eos_token_id", 7, [7, 2]]

    @pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
    def test_an_id_with_no_row(self, folder, file):
        change_json(folder / file, eos_token_id=60000)
        message, setting = self.disagreement(folder)
        assert ("60000" in message, setting) == (True, [file, "eos_token_id", 60000, 2])

    def test_the_start_token_differs(self, folder):
        change_json(folder / "config.json", bos_token_id=0)
        assert self.disagreement(folder)[1] == ["config.json", "bos_token_id", 0, 1]

    def test_the_chat_template_ends_with_a_token_that_does_not_stop(self, folder):
        (folder / "chat_template.jinja").write_text("{{ messages[0].content + '<|im_end|>' }}")
        message, setting = self.disagreement(folder)
        assert ("chat_template.jinja" in message, setting[-1]) == (True, [2, 3])
        change_json(folder / "generation_config.json", eos_token_id=[2, 3])
        assert faults(folder) == {}

    def test_a_live_model_and_tokenizer(self):
        model = tiny_llama()
        assert embcli.check(model, vocab=tiny_tokenizer(), strict=True).passed
        model.generation_config.eos_token_id = 1
        (finding,) = embcli.check(model, vocab=tiny_tokenizer()).findings
        assert (finding.code, finding.ids.tolist()) == ("special-token-mismatch", [2])


class TestStaleWeights:
    @pytest.mark.parametrize("name", [TABLE, "model.layers.0.mlp.up_proj.weight"])
    def test_an_older_file_that_differs(self, folder, name):
        weights = tiny_llama().state_dict()
        weights[name][3] += 1
        torch.save(weights, folder / "pytorch_model.bin")
        finding = only_fault(folder)
        assert (finding["code"], finding["differing_tensors"]) == ("stale-weights", [name])
        assert finding["loaded_files"] == ["model.safetensors"]
        assert finding["other_files"] == ["pytorch_model.bin"]

    def test_the_same_weights_in_other_files_and_types(self, folder):
        torch.save(tiny_llama().state_dict(), folder / "pytorch_model.bin")
        tiny_llama().half().save_pretrained(folder / "half", variant="fp16")
        shutil.copy(folder / "half/model.fp16.safetensors", folder)
        assert faults(folder) == {}

    def test_shards_saved_beside_a_whole_file(self, folder, tmp_path):
        model = tiny_llama()
        model.lm_head.weight.data[0] += 1
        model.save_pretrained(tmp_path / "shards", max_shard_size="60KB")
        shutil.copytree(tmp_path / "shards", folder, dirs_exist_ok=True)
        finding = only_fault(folder)
        assert (finding["code"], finding["tensor"]) == ("stale-weights", HEAD)
        assert len(finding["other_files"]) > 1

    def test_a_set_that_cannot_be_read_is_said_to_be_unchecked(self, folder):
        (folder / "pytorch_model.bin").write_bytes(b"\x80\x02 cut short")
        assert "pytorch_model.bin" in report_of(folder)["not_checked"][0]
        assert "Not checked" in run("check", folder).ok().out


class TestIncompleteTable:
    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            (lambda table: table.new_empty(0), "ZeRO-3"),
            (lambda table: table.flatten()[: table.numel() // 2], "FSDP"),
        ],
    )
    @pytest.mark.parametrize("tied", [False, True])
    def test_every_command_gives_the_same_cause(self, folder, change, cause, tied):
        change_json(folder / "config.json", tie_word_embeddings=tied)
        finding = only_fault(change_tensors(folder, {TABLE: change}))
        assert (finding["code"], finding["tensor"]) == ("incomplete-table", TABLE)
        assert cause in finding["message"]
        assert "Failed: 1 error" in run("check", folder).out
        for arguments in (["lookup", 0], ["info"], ["lookup", 0, "--tensor", TABLE]):
            run(arguments[0], folder, *arguments[1:]).fails(finding["message"])

    def test_only_the_head(self, folder):
        change_tensors(folder, {HEAD: lambda head: head.new_empty(0)})
        assert list(faults(folder)) == [("incomplete-table", HEAD)]
        run("lookup", folder, 0).ok()
        run("lookup", folder, 0, "--tensor", "head").fails("ZeRO-3")

    def test_an_untied_model_with_no_table(self, folder):
        assert list(faults(change_tensors(folder, {TABLE: None}))) == [("incomplete-table", HEAD)]

    def test_ignoring_it_does_not_pass_for_an_audit(self, folder):
        change_tensors(folder, {TABLE: lambda table: table.new_empty(0)})
        said = run("check", folder, "--ignore", "incomplete-table").ok().out
        assert "the rest of the model" in said

    def test_the_heads_shard_is_missing(self, tmp_path):
        saved(tmp_path, tiny_llama(), max_shard_size="60KB")
        head_file = embcli.open_source(tmp_path).tensors[HEAD].location.file
        (tmp_path / head_file).unlink()
        assert list(faults(tmp_path)) == [("incomplete-table", HEAD)]
        assert faults(tmp_path, "--tensor", "token") == {}


class TestInCI:
    @pytest.fixture
    def base(self, original, tmp_path):
        zeroed = {TABLE: lambda table: table.index_fill(0, torch.tensor([10, 11]), 0)}
        return change_tensors(shutil.copytree(original, tmp_path / "base"), zeroed)

    def test_what_the_baseline_has_never_fails(self, base):
        change_tensors(base, {HEAD: with_nan(4)})
        report = report_of(base, "--baseline", base, "--strict")
        assert [report[key] for key in ("passed", "errors", "inherited")] == [True, 0, 2]
        assert [finding["inherited"] for finding in report["findings"]] == [True, True]

    def test_one_new_row_fails(self, base, folder):
        change_tensors(folder, {TABLE: lambda t: t.index_fill(0, torch.tensor([10, 11, 12]), 0)})
        finding = only_fault(folder, "--baseline", base)
        assert [finding[key] for key in ("inherited", "inherited_ids", "new_ids")] == [
            *(False, [10, 11], [12])
        ]
        strictly = ["check", folder, "--baseline", base, "--strict"]
        assert (run(*strictly).code, run(*strictly, "--ignore", "zero-rows:12").code) == (1, 0)

    def test_the_same_row_of_another_tensor_is_new(self, base, folder):
        change_tensors(folder, {HEAD: lambda head: head.index_fill(0, torch.tensor([10]), 0)})
        assert run("check", folder, "--baseline", base, "--strict").code == 1

    def test_a_tensor_is_matched_under_another_prefix(self, base, tmp_path):
        transformers.LlamaModel.from_pretrained(base).save_pretrained(tmp_path / "bare")
        assert only_fault(base, "--baseline", tmp_path / "bare")["inherited"] is True

    @pytest.mark.parametrize("theirs", [{"hidden_size": 32}, {"vocab_size": 201}])
    def test_another_disagreement_is_new(self, base, folder, theirs):
        change_json(base / "config.json", **theirs)
        change_json(folder / "config.json", vocab_size=300)
        assert only_fault(folder, "--baseline", base)["inherited"] is False

    def test_single_rows_are_ignored(self, base):
        finding = only_fault(base, "--ignore", "zero-rows:10,99")
        assert [finding[key] for key in ("ids", "count", "message")] == [[11], 1, "1 row is zero"]
        report = report_of(base, "--strict", "--ignore", "zero-rows:10,11,collapsed")
        assert (report["passed"], report["ignored"]) == (True, ["collapsed", "zero-rows:10,11"])
        for wrong in ("zero-rows:", "zero-rows:x", "zero-rows:1.5"):
            run("check", base, "--ignore", wrong).fails("is not an ID")

    @pytest.mark.parametrize(
        ("data", "flags"),
        [
            ("11 5 11\n", []),
            ('{"input_ids": [11, 5]}\n[11]\n', []),
            ("w11 w5\r\n\r\nw11\r\n", ["--text"]),
            ('{"text": "w11 w5"}\n{"messages": [{"content": "w11"}]}\n', ["--text"]),
            ('{"messages": [{"content": [{"type": "image"}, {"text": "w11 w11"}]}]}\n', ["--text"]),
        ],
    )
    def test_the_data_shows_which_suspect_rows_are_used(self, base, write, data, flags):
        if "image" in data:  # This template takes no parts.
            flags = [*flags, "--ignore", "template-fails"]
        arguments = [base, "--input", write("data", data), *flags]
        assert only_fault(*arguments)["used"] == [{"id": 11, "token": "w11", "occurrences": 2}]
        assert "11 (w11) 2 times" in run("check", *arguments).out

    def test_data_from_python(self, base):
        for keywords in ({"input": [[11, 5], torch.tensor([11])]}, {"text": ["w11 w5", "w11"]}):
            (finding,) = embcli.check(base, **keywords).findings
            assert [(row.id, row.occurrences) for row in finding.used] == [(11, 2)]

    def test_a_sentence_may_reach_a_token_with_no_row(self, tmp_path, write):
        tokenizer = tiny_tokenizer()
        tokenizer.add_tokens(["<tool>"])
        arguments = [saved(tmp_path / "m", tiny_llama(), tokenizer), "--text", "--input"]
        arguments.append(write("data", "w5\nw6 <tool>\n"))
        assert faults(*arguments)["bad-input-ids", TABLE]["lines"] == [2]
        assert len(faults(*arguments, "--ignore", f"bad-input-ids:{ROWS}")) == 1

    def test_options_with_no_effect_are_refused(self, base):
        run("check", base, "--text").fails("--text can have no effect")
        run("check", base, "--device", "cpu").fails("--device can have no effect")
