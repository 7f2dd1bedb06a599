"""A share of the sweep. `python -m tests.sweep FOLDER` runs all of it."""

import os
import random

import pytest

from tests.sweep.edits import try_edits
from tests.sweep.merges import try_merges
from tests.sweep.small_models import CannotBuildError, architectures, save_small

pytestmark = pytest.mark.filterwarnings("ignore")

# Each of these does something unusual with its tokens. Any edit that is not listed is made.
REFUSED = {
    "RwkvForCausalLM": {},
    "MobileBertForMaskedLM+narrow": {"fix tie": "also ties"},
    "InklingForCausalLM+padded": {"fix IDs": "takes one ID"},
    "Inkling2ForCausalLM+padded": {"fix IDs": "takes one ID"},
    "Qwen4MoeForCausalLM+ple": {"trim": "hash of the token IDs"},
    "BartForConditionalGeneration": {"fix tie": "also ties"},
    "M2M100Model": {"fix IDs": "numbers its positions"},
}
SHARE = 6


def outcomes_of(name, folder):
    save_small(name, folder / "model")
    return try_edits(name, folder / "model", folder)


@pytest.mark.parametrize("name", REFUSED)
def test_an_unusual_model_is_edited_unless_its_outputs_would_change(name, tmp_path):
    outcomes = outcomes_of(name, tmp_path)
    assert outcomes.keys() >= {"trim", "add", "rename", "fix rows", *REFUSED[name]}
    for edit, (verdict, detail) in outcomes.items():
        assert verdict == ("refused" if edit in REFUSED[name] else "equal"), (edit, detail)
        assert REFUSED[name].get(edit, "") in detail


@pytest.mark.parametrize(
    ("name", "merge", "verdict"),
    [
        ("BertForPreTraining", "merge table", "equal"),
        ("ElectraForPreTraining", "merge table", "refused"),
        ("BartForQuestionAnswering", "merge tokens", "refused"),
    ],
)
def test_a_merge_knows_which_classes_share_their_table(name, merge, verdict, tmp_path):
    save_small(name, tmp_path / "model")
    outcomes = try_merges(name, tmp_path / "model", tmp_path, [merge])
    assert outcomes[merge].verdict == verdict


def test_each_edit_is_equal_or_refused_in_a_seeded_share(tmp_path):
    names, tried = list(architectures()), {}
    random.Random(os.environ.get("EMBCLI_SWEEP_SEED", "0")).shuffle(names)
    while len(tried) < SHARE:
        name = names.pop()
        try:
            outcomes = outcomes_of(name, tmp_path / name)
        except CannotBuildError:
            continue
        tried[name] = outcomes
    verdicts = [verdict for outcomes in tried.values() for verdict, _ in outcomes.values()]
    assert "different" not in verdicts, tried
    assert verdicts.count("equal") > len(verdicts) / 2, tried
