"""Adapters that peft saved, against the live model that peft loads them into."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import embcli
from embcli.sources.adapters import matrices
from embcli.sources.models import model_config
from tests.support import imported_by, run
from tests.tiny_models import word_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

ROWS, DIM = 40, 8
TABLE, HEAD, INNER = "embed_tokens", "lm_head", "q_proj"


def lora(*targets, **settings):
    return peft.LoraConfig(target_modules=list(targets), **{"r": 2, "lora_alpha": 5, **settings})


KINDS = {
    "inner": lambda: lora(INNER),
    "table": lambda: lora(TABLE),
    "head": lambda: lora(HEAD),
    "both": lambda: lora(TABLE, HEAD, use_rslora=True),
    "kept tied": lambda: lora(TABLE, ensure_weight_tying=True),
    "patterns": lambda: lora(
        TABLE, HEAD, rank_pattern={"embed_.*": 3}, alpha_pattern={"^lm_head": 7, "lm_head": 1}
    ),
    "dora": lambda: lora(TABLE, HEAD, use_dora=True),
    "dora kept tied": lambda: lora(TABLE, use_dora=True, ensure_weight_tying=True),
    "table copy": lambda: lora(INNER, modules_to_save=[TABLE]),
    "head copy": lambda: lora(INNER, modules_to_save=[HEAD]),
    "tied copies": lambda: lora(INNER, modules_to_save=[TABLE], ensure_weight_tying=True),
    "tokens": lambda: lora(INNER, trainable_token_indices=[31, 3]),
    "repeated tokens": lambda: lora(INNER, trainable_token_indices=[5, 3, 5]),
    "qalora": lambda: lora(HEAD, use_qalora=True, qalora_group_size=4),
    "tokens by name": lambda: lora(INNER, trainable_token_indices={TABLE: [31, 3]}),
    "other tokens": lambda: lora(INNER, trainable_token_indices={TABLE: [31, 3], HEAD: [5]}),
    "tokens and head": lambda: lora(HEAD, trainable_token_indices=[31, 3]),
    "tokens alone": lambda: peft.TrainableTokensConfig(token_indices=[31, 3]),
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


def save_base(folder, model):
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_bytes(word_tokenizer([f"w{row}" for row in range(ROWS)]))
    return folder


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """By whether the head is tied."""
    torch.manual_seed(0)
    sizes = {"hidden_size": DIM, "intermediate_size": DIM, "num_attention_heads": 2}

    def make(tied):
        config = transformers.LlamaConfig(
            vocab_size=ROWS, num_hidden_layers=1, tie_word_embeddings=tied, **sizes
        )
        return save_base(tmp_path_factory.mktemp("base"), transformers.LlamaForCausalLM(config))

    return {tied: make(tied) for tied in (True, False)}


def train(base, config, folder, rows=None, load=transformers.AutoModelForCausalLM, **saving):
    """Save an adapter whose every trainable value has moved, and return the live model."""
    model = load.from_pretrained(base)
    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    model = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder, **saving)
    return model


@torch.no_grad()
def live_tables(model):
    """What the layers compute, whatever they store."""
    table, head = model.get_input_embeddings(), model.get_output_embeddings()
    outputs = head(torch.eye(DIM)) - head(torch.zeros(1, DIM))
    return table(torch.arange(outputs.shape[1])).numpy(), outputs.T.numpy()


def assert_is_live(source, model):
    table, head = live_tables(model)
    ids = [31, 0, 3, 31, 5]
    for role, expected in (("token", table), ("head", head)):
        opened = source.table(role)
        whole = opened.matrix.to_array()
        np.testing.assert_allclose(whole, expected, atol=1e-6)
        assert np.array_equal(opened.lookup(ids), whole[ids])
    assert model_config.ties_head(source.config) == np.allclose(table, head, atol=1e-6)


def edit_config(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("with_base_layers", [False, True])
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_table_and_the_head_are_the_live_ones(bases, tmp_path, kind, tied, with_base_layers):
    model = train(bases[tied], KINDS[kind](), tmp_path, save_embedding_layers=with_base_layers)
    source = embcli.open_source(tmp_path)
    assert (source.format, source.vocab.token(3)) == ("peft-adapter", "w3")
    assert_is_live(source, model)
    if not with_base_layers:
        assert_is_live(embcli.open_source(model), model)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("kind", ["inner", "both", "table copy", "tokens"])
def test_a_resized_table_needs_no_base(bases, tmp_path, kind, tied):
    model = train(bases[tied], KINDS[kind](), tmp_path, rows=ROWS + 4)
    source = embcli.open_source(tmp_path)
    assert_is_live(source, model)
    assert source.config["vocab_size"] == ROWS + 4
    edit_config(tmp_path, base_model_name_or_path="org/elsewhere")
    for role, expected in zip(("token", "head"), live_tables(model), strict=True):
        values = embcli.open_table(tmp_path, tensor=role).matrix.to_array()
        np.testing.assert_allclose(values, expected, atol=1e-6)


def test_a_saved_table_is_also_the_base_of_its_tied_head(bases, tmp_path):
    model = train(bases[True], lora(TABLE), tmp_path, rows=ROWS + 4)
    assert_is_live(embcli.open_source(tmp_path), model)


def test_other_names_in_the_checkpoint(tmp_path):
    """GPT-2's own checkpoint has no `transformer.`, and its inner layers are stored transposed."""
    config = transformers.GPT2Config(vocab_size=ROWS, n_embd=DIM, n_layer=1, n_head=2)
    base = save_base(tmp_path / "base", transformers.GPT2LMHeadModel(config))
    tensors = load_file(base / "model.safetensors")
    bare = {name.removeprefix("transformer."): value for name, value in tensors.items()}
    save_file(bare, base / "model.safetensors", {"format": "pt"})
    model = train(base, lora("wte", "wpe", "c_proj", HEAD, use_dora=True), tmp_path / "adapter")
    source = embcli.open_source(tmp_path / "adapter")
    assert_is_live(source, model)
    with torch.no_grad():
        position = model.transformer.wpe(torch.arange(4))
        layer = model.transformer.h[0].attn.c_proj
        inner = layer(torch.eye(DIM)) - layer(torch.zeros(1, DIM))
    np.testing.assert_allclose(source.table("position").lookup(range(4)), position, atol=1e-6)
    np.testing.assert_allclose(
        source.tensors["h.0.attn.c_proj.weight"].to_array(), inner, atol=1e-6
    )
    live = embcli.open_source(model).tensors["transformer.h.0.attn.c_proj.weight"]
    np.testing.assert_allclose(live.to_array(), inner, atol=1e-6)


def test_a_masked_model_with_a_bias(tmp_path):
    sizes = {"hidden_size": DIM, "intermediate_size": DIM, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=ROWS, num_hidden_layers=1, **sizes)
    base = save_base(tmp_path / "base", transformers.BertForMaskedLM(config))
    settings = lora("decoder", lora_bias=True, modules_to_save=["word_embeddings"])
    model = train(base, settings, tmp_path / "a", load=transformers.AutoModelForMaskedLM)
    bias = model.get_output_embeddings()(torch.zeros(DIM)).detach()
    for source in map(embcli.open_source, (tmp_path / "a", model)):
        assert_is_live(source, model)
        stored = source.tensors["cls.predictions.decoder.bias"].to_array()
        np.testing.assert_allclose(stored, bias, atol=1e-6)


def test_a_resized_bert_has_a_resized_bias(tmp_path):
    sizes = {"hidden_size": DIM, "intermediate_size": DIM, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=ROWS, num_hidden_layers=1, **sizes)
    base = save_base(tmp_path / "base", transformers.BertForMaskedLM(config))
    train(base, lora("query"), tmp_path / "a", ROWS + 4, transformers.AutoModelForMaskedLM)
    assert embcli.check(tmp_path / "a").errors == 0


def test_torch_weights_and_a_file_of_the_adapter(bases, tmp_path):
    model = train(bases[True], KINDS["dora"](), tmp_path, safe_serialization=False)
    for name in ("", "adapter_model.bin", "adapter_config.json"):
        assert_is_live(embcli.open_source(tmp_path / name), model)


def test_diff_tells_an_adapter_from_its_base(bases, tmp_path):
    train(bases[True], KINDS["tokens"](), tmp_path)
    result = embcli.diff(bases[True], tmp_path, base=bases[True])
    assert (result.changed, {row.token for row in result.top}) == (2, {"w3", "w31"})
    assert "torch" not in imported_by("lookup", tmp_path, "w3")


@pytest.mark.parametrize("command", ["info", "check", "show-table"])
@pytest.mark.parametrize("base", ["here", "missing"])
def test_commands_take_an_adapter(bases, tmp_path, command, base):
    train(bases[True], KINDS["table copy"](), tmp_path)
    if base == "missing":
        edit_config(tmp_path, base_model_name_or_path="org/elsewhere")
    result = run(command, tmp_path, "--format", "json")
    # Without the base there is no head, and so no verdict.
    assert result.code == (2 if (command, base) == ("check", "missing") else 0), result.err
    assert json.loads(result.out)


def test_check_does_not_pass_a_head_that_it_could_not_read(bases, tmp_path):
    config = lora(HEAD, modules_to_save=[TABLE])
    train(bases[False], config, tmp_path, save_embedding_layers=False)
    edit_config(tmp_path, base_model_name_or_path="org/elsewhere")
    assert "No verdict" in run("check", tmp_path).fails("lm_head", "--base").out
    run("check", tmp_path, "--base", bases[False]).ok()
    run("check", tmp_path, "--tensor", "token").ok()


def test_dora_measures_its_columns_once(bases, tmp_path, cache_dir, monkeypatch):
    monkeypatch.setattr("embcli.storage.blob._identity", lambda status: repr(status[:7]))
    train(bases[True], KINDS["dora"](), tmp_path / "a")
    first = run("lookup", tmp_path / "a", 3).ok().out
    monkeypatch.setattr(matrices.ColumnsToLength, "_write_norms", None)
    assert run("lookup", tmp_path / "a", 3).ok().out == first


def test_the_folder_has_the_settings_of_the_live_model(bases, tmp_path):
    train(bases[True], lora(INNER), tmp_path)
    folder = embcli.open_source(tmp_path).folder
    assert folder.read_settings("generation_config.json")["eos_token_id"] == 2
    assert {"adapter_config.json", "tokenizer.json"} <= set(folder.names)
    assert not folder.has("model.safetensors")
    (tmp_path / "tokenizer.json").write_bytes(word_tokenizer([f"x{row}" for row in range(ROWS)]))
    assert embcli.open_table(tmp_path).vocab.token(3) == "x3"


def test_an_adapter_beside_a_whole_model(bases, tmp_path):
    shutil.copytree(bases[True], tmp_path, dirs_exist_ok=True)
    model = train(tmp_path, lora(TABLE), tmp_path, save_embedding_layers=False)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_is_live(embcli.open_source(tmp_path), loaded)
    assert_is_live(embcli.open_source(tmp_path / "adapter_config.json"), model)
    assert embcli.diff(bases[True], tmp_path / "model.safetensors").equal
    # As a base, the folder is the model alone.
    later = train(bases[True], lora(HEAD), tmp_path / "later", save_embedding_layers=False)
    assert_is_live(embcli.open_source(tmp_path / "later", base=tmp_path), later)


@pytest.mark.parametrize("tied", [True, False])
def test_a_head_that_is_called_decoder(tmp_path, tied):
    sizes = {"hidden_size": DIM, "intermediate_size": DIM, "num_attention_heads": 2}
    ids = {f"{role}_token_id": 0 for role in ("pad", "bos", "eos", "cls", "sep")}
    config = transformers.ModernBertConfig(
        vocab_size=ROWS, num_hidden_layers=1, tie_word_embeddings=tied, **sizes, **ids
    )
    base = save_base(tmp_path / "base", transformers.ModernBertForMaskedLM(config))
    load = transformers.AutoModelForMaskedLM
    for settings in (lora("decoder"), lora("Wqkv", modules_to_save=["decoder"])):
        model = train(base, settings, tmp_path / "a", load=load)
        assert_is_live(embcli.open_source(tmp_path / "a"), model)
        assert not embcli.diff(base, tmp_path / "a", tensor="head").equal
    train(base, peft.UniLoraConfig(target_modules=["Wqkv", "decoder"]), tmp_path / "b", load=load)
    run("lookup", tmp_path / "b", 3, "--tensor", "head").fails("UNILORA", "cannot apply")


def test_a_layer_with_no_place_in_the_base_casts_doubt_on_what_it_may_be(bases, tmp_path):
    train(bases[False], lora(INNER, HEAD), tmp_path, save_embedding_layers=False)
    path = tmp_path / "adapter_model.safetensors"
    renamed = {k.replace(INNER, "a").replace(HEAD, "b"): v for k, v in load_file(path).items()}
    save_file(renamed, path)
    for tensor in ("head", INNER):
        run("lookup", tmp_path, 3, "--tensor", tensor).fails("under no name that embcli knows")


class TestLiveModels:
    """States that only a model in memory has. The kinds of adapter are tested above."""

    @pytest.mark.parametrize("kind", ["both", "tokens", "table copy"])
    def test_disabled_and_merged(self, bases, tmp_path, kind):
        model = train(bases[True], KINDS[kind](), tmp_path)
        assert embcli.diff(tmp_path, model).equal
        with model.disable_adapter():
            assert_is_live(embcli.open_source(model), model)
            assert embcli.diff(bases[True], model).equal
        model.merge_adapter()
        assert_is_live(embcli.open_source(model), model)

    def test_two_adapters_and_a_changed_scale(self, bases, tmp_path):
        model = train(bases[False], KINDS["both"](), tmp_path)
        model.add_adapter("second", lora(TABLE, r=3, init_lora_weights=False))
        for active in ("second", ["default", "second"]):
            model.base_model.set_adapter(active)
            assert_is_live(embcli.open_source(model), model)
        model.get_input_embeddings().set_scale("second", 0.25)
        assert_is_live(embcli.open_source(model), model)

    def test_a_model_that_transformers_adapted_and_one_of_its_layers(self, bases, tmp_path):
        expected = live_tables(train(bases[True], KINDS["table"](), tmp_path))[0]
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        for source in (model, model.get_input_embeddings()):
            values = embcli.open_table(source).matrix.to_array()
            np.testing.assert_allclose(values, expected, atol=1e-6)

    def test_a_plain_module_keeps_its_padding_row(self):
        plain = torch.nn.Sequential(torch.nn.Embedding(ROWS, DIM, padding_idx=2))
        model = peft.get_peft_model(plain, lora("0", init_lora_weights=False))
        table = embcli.open_table(model)
        assert table.padding_idx == 2
        np.testing.assert_allclose(table.lookup([5]), model(torch.tensor([5])).detach(), atol=1e-6)

    def test_check_and_info_see_the_untied_head(self, bases, tmp_path):
        model = train(bases[True], KINDS["table"](), tmp_path)
        codes = [{each.code for each in embcli.check(one).findings} for one in (model, tmp_path)]
        assert "tie-mismatch" not in codes[0] | codes[1]
        assert embcli.info(model).tied is embcli.info(tmp_path).tied is False

    def test_what_cannot_be_applied_is_refused(self, bases, tmp_path):
        model = train(bases[False], KINDS["table"](), tmp_path)
        model.merge_adapter()
        with model.disable_adapter(), pytest.raises(embcli.EmbcliError, match="merged and disab"):
            embcli.lookup(model, [3])


class TestRefusals:
    def test_a_missing_base(self, bases, tmp_path):
        model = train(bases[True], KINDS["tokens"](), tmp_path)
        edit_config(tmp_path, base_model_name_or_path="org/model", revision="v2")
        run("lookup", tmp_path, 3).fails("needs its base", "--base hf:org/model@v2")
        assert_is_live(embcli.open_source(tmp_path, base=bases[True]), model)

    def test_a_base_without_an_adapter(self, bases):
        run("info", bases[True], "--base", bases[False]).fails("--base can have no effect")

    @pytest.mark.parametrize("config", [lora(TABLE), lora(INNER, trainable_token_indices=[42])])
    def test_a_base_that_was_not_resized(self, bases, tmp_path, config):
        train(bases[True], config, tmp_path, rows=ROWS + 4, save_embedding_layers=False)
        run("lookup", tmp_path, 3).fails("does not fit its base", "--base")

    @pytest.mark.parametrize(
        "config",
        [
            peft.IA3Config(target_modules=[HEAD], feedforward_modules=[]),
            peft.OFTConfig(target_modules=[HEAD], oft_block_size=4),
            peft.AdaLoraConfig(target_modules=[HEAD], total_step=5),
            peft.UniLoraConfig(target_modules=[INNER, HEAD]),
            peft.UniLoraConfig(target_modules=".*(q_proj|head)"),
            lora(HEAD, alora_invocation_tokens=[1], task_type="CAUSAL_LM"),
            lora(HEAD, init_lora_weights="pissa"),
        ],
    )
    def test_an_unknown_kind_is_refused_where_it_acts(self, bases, tmp_path, config):
        model = train(bases[False], config, tmp_path, save_embedding_layers=False)
        run("lookup", tmp_path, 3, "--tensor", "head").fails("cannot apply", "merge_and_unload")
        if getattr(config, "init_lora_weights", None) == "pissa":  # the live model has its base
            assert_is_live(embcli.open_source(model), model)
        else:
            with pytest.raises(embcli.EmbcliError, match="cannot apply"):
                embcli.lookup(model, [3], tensor="head")
        assert embcli.diff(bases[False], tmp_path).equal

    def test_an_unknown_kind_on_the_table(self, bases, tmp_path):
        train(bases[True], peft.OFTConfig(target_modules=[TABLE], oft_block_size=4), tmp_path)
        run("lookup", tmp_path, 3).fails("embed_tokens", "OFT", "cannot apply")

    @pytest.mark.parametrize(
        "change",
        [
            {"r": 3},
            {"lora_alpha": "big"},
            {"alpha_pattern": {"(": 1}},
            {"rank_pattern": [1]},
            {"use_dora": True},
        ],
    )
    def test_settings_that_do_not_fit_the_weights(self, bases, tmp_path, change):
        train(bases[True], lora(TABLE), tmp_path)
        edit_config(tmp_path, **change)
        run("lookup", tmp_path, 3).fails("adapter_config.json", "Get them again")


class TestOnTheHub:
    @pytest.fixture
    def hub(self, empty_hub):
        return empty_hub

    @staticmethod
    def push(hub, folder, branch):
        hub.push({path.name: path.read_bytes() for path in folder.iterdir()}, branch)

    @pytest.mark.parametrize("has_listing", [True, False])
    def test_the_base_is_fetched_too(self, hub, bases, tmp_path, has_listing):
        folder = tmp_path / "a"
        model = train(bases[True], KINDS["dora"](), folder, save_embedding_layers=False)
        edit_config(folder, base_model_name_or_path="org/model", revision="base")
        self.push(hub, bases[True], "base")
        self.push(hub, folder, "main")
        hub.has_listing = has_listing
        run("lookup", folder, 3).fails("--base hf:org/model@base")
        assert not hub.requests
        assert_is_live(embcli.open_source(folder, base="hf:org/model@base"), model)
        assert_is_live(embcli.open_source("hf:org/model"), model)

    def test_an_adapter_beside_its_merged_model_is_applied_once(self, hub, bases, tmp_path):
        folder = tmp_path / "a"
        model = train(bases[False], lora(TABLE), folder, save_embedding_layers=False)
        merged = model.merge_and_unload()
        merged.save_pretrained(folder)
        edit_config(folder, base_model_name_or_path="org/model", revision="base")
        self.push(hub, bases[False], "base")
        self.push(hub, folder, "main")
        assert_is_live(embcli.open_source("hf:org/model"), merged)

    def test_a_base_that_cannot_be_had(self, hub, bases, tmp_path):
        folder = tmp_path / "a"
        model = train(bases[True], lora(TABLE), folder)
        self.push(hub, folder, "local")
        edit_config(folder, base_model_name_or_path="org/private")
        self.push(hub, folder, "main")
        with pytest.warns(embcli.EmbcliWarning, match="without its base"):
            source = embcli.open_source("hf:org/model")
        np.testing.assert_allclose(source.table().lookup(3), live_tables(model)[0][3], atol=1e-6)
        # A path in a remote adapter's settings is its author's, and is not looked for here.
        run("lookup", "hf:org/model@local", 3, "--tensor", "head").fails("is not here", "--base")
