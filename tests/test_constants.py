"""The table of docs/constants.md says what the code holds."""

import ast
import re
from importlib import import_module
from pathlib import Path

import numpy as np

PAGE = (Path(__file__).parents[1] / "docs/constants.md").read_text("utf-8")


def listed(page):
    """Yield each constant's module, name and value."""
    module = ""
    for place, names, values in re.findall(r"^\|(.*?)\| (`\w+`.*?) \| `(.*?)` \|", page, re.M):
        module = place.strip(" `") or module
        pairs = zip(re.findall(r"\w+", names), ast.literal_eval(f"[{values}]"), strict=True)
        yield from ((module, name, value) for name, value in pairs)


def test_each_listed_constant_has_its_value():
    assert 50 < len([*listed(PAGE.split("\n## ")[1])]) <= 90
    for module, name, value in listed(PAGE):
        actual = getattr(import_module(f"msss.{module}"), name)
        np.testing.assert_allclose(actual, value, rtol=2e-3, err_msg=f"{module}.{name}")
