"""Python, the commands and configs all have the options of the three dataclasses."""

import inspect
from dataclasses import fields

import pytest

import msss
from msss.cli import commands
from msss.cli.config import Config, GridSettings, Holdout, Series
from msss.cli.options import as_arguments
from msss.io.options import ReadOptions
from msss.mapping.options import READ_SETTINGS, Settings
from msss.predict.options import OutputOptions
from msss.validation.cross_validation import HoldoutSpec


def defaults(options, *but):
    return {field.name: field.default for field in fields(options) if field.name not in but}


def arguments(function, *but):
    parameters = inspect.signature(function).parameters.items()
    return {name: parameter.default for name, parameter in parameters if name not in but}


READING, SETTINGS = defaults(ReadOptions), defaults(Settings)
OUTPUT = defaults(OutputOptions, "draw_seed")
WHERE = defaults(OutputOptions, "draw_seed", "every", "max_gap", "below", "above", "draws")
HOLDOUT = defaults(HoldoutSpec, "kind") | {"holdout": HoldoutSpec.kind}


def test_the_documented_signatures_are_the_options():
    assert arguments(msss.read, "paths") == READING
    assert arguments(msss.Mapper) == SETTINGS
    assert arguments(msss.fill, "data", "variable", "save", "reading") == SETTINGS | OUTPUT
    assert arguments(msss.validate, "data", "variable", "reading") == SETTINGS | WHERE | HOLDOUT
    assert READING.keys() & SETTINGS.keys() == {*READ_SETTINGS}


@pytest.mark.parametrize("method", ["predict", "zonal", "sample"])
def test_a_mappers_methods_take_output_options(method):
    others = "self", "places", "zones", "n_samples", "time", "random_state", "reading"
    assert arguments(getattr(msss.Mapper, method), *others).items() <= OUTPUT.items()


@pytest.mark.parametrize(
    ("command", "wanted"), [(commands.fill, OUTPUT), (commands.validate, WHERE | HOLDOUT)]
)
def test_the_commands_have_every_option_but_chunks_and_a_model(command, wanted):
    flags = arguments(command, "files", "save", "figure", "figure_at")
    given = as_arguments(dict.fromkeys(flags, "0,1"))
    assert given.keys() == (READING | SETTINGS | wanted).keys() - {"chunks", "model"}
    unchanged = as_arguments(flags | {"out": None})
    assert (unchanged.pop("keep"), unchanged.pop("outliers")) == ({}, msss.MSSS().outliers)
    assert unchanged.items() <= (READING | SETTINGS | wanted).items()


def test_a_config_has_a_key_for_every_option():
    keys = Config.model_fields.keys() | Series.model_fields.keys()
    assert keys >= (READING | SETTINGS).keys() - {"model", "random_state"}
    assert keys >= {"every", "max_gap", "interval"}
    assert Holdout.model_fields.keys() - {"refit"} == defaults(HoldoutSpec).keys()
    assert GridSettings.model_fields.keys() - {"format", "native"} <= OUTPUT.keys()
