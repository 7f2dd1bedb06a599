"""What a learner types in an 80 x 24 terminal: it works, or gives the command that does."""

import io
import re
import shlex
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from wcwidth import wcswidth

import embcli
from tests.examples import on_screen
from tests.support import on_terminal, run, same_bits, save_table, shell, spawn, without_colour

CORE_COMMANDS = ("lookup", "show-table", "padding", "compare-onehot")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def offered(label, screen):
    (command,) = re.findall(f"^{label}: (.*)", screen, re.MULTILINE)
    return command


def height(screen):
    return sum(max(1, -(-wcswidth(line) // 80)) for line in screen.splitlines())


def ids_of(*arguments, stdin=b""):
    return [row["id"] for row in run("lookup", *arguments, "--format", "json", stdin=stdin).json()]


@pytest.mark.parametrize("command", CORE_COMMANDS)
def test_typed_bare_it_runs_on_a_sample_and_fits_the_screen(command):
    code, screen = on_screen(f"embcli {command}")
    assert (code, "runs on sample:tiny" in screen) == (0, True)
    assert height(screen) <= 23
    run(command).fails("SOURCE")


def test_only_a_real_terminal_gets_the_sample_and_the_next_command():
    screen = without_colour(on_terminal("lookup").ok().out)
    assert screen.endswith("Next: embcli show-table sample:tiny cat sat cat --dim 5\n")
    spawn("lookup").fails("SOURCE")
    assert "Next:" not in run("padding", "sample:tiny").ok().out
    assert "Next:" not in on_screen("embcli lookup sample:tiny 1 --format json")[1]


@pytest.mark.parametrize(
    "start",
    [
        "--text 'the cat sat on the mat today' 'a dog' 'hi there you' 'so' 'on and on'",
        "'nn.Embedding(40, 16)' 'tensor([0, 39])'",
        "sample:vocab-ja 猫が好きです",
        "sample:vocab cat zebra --missing zero --pool mean --seed 3",
    ],
)
def test_the_four_commands_make_a_lesson_on_the_same_input(start):
    command, names = f"embcli lookup {start}", []
    for _ in range(5):
        code, screen = on_screen(command)
        assert code == 0, screen
        names.append(command.split()[1])
        assert shlex.split(start)[1] in shlex.split(command)
        if names[-1] in ("padding", "compare-onehot"):
            assert height(screen) <= 23, screen
            assert "Nothing in this batch" not in screen
        command = offered("Next", screen) if names[-1] != "trace" else None
    assert names == [*CORE_COMMANDS, "trace"]


@pytest.mark.parametrize(
    ("typed", "cause", "corrected"),
    [
        ("lookup random:4x5 1.0 2.0", "floats", "lookup random:4x5 1 2"),
        ("lookup random:4x5 'tensor([0., 1.])'", "Long", "lookup random:4x5 'tensor([0, 1])'"),
        ("lookup sample:tiny '[[0,0,1,0],[0,1,0,0]]'", "one-hot", "lookup sample:tiny 2 1"),
        ("lookup sample:tiny 'tensor([0., 0., 1., 0.])'", "one-hot", "lookup sample:tiny 2"),
        ("lookup 1 2 7", "no table", "lookup random:8x5 1 2 7"),
        ("lookup 1,2", "no table", "lookup random:3x5 1,2"),
        ("padding '[[1,2,3],[1]]'", "no table", "padding random:4x5 '[[1,2,3],[1]]'"),
        ("lookup '[[0,1],[2,3]]'", "no items", "lookup random:4x5 '[[0,1],[2,3]]'"),
        ("lookup 1 2 sample:tiny", "comes first", "lookup sample:tiny 1 2"),
        ("lookup random:4 1 2 --pad 0", "no value", "lookup random:4 1 2 --pad --padding-idx 0"),
        ("padding random:4x5 --pad 0", "No such option", "padding random:4x5 --padding-idx 0"),
        (
            "neighbors sample:vectors king - man + woman",
            "no arithmetic",
            "neighbors sample:vectors king --minus man --plus woman",
        ),
        (
            "lookup sample:vectors king-man+woman",
            "no arithmetic",
            "neighbors sample:vectors king --minus man --plus woman",
        ),
        ("show sample:tiny", "No such command", "show-table sample:tiny"),
        ("help", "No such command", "-h"),
        ("help padding", "No such command", "padding -h"),
        ("lookup 'nn.Embedding(4, 5)' 9", "IndexError", "lookup 'nn.Embedding(10, 5)' 9"),
        (
            "lookup sample:tiny '[[1,2],[3]]' --format torch",
            "expected sequence of length 2 at dim 1 (got 1)",
            "lookup sample:tiny '[[1,2],[3]]' --format torch --pad",
        ),
        ("lookup I love cats", "no such file", "lookup --text 'I love cats'"),
        ("lookup random:4x5 cat dog", "no vocabulary", "lookup --text 'cat dog'"),
        ("lookup sample:vectors kingg", "unknown token", "lookup sample:vectors king"),
        ("lookup 'nn.Embedding(n, dim)' 1", "variables", "lookup 'nn.Embedding(10, 5)' 1"),
        ("show-table 'nn.Embedding(6, 4).weight'", "Python", "show-table 'nn.Embedding(6, 4)'"),
        ("lookup 'nn.embedding（５，３）' 2", "Python", "lookup 'nn.Embedding(5, 3)' 2"),
        (
            "lookup 'nn.Embedding(5, 3)(tensor([1, 2]))'",
            "Python",
            "lookup 'nn.Embedding(5, 3)' 'tensor([1, 2])'",
        ),
        ("lookup 'nn.EmbeddingBag(5, 3)' 1", "Python", "lookup 'nn.Embedding(5, 3)' 1 --pool mean"),
        (
            "lookup 'nn.Embedding.from_pretrained(tensor([[1.5], [2.5]]), padding_idx=0)' 1",
            "weights themselves",
            "lookup 'tensor([[1.5], [2.5]])' 1 --padding-idx 0",
        ),
        ("lookup random:5 'torch.arange(1, 3)'", "Python", "lookup random:5 'tensor([1, 2])'"),
        (
            "lookup random:3 'torch.randint(0, 3, (2, 2))'",
            "Python",
            "lookup random:3 'tensor([[0, 1], [2, 0]])'",
        ),
        ("""lookup '["a", "b"]'""", "no brackets", "lookup --text 'a b'"),
        ("""padding '[["a", "b"], ["c"]]'""", "no brackets", "padding --text 'a b' c"),
        ("""lookup sample:tiny '["the", "cat"]'""", "no brackets", "lookup sample:tiny the cat"),
        (
            "show-table 'nn.Embedding(4, 5, pad_idx=0)'",
            "no argument",
            "show-table 'nn.Embedding(4, 5, padding_idx=0)'",
        ),
        ("show-weights random:2", "No such command", "show-table random:2"),
        ("padding sample:tiny --batch-first True", "Leave it out", "padding sample:tiny"),
        ("show-table --shape --dim 2", "Leave it out", "show-table --dim 2"),
        ("padding sample:tiny --padding left", "--side", "padding sample:tiny --side left"),
        ("lookup sample:tiny 1 --mean", "--pool", "lookup sample:tiny 1 --pool mean"),
        ("lookup 'F.one_hot(tensor([2]), 4)'", "Python", "compare-onehot random:4 'tensor([2])'"),
        ("lookup 10 3 1,2", "new table", "lookup random:10x3 1,2"),
        ("show-table 10 3", "new table", "show-table random:10x3"),
        ("show-table --rows 5 --columns 3", "part of a table", "show-table random:5x3"),
        ("lookup cat --vocab sample:tiny", "comes first", "lookup sample:tiny cat"),
        ("lookup cat --model sample:tiny", "no option before", "lookup sample:tiny cat"),
        ("lookup sample:tiny --word cat", "no option before", "lookup sample:tiny cat"),
        ("lookup --text 「犬 ねこ」", "plain quotes", "lookup --text '犬 ねこ'"),
        ("lookup --text 東京 大阪", "plain quotes", "lookup --text '東京 大阪'"),
        ("show-table random:2 --format=pytorch", "not one", "show-table random:2 --format torch"),
        ("padding sample:tiny --max-len 5", "No such option", "padding sample:tiny --length 5"),
        ("neighbors king", "no such file", "neighbors sample:vectors king"),
        ("neighbors king sample:vectors", "comes first", "neighbors sample:vectors king"),
        ("similarity 猫 犬", "no such file", "similarity sample:vectors-ja '猫' '犬'"),
        ("neighbors sample:vectors 猫", "English", "neighbors sample:vectors-ja '猫'"),
        ("neighbors", "Missing argument", "neighbors sample:vectors king river -k 3"),
        ("ヘルプ", "No such command", "-h"),
        (
            "train word2vec sample:text --epochs 1",
            "names the task",
            "train sample:text --epochs 1 --task word2vec -o trained.safetensors",
        ),
        (
            "train sample:vocab -o x --epochs 1",
            "is a vocabulary, and there is no data",
            "train sample:vocab sample:tagged -o x --epochs 1",
        ),
        ("lookup sample:vectors 'king, queen'", "commas", "lookup sample:vectors king queen"),
        ("neighbors glove king", "Name a file", "neighbors sample:vectors king"),
        ("lookup sample:tiny --id 3", "No such option", "lookup sample:tiny 3"),
        ("lookup 1 2 --dim 4", "no table", "lookup random:3x4 1 2"),
        ("padding --text 'a b c' --length 2", "never cuts", "padding --text 'a b c' --length 3"),
        ("show-table random:9x2 --rows 2-5", "range", "show-table random:9x2 --rows 2:6"),
        ("'lookup\u3000--text\u3000猫 が'", "half-width", "lookup --text '猫 が'"),
        ("show-table 'ーーtext' '猫 犬'", "half-width", "show-table --text '猫 犬'"),
        ("padding --text '”猫' 'が”' '”犬”'", "half-width", "padding --text '猫 が' '犬'"),
        ("compare-onehot --vocab 90 --dim 3", "a file", "compare-onehot random:90 --dim 3"),
        ("lookup sample:tiny 1 --json", "No such option", "lookup sample:tiny 1 --format json"),
    ],
)
def test_a_mistake_is_named_with_a_command_that_works(typed, cause, corrected):
    _, screen = on_screen(f"embcli {typed}")
    assert cause in " ".join(screen.split())
    assert offered("Try", screen) == f"embcli {corrected}"
    code, screen = on_screen(f"embcli {corrected}")
    assert (code, "Try:" in screen) == (0, False)


@pytest.mark.parametrize("name", ["model2", "some-model-base", "org/model"])
def test_a_models_name_is_not_taken_for_a_word(name):
    assert offered("Try", on_screen(f"embcli lookup {name} a")[1]) == f"embcli lookup hf:{name} a"


def test_a_command_that_writes_is_never_offered_without_an_unknown_option():
    assert "Try:" not in on_screen("embcli convert sample:vectors -o v.npy --simulate")[1]


def test_a_model_with_only_an_end_token_goes_on_to_pad_with_it():
    model = "hf:openai-community/gpt2"
    command = offered("Next", on_screen(f"embcli padding {model}")[1])
    assert command == f"embcli padding {model} --padding-idx 50256"
    assert offered("Next", on_screen(command)[1]).startswith(f"embcli compare-onehot {model}")


@pytest.mark.parametrize("text", ["赤い\u3000りんご", "it's\ta\\b\nc"])
def test_a_shell_reads_an_offered_command_back_as_it_was_typed(text):
    for label, more in (("Next", []), ("Try", ["--dims", "2"])):
        screen = without_colour(on_terminal("lookup", "--text", text, *more).out)
        script = 'embcli() { printf %s "$3"; }; ' + offered(label, screen)
        assert subprocess.check_output(["bash", "-c", script]).decode() == text


def test_a_tensor_may_be_pasted_with_its_name():
    assert ids_of("sample:tiny", "x = torch.tensor([3, 1])") == [3, 1]


def test_text_to_train_on_is_piped_in():
    command = offered("Try", on_screen("embcli train --text 'a b c a b' --epochs 1")[1])
    echo, _, train = command.partition(" | ")
    run(*shlex.split(train)[1:], stdin=shlex.split(echo)[1].encode()).ok()
    assert sorted(embcli.show_table("trained.safetensors").tokens) == ["a", "b", "c"]


def test_words_that_the_shell_parted_are_not_cut_into_characters():
    assert re.search("-> +3 +好き ", on_screen("embcli lookup 猫 が 好き")[1])


def test_python_after_text_is_still_text():
    assert ids_of("--text", "nn.Linear(5, 3)") == [1, 2]


def test_typed_padding_is_not_said_to_have_been_added():
    typed = ("padding", "nn.Embedding(10, 3, padding_idx=0)", "[[0, 2, 0, 5]]")
    assert "Each ID 0 in it counts as padding" in run(*typed).ok().out
    assert "padded on the" not in run(*typed, "--section", "all").ok().out
    assert "is filled up with ID 0" in run(*typed, "--length", "5").ok().out


def test_trace_calls_a_language_models_guesses_next_words():
    run("train", "sample:text", "--task", "next-word", "--epochs", "1", "-o", "lm").ok()
    said = run("trace", "lm", "the", "king").ok().out
    assert "Predicted next words" in said
    assert not re.search(r"\btag", said)


def test_a_script_may_pass_any_punctuation_as_text():
    assert ids_of("--text", "—yes", "", "”a", "b”") == [1, 2, 3]


def test_a_pasted_dictionary_gets_a_pipe_that_works():
    said = run("lookup", '{"hello": 0, "world": 1}', "world").fails("dictionary").err
    assert "\t1\tworld\t" in shell(offered("Run", said)).ok().out


def test_what_torch_is_said_to_do_is_what_it_does():
    with pytest.raises(IndexError, match="index out of range in self"):
        nn.Embedding(4, 5)(torch.tensor([9]))
    with pytest.raises(ValueError, match=r"expected sequence of length 2 at dim 1 \(got 1\)"):
        torch.tensor([[1, 2], [3]])
    with pytest.raises(RuntimeError, match="Long, Int"):
        nn.Embedding(4, 5)(torch.tensor([1.0]))
    layer = nn.Embedding(4, 5, sparse=True)
    layer(torch.tensor([1])).sum().backward()
    with pytest.raises(RuntimeError):
        torch.optim.SGD(layer.parameters(), weight_decay=0.1).step()
    said = run("padding", "sample:tiny", "--section", "sparse").ok().out
    assert "With weight decay they raise an error" in " ".join(said.split())


def test_python_gets_no_command_line_in_its_errors():
    with pytest.raises(embcli.EmbcliError) as caught:
        embcli.lookup("sample:vectors", ["kingg"])
    assert str(caught.value).endswith('missing="skip".')


@pytest.mark.parametrize(
    ("written", "arguments"),
    [
        ("nn.Embedding(4, 5, padding_idx=0)", (4, 5, 0)),
        ("emb = torch.nn.Embedding(embedding_dim=3, num_embeddings=4)", (4, 3)),
        ("nn.Embedding(4, 5, max_norm=True)", (4, 5, None, True)),
        ("Embedding(4, 5, -1, 1.0, norm_type=1, sparse=True)", (4, 5, -1, 1.0, 1.0)),
    ],
)
def test_a_written_layer_is_that_layer(written, arguments):
    torch.manual_seed(0)
    layer = nn.Embedding(*arguments)
    table = embcli.open_table(written)
    assert table.padding_idx == layer.padding_idx
    assert np.allclose(table.lookup([0, 1, 2, 3]), layer(torch.arange(4)).detach(), atol=1e-7)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("nn.Embedding(vocab_size, 5)", "cannot be 'vocab_size'"),
        ("nn.Embedding(open('made', 'w').write('x'), 5)", "cannot be"),
        ("nn.Embedding(4)", "embedding_dim"),
        ("nn.Embedding(4, 5, padding_idx=4)", "within num_embeddings"),
        ("nn.Embedding(4, 5, pad=0)", "no argument"),
        ("nn.Embedding(4, 5, dtype=torch.float64)", "--dtype"),
        ("nn.Embedding(4, 5)(ids)", "one call"),
    ],
)
def test_a_written_layer_is_never_evaluated(written, cause, tmp_path):
    run("info", written).fails(cause)
    run("lookup", written, 0).fails("nn.Embedding")
    assert list(tmp_path.iterdir()) == []


def test_a_quoted_sentence_is_split_unless_it_is_a_token(write):
    split = run("lookup", "sample:tiny", "the cat sat")
    assert split.ok().out == run("lookup", "sample:tiny", "--text", "the cat sat").out
    assert "was split" in split.err
    assert ids_of(write("v.txt", "new\nyork\nnew york\n"), "new york") == [2]
    run("lookup", "sample:tiny", "--tokens", "the cat").fails("unknown token")
    assert "split into words" in on_screen("embcli lookup 'I love cats'")[1]


def test_japanese_with_spaces_and_full_width_ids(write):
    assert ids_of("--text", "東京 大阪\u3000京都", "東京") == [1, 2, 3, 1]
    assert ids_of("--text", "猫だ。 犬だ。") == [1, 2, 3, 4, 2, 3]
    assert (
        ids_of("random:4x5", "０、１、２") == ids_of("random:4", stdin="０，１　２\n") == [0, 1, 2]
    )
    assert ids_of(write("v.txt", "a\nb\n０\n"), "０") == [2]


@pytest.mark.parametrize("ids", [2, [0, 1], [[0, 1], [2, 3]], [[[0, 1]], [[2, 3]]]], ids=str)
def test_a_tensor_keeps_its_shape_and_prints_as_in_torch(ids):
    torch.manual_seed(0)
    ids = torch.tensor(ids)
    expected, typed = nn.Embedding(5, 3)(ids), ("lookup", "random:5x3", repr(ids))
    assert run(*typed, "--format", "torch").ok().out == f"{expected}\n"
    for result in (
        run(*typed, "--format", "npy"),
        run(*typed[:2], "--format", "npy", stdin=typed[2]),
    ):
        assert same_bits(np.load(io.BytesIO(result.ok().stdout)), expected.detach())
    for given in (ids, ids.numpy()):
        assert same_bits(embcli.lookup("random:5x3", given).vectors, expected.detach())
    assert embcli.lookup("random:5x3", ids + 4, missing="zero").vectors.shape == expected.shape


@pytest.mark.parametrize(
    "typed",
    [
        "lookup sample:tiny 'tensor([1, 2])' --columns 0:3 --dtype bfloat16",
        "lookup sample:tiny '[[1, 2], [3]]' --pool mean",
        "show-table random:4x5",
        "show-table random:4x5 --rows 1:3",
        "show-table random:4x5 --rows 0,2 --columns 1,4",
        "show-table random:3000x2",
    ],
)
def test_the_torch_format_is_what_the_program_prints(typed, capsys):
    printed = run(*shlex.split(typed), "--format", "torch").ok().out
    exec(run(*shlex.split(typed), "--code").ok().out, {})
    assert printed == capsys.readouterr().out


def test_a_new_table_gets_a_padding_row_for_the_lesson_only(write):
    words = write("v.txt", "the\ncat\nsat\n")
    screen = run("padding", words).ok().out
    assert "3 (<pad>) was added at the end" in screen
    assert "[0, 3, 3]  [1, 0, 0]  the <pad> <pad>" in screen
    assert "--padding-idx" not in screen
    data = run("padding", words, "--format", "json").json()
    assert (data["padding_idx"], data["ids"]) == (None, None)
    names = {}
    exec(run("padding", words, "--code").ok().out, names)
    assert same_bits(
        names["embedding"].weight.detach()[:3], embcli.open_table(words).lookup([0, 1, 2])
    )
    assert names["embedding"].padding_idx == 3


def test_a_batch_that_needed_no_padding_is_not_called_padded():
    screen = run("padding", "sample:tiny", "[[1, 2], [3, 1]]", "--section", "all").ok().out
    assert "needed no padding" in screen
    assert "padded on" not in screen


def test_a_small_lookup_marks_the_rows_that_it_picks():
    screen = on_screen("embcli lookup random:4x5 3 1 3")[1]
    assert "a lookup table of 4 x 5 = 20 parameters" in screen
    assert re.findall(r"^ *(.*->) +(\d)", screen, re.MULTILINE) == [("->", "1"), ("2 x ->", "3")]
    assert "picked" not in on_screen("embcli lookup random:400x5 3")[1]


def test_messages_wrap_at_words_and_byte_tokens_are_explained(tmp_path):
    screen = on_screen("embcli lookup sample:tiny 9")[1]
    assert max(map(len, screen.splitlines())) <= 80
    assert screen.split() == run("lookup", "sample:tiny", 9).err.split()
    table = save_table(tmp_path / "t.safetensors", [[1], [2]], ["a", "\udce7"])
    assert r"\xe7 is one byte of a character" in on_screen(f"embcli lookup {table} 1")[1]


def test_trace_marks_padding_and_explains_the_lstm_there():
    screen = run("trace", "sample:tiny", 1, 0).ok().out
    assert screen.count("(padding)") == 4
    assert "at padding is not zero" in " ".join(screen.split())
