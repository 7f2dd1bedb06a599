import copy
import dataclasses
import pickle

import pytest

from embcli.core.frozen import frozen


@frozen
class Quick:
    name: str
    sizes: tuple = dataclasses.field(default_factory=tuple)
    note: str = dataclasses.field(default="", repr=False, compare=False)


@dataclasses.dataclass(frozen=True)
class Standard:
    name: str
    sizes: tuple = dataclasses.field(default_factory=tuple)
    note: str = dataclasses.field(default="", repr=False, compare=False)


@pytest.mark.parametrize("kind", [Quick, Standard])
def test_it_behaves_as_the_standard_frozen_dataclass(kind):
    made = kind("a", note="x")
    assert repr(made) == f"{kind.__name__}(name='a', sizes=())"
    assert made == kind("a") == copy.copy(made) == pickle.loads(pickle.dumps(made))
    assert hash(made) == hash(kind("a"))
    assert made not in (dataclasses.replace(made, sizes=(1,)), ("a", ()))
    for name in ("name", "sizes", "other"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(made, name, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        del made.name
    for arguments, keywords in [
        ((), {}),
        (("a",), {"name": "b"}),
        (("a",), {"x": 1}),
        ("abcd", {}),
    ]:
        with pytest.raises(TypeError):
            kind(*arguments, **keywords)
