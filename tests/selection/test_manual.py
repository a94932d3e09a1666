import re
from pathlib import Path

import pytest

from msss import priors

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["priors.md", "selection.md"])
def test_the_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_table_lists_every_prior():
    listed = re.findall(r"^\| `([a-z-]+)` \|", (DOCS / "priors.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(priors.names())
