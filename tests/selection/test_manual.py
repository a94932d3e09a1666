import re
from pathlib import Path

from msss import priors

DOCS = Path(__file__).parents[2] / "docs" / "guides"


def test_the_table_lists_every_prior():
    listed = re.findall(r"^\| `([a-z-]+)` \|", (DOCS / "priors.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(priors.names())
