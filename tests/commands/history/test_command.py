"""`history` and `diff` on a real run: transformers' Trainer, with a tied head and AdamW."""

import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import embcli
from embcli.sources.checkpoints import in_order
from tests.commands.support import assert_same_as_command
from tests.support import run, save_table
from tests.tiny_models import word_tokenizer

WORDS, SEEN = 400, range(10, 40)
EARLY, LATE, UNUSED = WORDS, WORDS + 1, WORDS + 2
STEPS = (25, 50, 75, 100)


class Sentences(torch.utils.data.IterableDataset):
    """LATE enters the data between steps 50 and 75. UNUSED never does."""

    def __iter__(self):
        for count in range(4 * STEPS[-1] + 8):
            ids = [SEEN[(7 * count + place) % len(SEEN)] for place in range(8)]
            ids += [EARLY, 10, LATE if count > 4 * 55 else 11, 12]
            yield {"input_ids": torch.tensor(ids), "labels": torch.tensor(ids)}


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    torch.manual_seed(0)
    vocabulary = folder.parent / "words.json"
    vocabulary.write_bytes(word_tokenizer([f"w{row}" for row in range(WORDS)]))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(vocabulary))
    tokenizer.add_tokens(["<early>", "<late>", "<unused>"])
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), n_embd=32, n_layer=1, n_head=2, n_positions=16
    )
    settings = transformers.TrainingArguments(
        folder,
        max_steps=STEPS[-1],
        save_steps=STEPS[0],
        per_device_train_batch_size=4,
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        weight_decay=0.01,
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    model = transformers.GPT2LMHeadModel(config)
    trainer = transformers.Trainer(
        model, settings, transformers.default_data_collator, Sentences(), processing_class=tokenizer
    )
    trainer.train()
    trainer.save_model()
    return folder


def checkpoints(folder):
    return [str(folder / f"checkpoint-{step}") for step in STEPS]


def table_in(checkpoint):
    return load_file(f"{checkpoint}/model.safetensors")["transformer.wte.weight"]


def test_drift_hides_the_tokens_that_trained(training_run):
    first, *_, last = checkpoints(training_run)
    held = {*SEEN, EARLY, LATE}
    plain, without = embcli.diff(first, last), embcli.diff(first, last, remove_drift=True)
    assert sum(row.id not in held for row in plain.top) >= 7
    assert held.issuperset(row.id for row in without.top)
    assert "--remove-drift" in run("diff", first, last).out
    assert "dominates" not in run("diff", first, last, "--remove-drift").out


def test_diff_of_the_added_tokens(training_run):
    first, second, *_ = checkpoints(training_run)
    result = embcli.diff(first, second, added=True, remove_drift=True)
    assert (result.matched, result.top[0].token) == (3, "<early>")
    assert result.top[0].distance > 10 * result.top[1].distance
    assert_same_as_command(result, "diff", first, second, "--added", "--remove-drift")


def test_each_step_is_a_diff_of_two_checkpoints(training_run):
    names = checkpoints(training_run)
    report = run("history", training_run, "--top", 3, "--format", "json").ok().json()
    assert report["checkpoints"] == names
    assert [step["step"] for step in report["steps"]] == list(STEPS[1:])
    for step, a, b in zip(report["steps"], names, names[1:], strict=False):
        alone = run("diff", a, b, "--top", 3, "--format", "json").json()
        shared = (step.keys() & alone.keys()) - {"a", "b"}
        assert {"changed", "identical", "scaled", "added", "top"} <= shared
        assert {key: step[key] for key in shared} == {key: alone[key] for key in shared}
    listed = run("history", *sorted(names), "--top", 3, "--format", "json").ok().json()
    assert listed == report


def test_a_line_has_the_distance_of_each_step(training_run):
    tables = np.array([table_in(name) for name in checkpoints(training_run)])
    result = embcli.history(training_run, rows=[LATE, 12])
    expected = np.linalg.norm(np.diff(tables, axis=0), axis=2)[:, [12, LATE]].T
    np.testing.assert_allclose([row.distances for row in result.rows], expected, rtol=1e-5)
    assert_same_as_command(result, "history", training_run, "--rows", f"{LATE},12")


@pytest.mark.parametrize("remove_drift", [True, False])
def test_it_shows_when_a_token_began_to_train(training_run, remove_drift):
    names = checkpoints(training_run)
    result = embcli.history(training_run, added=True, remove_drift=remove_drift)
    began = {row.token: row.began for row in result.rows}
    assert began == {"<early>": names[1], "<late>": names[2], "<unused>": None}
    assert "No training shows in <unused>" in str(result)
    assert "cannot be measured" not in " ".join(str(result).split())


def test_unused_trainable_tokens_move_together_and_have_not_begun(training_run, tmp_path):
    model = transformers.GPT2LMHeadModel.from_pretrained(checkpoints(training_run)[0])
    used, unused = 100, [101, 102]
    table = model.get_input_embeddings().weight.data
    table[[used, *unused]] = table.mean(dim=0)
    model = peft.get_peft_model(model, peft.TrainableTokensConfig(token_indices=[used, *unused]))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    ids = torch.tensor([[10, used, 11, 12]])
    for step in range(3):
        model.save_pretrained(tmp_path / f"checkpoint-{step}")
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    result = embcli.history(tmp_path, rows=[used, *unused])
    assert all(min(row.distances) > 0 for row in result.rows)
    assert [row.began for row in result.rows] == [result.checkpoints[1], None, None]
    assert "drift cannot be measured" in " ".join(str(result).split())


def test_a_picture(training_run, tmp_path):
    path = tmp_path / "run.svg"
    run("history", training_run, "--added", "--plot", path).ok()
    assert "&lt;late&gt;" in path.read_text()
    run("history", training_run, "--plot", path).fails("--force")
    run("history", training_run, "--plot", path, "--force").ok()
    assert "median" in path.read_text()
    run("history", training_run, "--plot", tmp_path / "run.gif").fails(".png")


def test_one_checkpoint_is_no_history(training_run, tmp_path):
    run("history", checkpoints(training_run)[0]).fails("two checkpoints")
    shutil.copytree(checkpoints(training_run)[0], tmp_path / "checkpoint-25")
    run("history", tmp_path).fails("two checkpoints")
    run("history", tmp_path / "typo").fails("no such file")
    run("history", training_run, "--dim", 4).fails("--dim can have no effect")


def test_rows_are_followed_as_they_are_added_and_moved(tmp_path):
    values = np.random.default_rng(0).standard_normal((4, 4), np.float32)
    save_table(tmp_path / "at_5.safetensors", values[:3], list("abc"))
    save_table(tmp_path / "at_10.safetensors", values, list("abcd"))
    values[[0, 3]] += 0.25
    save_table(tmp_path / "at_100.safetensors", values[::-1], list("dcba"))
    result = embcli.history(tmp_path, match="[abd]")
    lines = {row.token: row.distances for row in result.rows}
    assert lines == {"d": [None, pytest.approx(0.5)], "b": [0, 0], "a": [0, pytest.approx(0.5)]}
    assert [row.token for row in embcli.history(tmp_path, added=True).rows] == ["d"]


def test_many_steps_are_bars():
    tables = [np.ones((3, 4)) for _ in range(8)]
    for step, table in enumerate(tables[4:]):
        table[1] += step + 1
    assert "···████" in str(embcli.history(tables, rows=1))


@pytest.mark.parametrize(
    "names",
    [
        ["base", "run/checkpoint-50", "run/checkpoint-100", "final"],
        ["run2/epoch=0-step=900.ckpt", "run2/epoch=1-step=1800.ckpt"],
        ["loss0.91-step50.pt", "loss0.45-step100.pt"],
        ["v1/model_9_0.5.pt", "v1/model_10_0.25.pt"],
        ["hf:org/model-70m@step512", "hf:org/model-70m@step1000"],
    ],
)
def test_names_are_sorted_by_step(names):
    numbered = [name for name in names if name not in ("base", "final")]
    swapped = [dict(zip(numbered, numbered[::-1], strict=True)).get(name, name) for name in names]
    assert [checkpoint.source for checkpoint in in_order(swapped)] == names
