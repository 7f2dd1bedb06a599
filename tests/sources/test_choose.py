"""Choosing a table in home-made checkpoints, which have no configuration."""

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import embcli
from tests.support import run, same_bits
from tests.tiny_models import as_json


@pytest.fixture
def saved(tmp_path):
    def save(value):
        torch.save(value, tmp_path / "checkpoint.pt")
        return tmp_path / "checkpoint.pt"

    return save


def state(**layers):
    return nn.ModuleDict(layers).state_dict()


def chosen(path, tensor=None):
    return embcli.open_table(path, tensor=tensor).origin.tensor


def side(rows):
    layers = {"embedding": nn.Embedding(rows, 8), "gru": nn.GRU(8, 32), "attn": nn.Linear(8, 32)}
    return nn.ModuleDict(layers)


def test_an_lstm_tagger(saved):
    path = saved(
        state(
            char_embeddings=nn.Embedding(60, 8),
            word_embeddings=nn.Embedding(9, 6),
            lstm=nn.LSTM(6, 32),
            hidden2tag=nn.Linear(32, 3),
        )
    )
    assert chosen(path) == "word_embeddings.weight"
    assert chosen(path, "char_embeddings") == "char_embeddings.weight"
    run("lookup", path, "0", "--tensor", "head").fails("no output head")


def test_a_feed_forward_language_model(saved):
    path = saved(
        state(embeddings=nn.Embedding(50, 8), l1=nn.Linear(16, 128), l2=nn.Linear(128, 50))
    )
    assert (chosen(path), chosen(path, "head")) == ("embeddings.weight", "l2.weight")


def test_an_rnn_language_model_whose_names_say_nothing(saved):
    path = saved(state(encoder=nn.Embedding(64, 8), rnn=nn.LSTM(8, 16), decoder=nn.Linear(16, 64)))
    assert "using 'encoder.weight' as the token table" in run("lookup", path, "0").ok().err
    assert chosen(path, "head") == "decoder.weight"
    assert embcli.open_table(path, tensor="encoder.weight").origin.role == "token"


def test_a_sequential_model(saved):
    assert (
        chosen(saved(nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 30)).state_dict()))
        == "0.weight"
    )
    path = saved(nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 30, bias=False)).state_dict())
    run("lookup", path, "0").fails("0.weight [9, 4]", "1.weight [30, 4]", "--tensor")


@pytest.mark.parametrize("target_rows", [30, 40])
def test_a_seq2seq_model_lists_both_tables(saved, target_rows):
    path = saved(state(encoder=side(30), decoder=side(target_rows)))
    run("lookup", path, "0").fails("encoder.embedding.weight [30, 8]", "decoder.embedding.weight")
    run("lookup", path, "0", "--tensor", "embedding").fails("2 tensors named 'embedding'")
    assert embcli.open_table(path, tensor="decoder.embedding").rows == target_rows


def test_tied_copies_are_one_table(saved):
    shared = side(30)
    assert chosen(saved(state(encoder=shared, decoder=shared))) == "encoder.embedding.weight"


def test_a_recommender_lists_its_tables(saved):
    path = saved(
        state(user_emb=nn.Embedding(7, 4), item_emb=nn.Embedding(9, 4), fc=nn.Linear(8, 1))
    )
    run("lookup", path, "0").fails("user_emb.weight [7, 4] and item_emb.weight [9, 4]")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("embedding", "embedding_fr"),
        ("embedding", "embedding2"),
        ("embedding", "item_embedding"),
        ("input_embedding", "output_embedding"),
        ("target_embedding", "context_embedding"),
        ("word_emb", "french_word_emb"),
        ("user_emb", "movies"),
    ],
)
def test_a_plainer_name_does_not_win_over_a_second_table(saved, first, second):
    path = saved(state(**{first: nn.Embedding(7, 4), second: nn.Embedding(9, 4)}))
    run("lookup", path, "0").fails(f"{first}.weight [7, 4] and {second}.weight [9, 4]")
    assert embcli.open_table(path, tensor=second).shape == (9, 4)


def test_a_table_of_features_is_no_rival(saved):
    path = saved(state(embedding=nn.Embedding(7, 4), char_embedding=nn.Embedding(9, 4)))
    assert chosen(path) == "embedding.weight"


def test_a_linear_layer_with_no_bias_is_no_table(saved):
    path = saved(state(fc1=nn.Linear(4, 8), fc2=nn.Linear(8, 2, bias=False)))
    run("lookup", path, "0").fails("has no token table", "fc2.weight [2, 8]")
    path = saved(state(words=nn.Embedding(9, 4), fc=nn.Linear(4, 9, bias=False)))
    assert (chosen(path), chosen(path, "head")) == ("words.weight", "fc.weight")


def test_a_recommenders_biases_are_no_head_and_tying_is_unknown(saved):
    layers = {"users": (7, 4), "films": (9, 4), "user_bias": (7, 1)}
    path = saved(state(**{name: nn.Embedding(*shape) for name, shape in layers.items()}))
    report = run("info", path, "--format", "json").ok().json()
    assert [tensor["name"] for tensor in report["tensors"]] == ["users.weight", "films.weight"]
    assert report["tied"] is None


def test_optimiser_state_and_averaged_copies_are_set_aside(saved):
    model = side(30)
    optimiser = torch.optim.Adam(model.parameters())
    model.embedding(torch.tensor([1])).sum().backward()
    optimiser.step()
    moments = {"embedding.weight": torch.ones(30, 8)}
    path = saved(
        {
            "model_ema": side(30).state_dict(),
            "optimizer": optimiser.state_dict(),
            "opt_state": moments,
            "model": model.state_dict(),
        }
    )
    assert "averaged copy" in run("lookup", path, "0").ok().err
    assert same_bits(embcli.open_table(path).matrix.to_array(), model.embedding.weight.detach())


def test_a_tied_model_that_kept_only_its_head(tmp_path):
    model = nn.ModuleDict({"wte": nn.Embedding(9, 4), "lm_head": nn.Linear(4, 9, bias=False)})
    model.lm_head.weight = model.wte.weight
    save_model(model, tmp_path / "recorded.safetensors")
    assert chosen(tmp_path / "recorded.safetensors") == "lm_head.weight"

    save_file({"lm_head.weight": torch.ones(9, 4)}, tmp_path / "model.safetensors")
    config = {"model_type": "made-up", "architectures": ["MadeUpForCausalLM"]}
    (tmp_path / "config.json").write_bytes(as_json(config))
    assert embcli.open_table(tmp_path).origin[1:3] == ("lm_head.weight", "token")
    (tmp_path / "config.json").write_bytes(as_json({**config, "tie_word_embeddings": False}))
    run("lookup", tmp_path, "0").fails("no token table", "--tensor head")


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(torch.uint32, "scales"), (torch.int8, "SCB"), (torch.float8_e4m3fn, "scale")],
)
def test_quantised_codes_are_not_passed_off_as_values(tmp_path, dtype, scale):
    path, name = tmp_path / "q.safetensors", "embed_tokens.weight"
    save_file({name: torch.ones(9, 4).to(dtype), f"embed_tokens.{scale}": torch.ones(9, 1)}, path)
    run("lookup", path, "0").fails("is quantised", scale, f"--tensor {name}")
    assert "without their scale" in run("lookup", path, "0", "--tensor", name).ok().err


def test_integers_with_no_scale_get_a_warning_and_float8_does_not(tmp_path):
    for dtype, warns in ((torch.int8, True), (torch.float8_e5m2, False)):
        save_file({"wte.weight": torch.ones(9, 4).to(dtype)}, tmp_path / "q.safetensors")
        assert ("quantised" in run("lookup", tmp_path / "q.safetensors", "0").ok().err) == warns


def test_a_wrong_name_gets_a_suggestion(saved):
    path = saved(state(encoder=side(3)))
    run("lookup", path, "0", "--tensor", "encoder.embeding").fails("Did you mean encoder.embedding")


@pytest.mark.parametrize(
    ("name", "role", "tensor", "shape"),
    [
        (
            "google/vit-base-patch16-224",
            "position",
            "vit.embeddings.position_embeddings",
            (197, 768),
        ),
        ("facebook/detr-resnet-50", "query", "model.query_position_embeddings.weight", (100, 256)),
        ("facebook/detr-resnet-50", "patch", "model.input_projection.weight", (256, 2048)),
    ],
)
def test_a_vision_model_names_the_roles_it_has(hub_model, name, role, tensor, shape):
    hub_model(name)
    run("lookup", f"hf:{name}", "0").fails("no token table", role)
    table = embcli.open_table(f"hf:{name}", tensor=role)
    assert (table.origin.tensor, table.shape, table.padding_idx) == (tensor, shape, None)
