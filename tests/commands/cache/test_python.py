import embcli
from embcli.commands.cache.command import cache
from tests.commands.support import assert_same_as_command


def test_the_function_and_the_command_agree(cache_dir):
    embcli.open_table("random:4").lookup([0])
    listed = cache()
    assert [entry.kind for entry in listed.entries] == ["seeded"]
    assert_same_as_command(listed, "cache")
    assert (cache(clear=True).removed, len(cache().entries)) == (1, 0)
