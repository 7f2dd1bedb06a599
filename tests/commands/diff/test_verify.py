"""`diff --verify` against transformers, peft and sentence-transformers, on tiny models."""

import json
import math
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import embcli
from tests.commands.support import assert_pickles_as_its_values, assert_same_as_command
from tests.support import run

TEXTS = ["The cat sat.", "A dog ran to the café", "The dog sat.", "cat " * 40 + "and a dog"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 16, "max_position_embeddings": 24, "initializer_range": 0.3}


def tokenizer_of(size, is_framed=False):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    special = ["<pad>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=special, show_progress=False)
    backend.train_from_iterator([*TEXTS, "query: the"], trainer)
    if is_framed:
        backend.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    names = dict(zip(("pad_token", "bos_token", "eos_token"), special, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def saved(path, kind, tokenizer, seed=0, **settings):
    torch.manual_seed(seed)
    model = kind(kind.config_class(vocab_size=len(tokenizer), **SIZES, **settings)).eval()
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)
    return model


@torch.no_grad()
def bits_per_byte(model, tokenizer):
    nats = 0
    for text in TEXTS:
        ids = tokenizer.encode(text, add_special_tokens=False)
        for start in range(0, len(ids), 23):
            window = torch.tensor([[tokenizer.bos_token_id, *ids[start : start + 23]]])
            nats += model(window, labels=window).loss.item() * (window.shape[1] - 1)
    return nats / math.log(2) / len("".join(TEXTS).encode())


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(TEXTS), encoding="utf-8")
    return path


@pytest.fixture
def causal(tmp_path):
    tokenizer, path = tokenizer_of(40), tmp_path / "base"
    saved(path, transformers.LlamaForCausalLM, tokenizer, tie_word_embeddings=True)
    return path, transformers.AutoModelForCausalLM.from_pretrained(path), tokenizer


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    top, tokenizer = tmp_path_factory.mktemp("encoders"), tokenizer_of(40, is_framed=True)
    for seed, name in enumerate("ab"):
        saved(top / name, transformers.BertModel, tokenizer, seed)
    return top / "a", top / "b"


class TestCausal:
    def test_two_tokenizers_compare(self, causal, corpus, tmp_path):
        path, model, tokenizer = causal
        other_tokenizer = tokenizer_of(30, is_framed=True)
        other = saved(tmp_path / "other", transformers.LlamaForCausalLM, other_tokenizer)
        result = embcli.diff(path, tmp_path / "other", input=corpus, verify=True, device="cpu")
        found = result.verified.bits_per_byte_a, result.verified.bits_per_byte_b
        expected = bits_per_byte(model, tokenizer), bits_per_byte(other, other_tokenizer)
        assert found == pytest.approx(expected, rel=1e-5)
        assert_same_as_command(
            result, "diff", path, tmp_path / "other", "--input", corpus, "--verify"
        )

    def test_a_chat_is_scored_as_rendered_with_one_start_token(self, causal, write):
        path = causal[0]
        (path / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }}")
        lines = [json.dumps({"messages": [{"role": "user", "content": text}]}) for text in TEXTS]
        chats = write("chats.jsonl", "\n".join(lines))
        found = embcli.diff(path, path, input=chats, verify=True).verified.bits_per_byte_a
        assert found == pytest.approx(bits_per_byte(*causal[1:]), rel=1e-5)

    def test_no_gate_passes_a_loss_of_nan(self, causal, corpus, tmp_path):
        path, model, tokenizer = causal
        model.model.norm.weight.data[0] = torch.nan
        for each in (model, tokenizer):
            each.save_pretrained(tmp_path / "nan")
        result = run(
            "diff", path, tmp_path / "nan", "--input", corpus, "--verify", "--min-cosine=0"
        )
        assert (result.code, "B's loss is not finite" in " ".join(result.out.split())) == (1, True)

    def test_a_lost_template_is_not_the_same(self, causal, tmp_path):
        chat = shutil.copytree(causal[0], tmp_path / "chat")
        (chat / "chat_template.jinja").write_text("{{ messages[0].content }}")
        assert "but the chat templates differ" in run("diff", chat, causal[0]).ok().out

    def test_a_model_equals_itself(self, causal, corpus):
        out = run("diff", causal[0], causal[0], "--input", corpus, "--verify").ok().out
        assert "the same loss" in " ".join(out.split())

    @pytest.mark.filterwarnings("ignore::UserWarning")
    @pytest.mark.parametrize(
        "settings",
        [
            {"target_modules": ["q_proj", "v_proj"]},
            {"target_modules": ["up_proj", "lm_head"], "use_dora": True},
            {"target_modules": ["v_proj"], "trainable_token_indices": [5, 30]},
            {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens", "norm"]},
        ],
    )
    def test_an_adapter_runs_as_in_peft(self, causal, corpus, tmp_path, settings):
        path, model, tokenizer = causal
        adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings))
        with torch.no_grad():
            for weight in filter(lambda weight: weight.requires_grad, adapted.parameters()):
                weight += torch.randn_like(weight) / 3
        adapted.save_pretrained(tmp_path / "adapter")
        result = embcli.diff(path, tmp_path / "adapter", input=corpus, verify=True)
        expected = bits_per_byte(adapted.eval(), tokenizer)
        assert result.verified.bits_per_byte_b == pytest.approx(expected, rel=1e-5)
        assert (result.verified.equal, result.exit_code) == (False, 1)

    def test_a_learned_prompt_is_not_left_out(self, causal, corpus, tmp_path):
        settings = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
        peft.get_peft_model(causal[1], settings).save_pretrained(tmp_path / "prompt")
        arguments = causal[0], tmp_path / "prompt", "--input", corpus, "--verify"
        run("diff", *arguments).fails("PROMPT_TUNING")

    def test_what_cannot_be_run(self, causal, encoders, corpus, tmp_path):
        path, options = causal[0], ["--input", corpus, "--verify"]
        run("diff", path, encoders[0], *options).fails("predicts text")
        run("diff", path, path, *options, "--dtype-b", "bfloat16").fails("--dtype-b")
        run("diff", path, path, *options, "--device", "abacus").fails("--device")
        run("diff", path, "sample:vectors", *options).fails("not a transformers model")

    def test_a_repositorys_code_is_never_run(self, causal, corpus, tmp_path):
        copy = shutil.copytree(causal[0], tmp_path / "copy")
        (copy / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
        config = json.loads((copy / "config.json").read_text())
        config |= {"model_type": "own", "auto_map": classes}
        (copy / "config.json").write_text(json.dumps(config))
        run("diff", copy, causal[0], "--input", corpus, "--verify").fails("own code")
        assert not (tmp_path / "ran").exists()


def cosines(*models):
    a, b = (model.encode(TEXTS, normalize_embeddings=True) for model in models)
    return (a * b).sum(axis=1)


class TestEncoders:
    @pytest.mark.parametrize(
        "pooling", ["cls", "mean", "max", "lasttoken", ("weightedmean", "mean_sqrt_len_tokens")]
    )
    def test_each_has_its_own_pipeline(self, encoders, corpus, tmp_path, pooling):
        torch.manual_seed(0)
        reader = modules.Transformer(str(encoders[1]), max_seq_length=12)
        pooler = modules.Pooling(16, pooling, include_prompt=pooling in ("cls", "max"))
        steps = modules.Dense(pooler.pooling_output_dimension, 16), modules.LayerNorm(16)
        model = SentenceTransformer(
            modules=[reader, pooler, *steps, modules.Normalize()],
            prompts={"query": "query: "},
            default_prompt_name="query",
        )
        model.save(str(tmp_path / "model"), create_model_card=False)
        expected = cosines(*map(SentenceTransformer, map(str, (encoders[0], tmp_path / "model"))))
        found = embcli.diff(encoders[0], tmp_path / "model", input=corpus, verify=True).verified
        assert (found.mean_cosine, found.min_cosine) == pytest.approx(
            (expected.mean(), expected.min()), abs=1e-5
        )
        assert [each.text for each in found.worst] == [TEXTS[at] for at in np.argsort(expected)]

    def test_the_gate_judges_the_vectors_alone(self, encoders, corpus, tmp_path):
        edited, options = tmp_path / "edited", {"input": corpus, "verify": True}
        embcli.edit(encoders[0], output=edited, add=[" ran to"])
        expected = cosines(*map(SentenceTransformer, map(str, (encoders[0], edited)))).min()
        result = embcli.diff(encoders[0], edited, **options, min_cosine=float(expected) - 1e-4)
        assert (result.equal, result.input.split_differently, result.exit_code) == (False, 1, 0)
        assert TEXTS[1] in str(result)
        assert_pickles_as_its_values(result)
        higher = float(expected) + 1e-4
        assert embcli.diff(encoders[0], edited, **options, min_cosine=higher).exit_code == 1

    @pytest.mark.filterwarnings("ignore::UserWarning")
    def test_an_adapter_runs_as_in_peft(self, encoders, corpus, tmp_path):
        base = SentenceTransformer(str(encoders[0]))
        before = base.encode(TEXTS, normalize_embeddings=True)
        settings = peft.LoraConfig(target_modules=["value"], init_lora_weights=False)
        peft.get_peft_model(base[0].auto_model, settings).save_pretrained(tmp_path / "adapter")
        expected = (before * base.encode(TEXTS, normalize_embeddings=True)).sum(axis=1).min()
        result = embcli.diff(encoders[0], tmp_path / "adapter", input=corpus, verify=True)
        assert (result.equal, result.exit_code) == (True, 1)
        assert result.verified.min_cosine == pytest.approx(expected, abs=1e-5)

    def test_an_encoder_without_its_decoder(self, corpus, tmp_path):
        paths, tokenizer = (tmp_path / "a", tmp_path / "b"), tokenizer_of(40, is_framed=True)
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        torch.manual_seed(0)
        for path in paths:
            config = transformers.T5Config(vocab_size=len(tokenizer), **sizes)
            transformers.T5EncoderModel(config).save_pretrained(path)
            tokenizer.save_pretrained(path)
        expected = cosines(*map(SentenceTransformer, map(str, paths))).mean()
        found = embcli.diff(*paths, input=corpus, verify=True).verified
        assert found.mean_cosine == pytest.approx(expected, abs=1e-5)

    def test_an_unknown_step_is_refused(self, encoders, corpus, tmp_path):
        copy = shutil.copytree(encoders[0], tmp_path / "copy")
        (copy / "modules.json").write_text('[{"type": "own.Transformer", "path": ""}]')
        run("diff", encoders[0], copy, "--input", corpus, "--verify").fails("own.Transformer")
