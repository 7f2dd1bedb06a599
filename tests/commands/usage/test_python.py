import embcli
from tests.commands.support import assert_same_as_command


def test_the_function_and_the_command_agree(write):
    corpus = write("corpus.txt", "the cat saw a yak\nthe yak saw a yak\n")
    result = embcli.usage("sample:vocab", [corpus, "sample:batch"], words=5)
    assert_same_as_command(result, "usage", "sample:vocab", corpus, "sample:batch", "--words", 5)
    assert (result.words_to_add[0].token, result.words_to_add[0].count) == ("yak", 3)
