"""The release gate: a model against the one that it was made from."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import embcli
from embcli.analysis.shift import find_shift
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
)
from tests.support import ArrayMatrix, run, save_table

POSITIONS, UP = "bert.embeddings.position_embeddings.weight", "model.layers.0.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("base"), tiny_llama())


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=40, num_hidden_layers=2, **sizes)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"word{n}" for n in range(35))]
    tokenizer = transformers.BertTokenizer({token: row for row, token in enumerate(tokens)})
    folder = saved(
        tmp_path_factory.mktemp("bert"), transformers.BertForPreTraining(config), tokenizer
    )
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in (("", "Transformer"), ("1_Pooling", "Pooling"))
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return folder


@pytest.fixture
def copy_of(tmp_path):
    return lambda folder: shutil.copytree(folder, tmp_path / "copy")


def gate(folder, base):
    return report_of(folder, "--strict", "--baseline", base)["passed"]


class TestSoundReleases:
    def test_a_bfloat16_copy_and_a_fine_tune(self, base, tmp_path):
        assert gate(saved(tmp_path / "half", tiny_llama().bfloat16()), base)
        model, ids = tiny_llama(), torch.randint(ROWS, (4, 30))
        optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
        for _ in range(15):
            optimiser.zero_grad()
            model(ids, labels=ids).loss.backward()
            optimiser.step()
        assert gate(saved(tmp_path / "tuned", model), base)

    def test_a_trim_inherits_findings_at_their_new_ids(self, base, copy_of, tmp_path, write):
        old = change_tensors(
            copy_of(base), {TABLE: lambda t: t.index_fill(0, torch.tensor([150]), 0)}
        )
        corpus = write("corpus.txt", " ".join(f"w{row}" for row in range(100, ROWS, 2)))
        embcli.edit(old, tmp_path / "trimmed", trim_to=corpus)
        finding = only_fault(tmp_path / "trimmed", "--baseline", old)
        assert (finding["tokens"], finding["inherited"]) == (["w150"], True)
        assert finding["ids"] != [150]

    @pytest.mark.parametrize("task", ["Model", "ForMaskedLM", "ForTokenClassification"])
    def test_another_task_or_no_prefix(self, bert, copy_of, task):
        folder = copy_of(bert)
        getattr(transformers, f"Bert{task}").from_pretrained(bert).save_pretrained(folder)
        assert (gate(folder, bert), gate(bert, folder)) == (True, True)

    def test_a_task_that_has_another_prefix(self, base, copy_of):
        folder = copy_of(base)
        model = transformers.LlamaForQuestionAnswering(tiny_llama().config)
        model.transformer.load_state_dict(tiny_llama().model.state_dict())
        model.save_pretrained(folder)
        assert gate(folder, base)
        change_tensors(folder, {UP.replace("model.", "transformer."): None})
        assert only_fault(folder, "--baseline", base)["count"] == 1

    def test_a_row_that_starts_again_as_a_copy_is_not_misaligned(self, base, tmp_path):
        embcli.edit(base, tmp_path / "new", reinit="w50", like="w50=w60")
        assert ("rows-misaligned", TABLE) not in faults(tmp_path / "new", "--baseline", base)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: 0.1 * torch.randn_like(table),
        lambda table: torch.cat([table[:100], 0.1 * torch.randn_like(table[100:])]),
        lambda table: 8 * table,
    ],
)
@pytest.mark.parametrize("name", [TABLE, HEAD])
def test_a_replaced_table(base, copy_of, name, change):
    finding = only_fault(change_tensors(copy_of(base), {name: change}), "--baseline", base)
    assert (finding["code"], finding["tensor"]) == ("table-replaced", name)


def test_zeroed_positions(bert, copy_of):
    folder = change_tensors(copy_of(bert), {POSITIONS: torch.zeros_like})
    assert list(faults(folder, "--baseline", bert)) == [("table-replaced", POSITIONS)]


class TestMisalignedRows:
    @pytest.mark.parametrize(
        ("change", "ids", "shift"),
        [
            (lambda t: t.roll(1, 0).bfloat16(), range(ROWS), 1),
            (lambda t: t.roll(-3, 0) + 0.005 * torch.randn_like(t), range(ROWS), -3),
            (lambda t: torch.cat([t[:170], t[170:].roll(1, 0)]), range(170, ROWS), 1),
            (lambda t: t.index_copy(0, torch.tensor([7, 90]), t[[90, 7]]), [7, 90], None),
        ],
    )
    def test_moved_rows(self, base, copy_of, change, ids, shift):
        finding = only_fault(change_tensors(copy_of(base), {TABLE: change}), "--baseline", base)
        assert (finding["code"], finding["severity"]) == ("rows-misaligned", "error")
        assert (finding["ids"], finding["shift"]) == (list(ids), shift)

    def test_moved_words(self, tmp_path):
        rng, words = np.random.default_rng(0), [f"w{row}" for row in range(30)]
        values, order = rng.normal(size=(30, 8)).astype("f4"), rng.permutation(30)
        old = save_table(tmp_path / "old", values, words)
        words = [words[row] for row in order]
        assert (
            only_fault(save_table(tmp_path / "a", values, words), "--baseline", old)["code"]
            == "rows-misaligned"
        )
        assert gate(save_table(tmp_path / "b", values[order], words), old)

    def test_the_shift_of_two_matrices(self):
        a, other = np.random.default_rng(0).normal(size=(2, 300, 16))
        pairs = [(np.vstack([other[:2], a]), 2), (a[1:], -1), (a, None), (other, None)]
        assert [find_shift(ArrayMatrix(a), ArrayMatrix(b)) for b, _ in pairs] == [
            n for _, n in pairs
        ]


class TestMissingTensors:
    def test_those_that_transformers_misses(self, bert, copy_of):
        lost = [name for name in embcli.open_source(bert).tensors if ".layer.1." in name]
        folder = change_tensors(copy_of(bert), dict.fromkeys(lost))
        loading = transformers.BertForPreTraining.from_pretrained(folder, output_loading_info=True)[
            1
        ]
        finding = only_fault(folder, "--baseline", bert)
        assert (finding["code"], set(finding["missing"])) == (
            "missing-tensors",
            set(loading["missing_keys"]),
        )
        change_json(folder / "config.json", num_hidden_layers=1)
        assert only_fault(folder, "--baseline", bert)["code"] == "settings-changed"
        # A distilled model has been trained since.
        words = "bert.embeddings.word_embeddings.weight"
        assert gate(
            change_tensors(folder, {words: lambda t: t + 0.002 * torch.randn_like(t)}), bert
        )

    @pytest.mark.parametrize("prefix", ["bert", "model", "student"])
    def test_a_prefix_counts_as_it_does_in_transformers(self, bert, tmp_path, prefix):
        from safetensors.torch import save_file

        model = transformers.BertModel.from_pretrained(bert)
        for name in ("old", "new"):
            model.save_pretrained(tmp_path / name)
        tensors = {f"{prefix}.{name}": each for name, each in model.state_dict().items()}
        save_file(tensors, tmp_path / "new/model.safetensors")
        loading = transformers.BertModel.from_pretrained(tmp_path / "new", output_loading_info=True)
        assert gate(tmp_path / "new", tmp_path / "old") == (not loading[1]["missing_keys"])

    def test_another_shape(self, base, copy_of):
        folder = change_tensors(copy_of(base), {UP: lambda tensor: tensor[:5]})
        assert only_fault(folder, "--baseline", base)["reshaped"] == [UP]

    def test_a_wrapper_that_transformers_does_not_strip(self, base, tmp_path):
        from safetensors.torch import save_file

        folder = shutil.copytree(base, tmp_path / "compiled")
        tensors = {f"_orig_mod.{name}": each for name, each in tiny_llama().state_dict().items()}
        save_file(tensors, folder / "model.safetensors")
        assert UP in only_fault(folder, "--baseline", base)["missing"]

    def test_a_shard_with_no_table_needs_no_baseline(self, tmp_path):
        saved(tmp_path, tiny_llama(), max_shard_size="52KB")
        (tmp_path / embcli.open_source(tmp_path).tensors[UP].location.file).unlink()
        assert only_fault(tmp_path)["code"] == "missing-tensors"


class TestSettings:
    @pytest.mark.parametrize(
        ("file", "change", "said"),
        [
            ("tokenizer_config.json", {"do_lower_case": False}, "[UNK]"),
            (
                "1_Pooling/config.json",
                {"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True},
                "cls pooling",
            ),
            ("config.json", {"hidden_act": "relu"}, "hidden_act"),
            ("config.json", {"num_hidden_layers": 1}, "is 1, and was 2"),
            ("config.json", {"num_hidden_layers": 3}, "is 3, and was 2"),
            ("config.json", {"intermediate_size": 64}, "intermediate_size"),
            ("config.json", {"max_position_embeddings": 1024}, "is 1024, and was 512"),
            ("config.json", {"model_type": "electra"}, "model_type"),
            ("config.json", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type"),
        ],
    )
    def test_one_that_changes_the_output(self, bert, copy_of, file, change, said):
        change_json((folder := copy_of(bert)) / file, **change)
        finding = only_fault(folder, "--baseline", bert)
        assert (finding["code"], said in finding["message"]) == ("settings-changed", True)

    def test_those_that_do_not(self, bert, copy_of):
        change_json(
            (folder := copy_of(bert)) / "config.json", hidden_dropout_prob=0, use_cache=False
        )
        (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "mean"}')
        assert gate(folder, bert)

    def test_a_lost_chat_template(self, base, copy_of):
        ((folder := copy_of(base)) / "chat_template.jinja").unlink()
        assert only_fault(folder, "--baseline", base)["message"] == "the chat template is gone"
        assert gate(base, folder)

    @pytest.mark.parametrize("lost", ["tokenizer*", "config.json"])
    def test_lost_files(self, bert, copy_of, lost):
        for path in (folder := copy_of(bert)).glob(lost):
            path.unlink()
        assert only_fault(folder, "--baseline", bert)["message"].endswith(" is gone")

    def test_rotary_settings_in_either_spelling(self, base, tmp_path):
        old, new = (shutil.copytree(base, tmp_path / name) for name in ("old", "new"))
        change_json(
            old / "config.json", rope_parameters={"rope_type": "default", "rope_theta": 5e5}
        )
        change_json(new / "config.json", rope_parameters=None, rope_scaling=None, rope_theta=5e5)
        assert gate(new, old)
        change_json(new / "config.json", rope_theta=None)
        assert "rope_theta" in only_fault(new, "--baseline", old)["message"]

    @pytest.mark.parametrize(
        ("turn", "code"),
        [
            ("{{ m.content }}", "special-token-mismatch"),
            ("{{ m.content }} ###", "special-token-mismatch"),
            ("{{ m.content if m.role == 'user' }}</s>", "template-fails"),
            ("{{ '</s>' if m.role == 'user' }}{{ m.content }}", None),
        ],
    )
    def test_a_template_fault_that_some_sound_models_have(self, base, copy_of, turn, code):
        template = f"{{% for m in messages %}}<s>{turn}{{% endfor %}}"
        ((folder := copy_of(base)) / "chat_template.jinja").write_text(template)
        assert [each for each, _ in faults(folder, "--baseline", base)] == [code] * bool(code)
        assert gate(folder, folder)
        assert report_of(folder, "--strict")["notes"] == bool(code)

    def test_a_template_with_two_start_tokens(self, base, copy_of):
        path = copy_of(base) / "chat_template.jinja"
        path.write_text("{{ bos_token }}" + path.read_text())
        assert only_fault(path.parent)["code"] == "repeated-start-token"


def test_a_head_of_another_width(base, copy_of):
    folder = change_tensors(copy_of(base), {HEAD: lambda head: head[:, :32]})
    finding = only_fault(folder)
    assert [finding[key] for key in ("code", "dim", "expected_dim")] == ["head-mismatch", 32, WIDTH]
    assert "command" not in finding
    assert (
        faults(change_tensors(folder, {"project_out.weight": lambda _: torch.randn(32, WIDTH)}))
        == {}
    )


def test_a_baseline_that_cannot_be_read_fails_the_gate(base, copy_of):
    old = change_tensors(copy_of(base), {TABLE: lambda table: table.new_empty(0)})
    result = run("check", base, "--baseline", old, "--format", "json")
    report = json.loads(result.out)
    assert (result.code, report["passed"], "the baseline" in report["not_examined"]) == (
        2,
        False,
        True,
    )
    assert "the baseline could not be read" in run("check", base, "--baseline", old).out


def test_a_tokenizer_that_only_the_baseline_has_is_said_not_to_be_compared(base, tmp_path):
    tiny_llama().save_pretrained(tmp_path)
    part = "whether text splits as in the baseline"
    assert part in report_of(tmp_path, "--baseline", base)["not_examined"]
    assert part not in report_of(base, "--baseline", base)["not_examined"]
