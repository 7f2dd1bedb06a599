"""A merged model, loaded in transformers, against the live model that peft trained."""

import json
import shutil
import stat

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import embcli
from embcli.commands.edit import merged_folder
from tests.sources.test_adapters import HEAD, INNER, KINDS, TABLE, edit_config, lora, train
from tests.support import imported_by, run
from tests.sweep.small_models import ROWS, save_small, tokens

pytestmark = pytest.mark.filterwarnings("ignore")

IDS = torch.tensor([[70, 31, 3, 5, 200, 31]])
LINEAR = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
PATTERNS = {"rank_pattern": {r"0\.mlp.*": 3}, "alpha_pattern": {"v_proj": 11}}
VARIETIES = {name: make for name, make in KINDS.items() if name != "prompt"} | {
    "every layer": lambda: lora(*LINEAR),
    "rslora and patterns": lambda: lora(*LINEAR, use_rslora=True, **PATTERNS),
    "dora on every layer": lambda: lora(*LINEAR, use_dora=True),
    "whole modules": lambda: lora(INNER, modules_to_save=["norm", "mlp"]),
}


@pytest.fixture(scope="module")
def base_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bases")

    def made(name="LlamaForCausalLM"):
        if not (folder / name).exists() and name == "tied":
            model = transformers.AutoModelForCausalLM.from_pretrained(made())
            model.config.tie_word_embeddings = True
            model.lm_head.weight = model.model.embed_tokens.weight
            shutil.copytree(made(), folder / name)
            model.save_pretrained(folder / name)
        elif not (folder / name).exists():
            save_small(name, folder / name)
        return folder / name

    return made


def loaded(folder):
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    model, problems = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not problems["missing_keys"]
    assert not problems["unexpected_keys"] or name.endswith("Classification")
    return model.eval()


@torch.no_grad()
def logits(model, ids=IDS):
    more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    return model(input_ids=ids, **more).logits


def assert_merges(adapter, live, ids=IDS, **options):
    result = embcli.edit(adapter, out := adapter.with_name("out"), **options)
    torch.testing.assert_close(logits(loaded(out), ids), logits(live, ids), atol=2e-5, rtol=1e-4)
    assert "merge" in result.proved
    return result


@pytest.mark.parametrize(
    ("kind", "tied"),
    [(kind, True) for kind in VARIETIES]
    + [(kind, False) for kind in ("dora", "tokens", "head copy")],
)
def test_each_variety_gives_the_live_logits(base_of, tmp_path, kind, tied):
    base = base_of("tied") if tied else base_of()
    live = train(base, VARIETIES[kind](), tmp_path / "a")
    assert not torch.allclose(logits(live), logits(loaded(base)), atol=1e-4)
    result = assert_merges(tmp_path / "a", live)
    merged = loaded(tmp_path / "out")
    is_tied = merged.lm_head.weight is merged.model.embed_tokens.weight
    assert is_tied == merged.config.tie_word_embeddings == (tied and not result.merged.untied)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("GPT2LMHeadModel", lora("c_attn", "c_proj", "c_fc", "wpe", bias="all")),
        ("GPT2LMHeadModel", lora("c_proj", use_dora=True, bias="lora_only")),
        ("GPT2LMHeadModel", lora("attn.c_proj", lora_bias=True)),
        ("GPT2LMHeadModel", lora("attn.c_proj", HEAD)),
        ("BertForMaskedLM", lora("word_embeddings", "query", bias="all")),
        ("BertForMaskedLM", lora("decoder", lora_bias=True)),
        ("ModernBertForMaskedLM", lora("tok_embeddings")),
        ("T5ForConditionalGeneration", lora("q", HEAD)),
        ("BartForConditionalGeneration", lora("decoder.embed_tokens")),
    ],
)
def test_transposed_layers_biases_and_other_tied_tensors(base_of, tmp_path, name, settings):
    load = getattr(transformers, name)
    assert_merges(tmp_path / "a", train(base_of(name), settings, tmp_path / "a", load=load))


def test_trained_biases_in_a_checkpoint_with_old_names(base_of, tmp_path):
    base = shutil.copytree(base_of("BertForMaskedLM"), tmp_path / "base")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(base / "model.safetensors").items()
    }
    save_file(old, base / "model.safetensors", {"format": "pt"})
    settings, load = lora("query", bias="all"), transformers.BertForMaskedLM
    assert_merges(tmp_path / "a", train(base, settings, tmp_path / "a", load=load))


@pytest.mark.parametrize("name", ["tied", "BertForMaskedLM", "BartForConditionalGeneration"])
def test_added_rows_and_the_adapters_tokenizer(base_of, tmp_path, name):
    base, adapter = base_of(name), tmp_path / "a"
    settings = peft.LoraConfig(target_modules="all-linear", trainable_token_indices=[ROWS])
    live = train(base, settings, adapter, ROWS + 1, type(loaded(base)), save_embedding_layers=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<tool>"], special_tokens=True)
    tokenizer.chat_template = "{{ messages[0].content }}<tool>"
    tokenizer.save_pretrained(adapter)
    assert_merges(adapter, live, torch.tensor([[70, ROWS, 5]]))
    merged = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (merged.vocab["<tool>"], merged.chat_template) == (ROWS, tokenizer.chat_template)


@pytest.mark.parametrize("has_settings", [True, False])
def test_generation_stops_on_the_end_token_of_the_adapters_tokenizer(
    base_of, tmp_path, has_settings
):
    base, adapter = shutil.copytree(base_of(), tmp_path / "base"), tmp_path / "a"
    if not has_settings:
        (base / "generation_config.json").unlink()
    live = train(base, lora(INNER), adapter, ROWS + 1, save_embedding_layers=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"eos_token": "<stop>"})
    tokenizer.save_pretrained(adapter)
    assert_merges(adapter, live)
    merged = loaded(tmp_path / "out")
    for end in (ROWS, live.config.eos_token_id):
        written = merged.generate(IDS, max_new_tokens=3, sequence_bias=[[[end], 1e4]])
        assert written[0, IDS.shape[1] :].tolist() == [end]
    assert "special-token-mismatch" not in {
        each.code for each in embcli.check(tmp_path / "out").findings
    }


@pytest.mark.parametrize("labels", [1, 3])
def test_a_classifier_gets_its_class_and_its_labels(base_of, tmp_path, labels):
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    live = peft.get_peft_model(
        load(base_of("tied"), num_labels=labels),
        lora(INNER, task_type="SEQ_CLS", init_lora_weights=False),
    )
    live.save_pretrained(tmp_path / "a")
    assert_merges(tmp_path / "a", live.eval())


def test_a_merge_combines_with_the_other_steps(base_of, tmp_path):
    live = train(base_of("tied"), lora(TABLE, INNER), tmp_path / "a")
    (tmp_path / "corpus.txt").write_text(" ".join(words := tokens()[100:110]))
    steps = ["--trim-to", tmp_path / "corpus.txt", "--add-special", "<tool>", "--fix"]
    report = run("edit", tmp_path / "a", "-o", tmp_path / "out", *steps, "--format", "table").ok()
    assert "head is now untied" in report.out
    new_ids = json.loads((tmp_path / "out/id_map.json").read_text())
    old, kept = torch.arange(100, 110)[None], torch.tensor([*map(int, new_ids)])
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")([" ".join(words)]).input_ids
    found = logits(loaded(tmp_path / "out"), torch.tensor(ids))
    assert found.shape[-1] == len(kept) + 1 < ROWS
    torch.testing.assert_close(found[..., :-1], logits(live, old)[..., kept])


def test_shards_types_files_and_permissions(base_of, tmp_path, monkeypatch):
    base = shutil.copytree(base_of("tied"), tmp_path / "base")
    (base / "model.safetensors").unlink()
    loaded(base_of("tied")).bfloat16().save_pretrained(base, max_shard_size="20KB")
    (base / "LICENSE").write_text("the base's")
    live = train(base, lora(HEAD, "up_proj"), tmp_path / "a", save_embedding_layers=False)
    edit_config(tmp_path / "a", base_model_name_or_path="org/elsewhere")
    (tmp_path / "a/adapter_model.safetensors").chmod(0o600)
    monkeypatch.setattr(merged_folder, "block_rows", lambda width: 7)
    result = embcli.edit(tmp_path / "a", out := tmp_path / "out", base=base)
    changes = {file.name: file.change for file in result.files}
    assert (changes["LICENSE"], changes["config.json"]) == ("copied", "changed")
    assert changes["adapter_config.json"] == changes["README.md"] == "left out"
    shards = [*out.glob("*.safetensors")]
    assert len(shards) > 1
    assert {stat.S_IMODE(each.stat().st_mode) for each in shards} == {0o600}
    merged, expected = loaded(out).state_dict(), loaded(base).state_dict()
    for name, layer in live.get_base_model().named_modules():
        if isinstance(layer, peft.tuners.lora.Linear):
            a, b = (each["default"].weight.double() for each in (layer.lora_A, layer.lora_B))
            change = layer.scaling["default"] * b @ a
            expected[f"{name}.weight"] = (layer.weight.double() + change).bfloat16()
    torch.testing.assert_close(merged, expected, atol=1e-8, rtol=2**-7)
    assert sum((merged[name] != expected[name]).sum() for name in merged) <= 3


def test_an_adapter_in_its_bases_folder_needs_no_torch(base_of, tmp_path):
    folder = shutil.copytree(base_of(), tmp_path / "a")
    live = train(folder, lora(INNER), folder)
    assert "torch" not in imported_by("edit", folder, "-o", tmp_path / "out")
    assert not (tmp_path / "out/adapter_config.json").exists()
    assert run("edit", folder, "--dry-run").ok()
    assert_merges(folder, live, force=True)


def test_the_proof_finds_a_layer_that_was_not_merged(base_of, tmp_path, monkeypatch):
    train(base_of(), lora(INNER), tmp_path / "a")
    monkeypatch.setattr(merged_folder.ComputedBytes, "in_order", lambda self: [bytes(self.size)])
    run("edit", tmp_path / "a", "-o", tmp_path / "out").fails("nothing was written", INNER)


class TestRefusals:
    @pytest.fixture
    def refused(self, tmp_path):
        def expect(*causes, options=()):
            run("edit", tmp_path / "a", "-o", tmp_path / "out", *options).fails(*causes)
            assert not (tmp_path / "out").exists()

        return expect

    @pytest.mark.parametrize(
        ("settings", "cause"),
        [
            (KINDS["prompt"](), "PROMPT_TUNING"),
            (peft.IA3Config(target_modules=[INNER], feedforward_modules=[]), "IA3"),
            (lora(INNER, init_lora_weights="pissa"), "pissa"),
            (lora(INNER, alora_invocation_tokens=[1], task_type="CAUSAL_LM"), "alora"),
            (lora(INNER, layer_replication=[[0, 2], [1, 2]]), "layer_replication"),
            (lora(INNER, layer_replication=[[1, 2], [0, 1]]), "layer_replication"),
            (lora(INNER, lora_bias=True), "q_proj.bias"),
            (lora(target_parameters=["mlp.up_proj.weight"]), "target_parameters"),
        ],
    )
    def test_what_no_ordinary_model_can_hold(self, base_of, tmp_path, refused, settings, cause):
        train(base_of(), settings, tmp_path / "a")
        refused(cause)

    @pytest.mark.parametrize(
        ("name", "value", "cause"),
        [
            ("v_head.summary.weight", 1.0, "v_head.summary.weight"),
            ("model.layers.0.self_attn.q_proj.lora_E", 1.0, "cannot apply"),
            ("model.layers.0.self_attn.k_proj.lora_A.weight", 1.0, "no matching LoRA matrices"),
            ("model.layers.0.self_attn.q_proj.lora_A.weight", torch.nan, "NaN"),
        ],
    )
    def test_every_tensor_counts(self, base_of, tmp_path, refused, name, value, cause):
        train(base_of(), lora(INNER), tmp_path / "a")
        path = tmp_path / "a/adapter_model.safetensors"
        save_file(load_file(path) | {f"base_model.model.{name}": torch.full((2, 32), value)}, path)
        refused(cause)

    def test_a_model_that_reads_a_weight_itself(self, base_of, tmp_path, refused):
        load = transformers.MobileBertForMaskedLM
        train(base_of(load.__name__), lora("decoder"), tmp_path / "a", load=load)
        refused("no weight makes 'cls.predictions.decoder'")

    def test_a_base_that_will_not_do(self, base_of, tmp_path, refused):
        base = shutil.copytree(base_of(), tmp_path / "base")
        train(base, lora(INNER), tmp_path / "a")
        run("edit", tmp_path / "a", "-o", base, "--force").fails("is the source")
        run("edit", base, "--fix", "--dry-run", "--base", base).fails("--base can have no effect")
        refused("--base", options=["--base", base_of("GPT2LMHeadModel")])
        config = json.loads((base / "config.json").read_text())
        config["quantization_config"] = {"quant_method": "bitsandbytes"}
        (base / "config.json").write_text(json.dumps(config))
        refused("is quantised", "--base")
        shutil.rmtree(base)
        refused("needs its base", "--base")

    def test_new_tokens_whose_rows_were_not_saved(self, base_of, tmp_path, refused):
        train(base_of(), lora(INNER), tmp_path / "a")
        tokenizer = transformers.AutoTokenizer.from_pretrained(base_of())
        tokenizer.add_tokens(["<tool>"])
        tokenizer.save_pretrained(tmp_path / "a")
        refused("save_embedding_layers", "--fix")
        assert embcli.edit(tmp_path / "a", tmp_path / "out", fix=True).rows_after == ROWS + 1

    def test_values_beyond_float16(self, base_of, tmp_path, refused):
        loaded(base_of()).half().save_pretrained(tmp_path / "base")
        train(tmp_path / "base", lora(INNER, lora_alpha=10**9), tmp_path / "a")
        refused("float16")
