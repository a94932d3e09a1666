import codecs
from pathlib import Path

import pytest

from msss import MSSS, InputError
from msss.cli.config import Config
from msss.cli.config_file import MAX_CONFIG_BYTES, load_config

ROOT = Path(__file__).parents[2]
CLEAN = """\
inputs: [a.nc]
title: Température
keep: {min: -0.5, max: 0.001}
region: [-100, 30, -90, 40]
holdout: {kind: blocks, refit: false}
models:
  tree: {unselected: zero, max_iter: 1000}
  default: {}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        path = tmp_path / "run.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path, overrides)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        f"# a title\n---\n\n{CLEAN}\n\n",
        CLEAN.replace("0.001", "1e-3").replace("-0.5", "-.5").replace("1000", "1e3"),
        CLEAN.replace("0.001", "'0.001'").replace("false", "no"),
        CLEAN.replace("[a.nc]", "a.nc").replace("default: {}", "default:"),
        CLEAN.replace("blocks", "Blocks").replace("zero", "ZERO") + "seed:\ngrid:\n",
    ],
)
def test_a_config_as_people_save_it_equals_the_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("regoin: conus", "Unknown key 'regoin'. Did you mean 'region'"),
        ("models: {a: {root: 3}}", "models.a: Unknown key 'root'. Did you mean 'roots'"),
        ("covariates: [{file: a, varible: z}]", "covariates.0: .* Did you mean 'variable'"),
        ("covariates: [{variable: z}]", "`covariates.0.file` is missing"),
        ("holdout: {kind: block}", "holdout.kind 'block'. Did you mean 'blocks'"),
        ("holdout: {fraction: 10}", "holdout.fraction is 10, but should be less than 1"),
        ("seed: 1\nseed: 2", "line 3: the key 'seed' is already given on line 2"),
        ("models: {a: {}, a: {}}", "the key 'a' is already given"),
        ("models: {1: {}, '1': {}}", "the key '1' is already given"),
        ("seed: true", "seed: Give a number, not true"),
        ("keep:\n  max: 0,5", "keep.max is '0,5', but should be a number, with a decimal point"),
        ("keep: {max: .nan}", "keep.max is nan, but should be a finite number"),
        ("region: [1, 2, 3]", r"region is \[1, 2, 3\], but should be"),
        ("view_zenith: {angle: 3, satellite: 4}", "either `angle` or `satellite`"),
        ("grid:\n\tspacing_km: 3", "line 3 is not valid YAML.*indent with spaces"),
        ("seed:\u00a01\ntitle: a", "no-break spaces"),
        ("title: !!python/name:os.getcwd", "not valid YAML"),
        ("title: &a [*a]", "limit of 100,000 values"),
        ("title:\n" + "- " * 3000, "nested too deeply"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(InputError, match=f"run.yaml.*{message}"):
        load(f"inputs: a.nc\n{text}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no keys"),
        ("seed: 1", "`inputs` is missing"),
        (b"PK\x03\x04", "not plain text"),
        (b"\x89HDF\r\n", "is a NetCDF file"),
        ("#" * (MAX_CONFIG_BYTES + 1), "limit of 1,000,000 bytes"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_config_is_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_aliases_may_share_settings_but_not_explode(load):
    shared = "inputs: a\nmodels:\n  a: &a {roots: 3}\n  b: {<<: *a, nu: 1}\n  c: *a\n"
    config = load(shared, "models.c.roots=5")
    assert [model.roots for model in config.models.values()] == [3, 3, 5]
    doubling = "".join(f"k{i + 1}: &k{i + 1} {{<<: [*k{i}, *k{i}]}}\n" for i in range(40))
    with pytest.raises(InputError, match="limit"):
        load("k0: &k0 {a: 1}\n" + doubling)


def test_set_changes_and_adds_keys(load):
    config = load(
        CLEAN, "keep.max=2", "grid.spacing_km=8", "models.tree.split_prior=[1, 5]", "region="
    )
    assert (config.keep.min, config.keep.max, config.grid.spacing_km) == (-0.5, 2, 8)
    assert config.models["tree"].split_prior == (1, 5)
    assert config.region is None
    assert load("inputs: a\nholdout: blocks", "holdout.fraction=0.2").holdout.kind == "blocks"
    with pytest.raises(InputError, match="is not KEY=VALUE"):
        load(CLEAN, "seed")
    with pytest.raises(InputError, match=r"--set: grid: Unknown key 'spacing'"):
        load(CLEAN, "grid.spacing=8")


@pytest.mark.parametrize("spec", ["dem.tif", "DEM.TIFF:band_1", "dem.parquet:z"])
def test_a_side_file_of_any_format_starts_at_the_config(load, tmp_path, spec):
    options = load(f"inputs: a.nc\ncovariates: ['{spec}']\nmask: '{spec}'").read_options()
    assert [*options["covariates"], options["mask"]] == [f"{tmp_path}/{spec}"] * 2


def test_paths_start_at_the_file_but_those_of_set_at_the_working_folder(load, tmp_path):
    text = "inputs: a.nc\nregion: r.geojson\ncovariates: [height, 'dem.nc:z', {file: b.nc}]"
    options = load(text).read_options()
    assert options["region"] == str(tmp_path / "r.geojson")
    assert options["covariates"] == ["height", f"{tmp_path}/dem.nc:z", {"file": f"{tmp_path}/b.nc"}]
    assert load(text, "inputs=c.nc").inputs == [str(Path.cwd() / "c.nc")]


def test_a_model_inherits_the_transform_unless_it_has_its_own(load):
    config = load(
        "inputs: a\ntransform: log\nmodels: {a: , b: {transform: none}, c: {transform: logit}}"
    )
    assert [config.model_arguments(name)["target_transform"] for name in "abc"] == [
        "log",
        "none",
        "logit",
    ]


def test_a_model_takes_every_argument_of_the_estimator(load):
    arguments = MSSS().get_params()
    written = {name.removeprefix("target_"): value for name, value in arguments.items()}
    config = Config(inputs="a", models={"a": written})
    assert MSSS(**config.model_arguments("a")).get_params() == arguments
    config = load("inputs: a\nmodels: {a: {unselected: Zero, max_iter: 1e3, roots: '4'}}")
    model = MSSS(**config.model_arguments("a"))
    model.check_arguments()
    assert (model.unselected, model.max_iter, model.roots) == ("zero", 1000, 4)


def test_the_resolved_config_keeps_secrets_out_and_loads_again(load):
    config = load(CLEAN, "inputs=https://me:password@127.0.0.1/a.nc?token=1")
    assert config.resolved()["inputs"] == ["https://127.0.0.1/a.nc"]
    assert Config(**load(CLEAN).resolved()).model_dump() == load(CLEAN).model_dump()


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_show_the_default_beside_the_published_models(path):
    config = load_config(path)
    models = [MSSS(**config.model_arguments(name)) for name in config.models]
    for model in models:
        model.check_arguments()
    published = [] if path.stem in ("albedo-series", "modis-albedo") else ["zero", "zero"]
    assert [model.unselected for model in models] == [*published, "shrink"]
