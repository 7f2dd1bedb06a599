"""An answer depends on the call alone: not on the caller's torch settings, or on other threads."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

import embcli


def answers(seed=0):
    compared = embcli.compare_onehot("sample:tiny", [1, 0], seed=seed)
    return [
        embcli.padding("sample:tiny", lstm=True, sparse=True, seed=seed).to_json(),
        embcli.trace("sample:tiny", [1, 2], seed=seed).to_json(),
        embcli.patches("sample:shapes", dim=4, seed=seed).to_json(),
        (compared.equal, compared.onehot_output.tolist(), list(compared.gradients)),
    ]


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting",
    [
        torch.no_grad,
        torch.inference_mode,
        float64_by_default,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
    ids=["no_grad", "inference_mode", "float64", "autocast", "meta"],
)
def test_torch_settings_change_no_answer(setting):
    with setting():
        inside = answers()
    assert inside == answers()


def test_threads_keep_their_own_seeds_and_leave_the_callers():
    state = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answers, range(8))) == [answers(seed) for seed in range(8)]
    assert torch.equal(state, torch.get_rng_state())
