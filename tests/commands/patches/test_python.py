import numpy as np
import pytest
import torch

import embcli
from tests.commands.support import assert_same_as_command


def test_the_function_and_the_command_agree():
    state = torch.get_rng_state()
    result = embcli.patches("sample:shapes", patch_size=10, dim=4, seed=2)
    assert torch.equal(torch.get_rng_state(), state)
    assert (result.equal, result.embeddings.shape) == (True, (25, 4))
    arguments = ("--patch-size", 10, "--dim", 4, "--seed", 2)
    assert_same_as_command(result, "patches", "sample:shapes", *arguments)


def test_a_live_model_gives_what_its_folder_gives(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **sizes))
    model.save_pretrained(tmp_path)
    with pytest.warns(embcli.EmbcliWarning, match="the usual steps are assumed"):
        live, stored = (embcli.patches("sample:shapes", model=each) for each in (model, tmp_path))
    assert live.embeddings.shape == (17, 8)
    assert np.array_equal(live.embeddings, stored.embeddings)
    assert_same_as_command(stored, "patches", "sample:shapes", "--model", tmp_path)


def test_errors_name_keywords():
    with pytest.raises(embcli.EmbcliError, match="size=N, or use a smaller patch_size="):
        embcli.patches("sample:shapes", patch_size=100)
