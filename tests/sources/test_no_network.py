"""Only a name that the user wrote reaches the network: none that is in a file, or names a file."""

import os

import pytest

from tests.support import run
from tests.tiny_models import TABLE, as_json, model_files, save, values, write_folder

MODEL = model_files(values(6, 4))
LORA = "base_model.model.model.embed_tokens.lora_embedding"


@pytest.fixture(params=["web", "hub"])
def lure(request, web, empty_hub):
    """The name of a model that a server would really serve."""
    empty_hub.push(MODEL)
    yield web.put(MODEL) if request.param == "web" else "hf:org/model"
    assert web.requests == empty_hub.requests == []


def test_an_index_cannot_name_a_remote_shard(lure, tmp_path):
    index = as_json({"weight_map": {TABLE: f"{lure}/model.safetensors"}})
    folder = write_folder(tmp_path / "m", {"model.safetensors.index.json": index})
    run("lookup", folder, "0").fails("outside its folder")


def test_an_adapter_cannot_name_a_remote_base(lure, tmp_path):
    for base in (lure, "org/model"):
        settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "base_model_name_or_path": base}
        files = {
            "adapter_config.json": as_json({**settings, "target_modules": ["embed_tokens"]}),
            "adapter_model.safetensors": save(
                {f"{LORA}_A": values(2, 6), f"{LORA}_B": values(4, 2)}
            ),
        }
        run("lookup", write_folder(tmp_path / "m", files), "0").fails("needs its base")


def test_a_configuration_cannot_name_a_remote_tokenizer(lure, tmp_path):
    names = dict.fromkeys(("_name_or_path", "name_or_path", "tokenizer_name"), lure)
    names |= dict.fromkeys(("tokenizer_file", "vocab_file"), f"{lure}/tokenizer.json")
    files = model_files(values(6, 4), **names) | {"tokenizer_config.json": as_json(names)}
    del files["tokenizer.json"]
    folder = write_folder(tmp_path / "m", files)
    run("lookup", folder, "0").ok()
    run("lookup", folder, "w1").fails()


@pytest.mark.skipif(os.name != "posix", reason="other systems allow no colon in a name")
def test_a_local_name_that_looks_like_the_hubs_stays_local(empty_hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "hf:org/model", MODEL)
    for step in (1, 2):
        (tmp_path / f"hf:step-{step}.safetensors").write_bytes(MODEL["model.safetensors"])
    run("lookup", "./hf:org/model", "w1").ok()
    assert len(run("history", ".", "--format", "json").json()["checkpoints"]) == 2
    assert empty_hub.requests == []
