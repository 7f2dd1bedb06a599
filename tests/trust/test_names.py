"""A name means one thing in the whole package."""

import re
from collections import Counter

from tests.support import ROOT


def test_no_two_public_classes_share_a_name():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "embcli").rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    assert names["Table"] == 1
    assert [name for name, count in names.items() if count > 1] == []
