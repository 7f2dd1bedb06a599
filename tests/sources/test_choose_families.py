"""The chosen table against `get_input_embeddings()`, in models built tiny from a configuration."""

import pytest
import torch
import transformers

import embcli
from tests.support import same_bits
from tests.tiny_models import model_files, values, write_folder

# Each family spells its sizes differently. A family takes those keys that it has.
SIZES = {
    "vocab_size": 99,
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "dim", "emb_dim", "embedding_size"], 16),
    **dict.fromkeys(["word_embed_proj_dim", "attention_hidden_size", "pooler_hidden_size"], 16),
    **dict.fromkeys(["true_hidden_size", "intra_bottleneck_size", "entity_emb_size"], 16),
    # Wider than the vocabulary, so that the table is never the largest matrix.
    **dict.fromkeys(["intermediate_size", "hidden_dim", "d_ff", "dff", "d_inner", "ffn_dim"], 128),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "ffn_hidden_size", "conv_channels"], 32),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers"], 1),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_decoder_layers"], 1),
    **dict.fromkeys(["encoder_num_hidden_layers", "decoder_num_hidden_layers"], 1),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads", "attention_heads"], 2),
    **dict.fromkeys(["encoder_num_attention_heads", "decoder_num_attention_heads"], 2),
    **dict.fromkeys(["encoder_num_key_value_heads", "decoder_num_key_value_heads"], 2),
    **dict.fromkeys(["num_key_value_heads", "num_local_experts", "num_experts_per_tok"], 2),
    **dict.fromkeys(["head_dim", "d_kv", "d_head", "rotary_dim"], 8),
    **dict.fromkeys(["max_position_embeddings", "n_positions", "entity_vocab_size"], 120),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1),
    **dict.fromkeys(["cls_token_id", "sep_token_id"], 2),
    "decoder_vocab_size": 99,
    "image_size": 32,
}
FAMILIES = {
    "AutoModelForMaskedLM": "bert roberta distilbert albert electra deberta deberta-v2 mpnet xlm "
    "xlm-roberta mobilebert modernbert big_bird convbert fnet longformer roformer luke layoutlm",
    "AutoModelForCausalLM": "gpt2 openai-gpt gptj gpt_neox gpt_bigcode opt bloom falcon mpt llama "
    "mistral mixtral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 olmo cohere granite starcoder2 "
    "ctrl xlnet xglm biogpt mamba rwkv trocr",
    "AutoModelForSeq2SeqLM": "t5 mt5 bart mbart marian pegasus m2m_100 blenderbot led",
    "AutoModelForSpeechSeq2Seq": "whisper speech_to_text moonshine",
    "AutoModel": "bert t5 gpt2 llama",
}


def tiny_config(model_type, **changes):
    config_class = transformers.CONFIG_MAPPING[model_type]
    known = config_class().to_dict()
    return config_class(**{key: SIZES[key] for key in SIZES if key in known} | changes)


def weight_of(layer):
    return layer.weight.detach().numpy()


def alarms(source, **options):
    found = embcli.check(source, **options).findings
    return [each.code for each in found if each.severity != "note"]


@pytest.mark.parametrize(
    ("auto", "model_type"),
    [(auto, name) for auto, names in FAMILIES.items() for name in names.split()],
)
def test_the_tables_are_the_models_own_and_raise_no_alarm(auto, model_type, tmp_path):
    layers = {"num_hidden_layers": 2} if model_type == "rwkv" else {}
    model = getattr(transformers, auto).from_config(tiny_config(model_type, **layers))
    model.save_pretrained(tmp_path / "folder")
    torch.save(model.state_dict(), tmp_path / "bare.pt")
    expected = weight_of(model.get_input_embeddings())

    assert same_bits(embcli.open_table(tmp_path / "folder").matrix.to_array(), expected)
    # No configuration, and every tied copy kept.
    assert same_bits(embcli.open_table(tmp_path / "bare.pt").matrix.to_array(), expected)
    if (head := model.get_output_embeddings()) is not None:
        table = embcli.open_table(tmp_path / "folder", tensor="head")
        assert same_bits(table.matrix.to_array(), weight_of(head))
    assert alarms(tmp_path / "folder") == alarms(model) == []
    # Nothing in a bare file says that a zero row is the padding row.
    assert alarms(tmp_path / "bare.pt", ignore="zero-rows:0,1") == []


def test_a_vision_language_model_has_a_table_for_each_role(tmp_path):
    config = transformers.LlavaConfig(
        vision_config=tiny_config("clip_vision_model").to_dict(),
        text_config=tiny_config("llama", pad_token_id=7).to_dict(),
    )
    model = transformers.LlavaForConditionalGeneration(config)
    model.save_pretrained(tmp_path)

    table = embcli.open_table(tmp_path)
    assert same_bits(table.matrix.to_array(), weight_of(model.get_input_embeddings()))
    assert table.padding_idx == 7
    assert embcli.open_table(tmp_path, tensor="patch").shape == (16, 3 * 32 * 32)
    assert embcli.open_table(tmp_path, tensor="position").shape == (2, 16)


def test_an_encoder_and_a_decoder_with_their_own_tables_are_listed(tmp_path):
    config = transformers.EncoderDecoderConfig.from_encoder_decoder_configs(
        tiny_config("bert"), tiny_config("gpt2", vocab_size=77)
    )
    transformers.EncoderDecoderModel(config).save_pretrained(tmp_path)

    with pytest.raises(embcli.EmbcliError) as error:
        embcli.open_table(tmp_path)
    assert "encoder.embeddings.word_embeddings.weight [99, 16]" in str(error.value)
    assert "decoder.transformer.wte.weight [77, 16]" in str(error.value)


def test_a_speech_model_with_only_a_ctc_head_has_no_token_table(tmp_path):
    config = tiny_config("wav2vec2", conv_dim=[8] * 7, num_conv_pos_embedding_groups=2)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(tmp_path)

    with pytest.raises(embcli.EmbcliError, match=r"no token table\n.*tensor=.head."):
        embcli.open_table(tmp_path)
    assert embcli.open_table(tmp_path, tensor="head").shape == (99, 16)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("kind", ["Vision", "Speech"])
def test_an_encoder_decoder_is_tied_if_its_decoder_is(tmp_path, kind, tied):
    speech = {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}
    encoder = tiny_config("vit") if kind == "Vision" else tiny_config("wav2vec2", **speech)
    config = getattr(transformers, f"{kind}EncoderDecoderConfig").from_encoder_decoder_configs(
        encoder, tiny_config("gpt2", tie_word_embeddings=tied)
    )
    model = getattr(transformers, f"{kind}EncoderDecoderModel")(config)
    model.save_pretrained(tmp_path)

    assert (model.decoder.lm_head.weight is model.decoder.transformer.wte.weight) is tied
    assert embcli.info(tmp_path).tied is tied
    head = embcli.open_table(tmp_path, tensor="head")
    assert same_bits(head.matrix.to_array(), weight_of(model.decoder.lm_head))
    assert alarms(tmp_path) == []


def test_an_integer_copy_of_the_table_is_no_head(tmp_path):
    model = transformers.IBertForMaskedLM(tiny_config("ibert"))
    model.save_pretrained(tmp_path)

    head = embcli.open_table(tmp_path, tensor="head")
    assert same_bits(head.matrix.to_array(), weight_of(model.get_output_embeddings()))
    assert embcli.info(tmp_path).tied is True
    assert alarms(tmp_path) == []


def test_an_audio_decoder_has_a_table_and_a_head_for_each_codebook(tmp_path):
    config = tiny_config("musicgen_decoder", num_codebooks=2)
    transformers.MusicgenForCausalLM(config).save_pretrained(tmp_path)

    roles = {each.tensor: each.role for each in embcli.check(tmp_path).tensors}
    assert [roles[f"model.decoder.embed_tokens.{place}.weight"] for place in (0, 1)] == 2 * [
        "token"
    ]
    assert [roles[f"lm_heads.{place}.weight"] for place in (0, 1)] == 2 * ["head"]
    assert alarms(tmp_path) == []


@pytest.mark.parametrize("key", ["embedding_scale", "embedding_multiplier"])
def test_the_configuration_may_give_the_input_scale(tmp_path, key):
    write_folder(tmp_path, model_files(values(10, 4), **{key: 12.0}))
    assert embcli.info(tmp_path).input_scale == 12
