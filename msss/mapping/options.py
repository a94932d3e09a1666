"""The options that say how to fit, and the one way from them and some data to a fit."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from sklearn.base import clone

from msss.data.observations import BROAD
from msss.errors import InputError
from msss.fit.design import Design, zenith_rule
from msss.fit.settings import FitSettings
from msss.io.inputs import Data, Inputs, open_inputs
from msss.io.mosaic import with_mosaics
from msss.io.options import Ancillary, Options, ReadOptions
from msss.mapping.barriers import check_choice, find_barrier
from msss.mapping.covariate_scales import with_scales
from msss.model.estimator import MSSS
from msss.predict.domain import Domain
from msss.predict.field import FittedField
from msss.predict.options import OutputOptions, RandomState
from msss.runtime.cache import Cache
from msss.runtime.seeds import as_seed

Limits = tuple[float | None, float | None] | str
ViewAngle = float | Mapping[str, float | None]
#: The settings that also say what to read.
READ_SETTINGS = ("covariates", "region", "mask", "source")
#: The settings that override the model's, with the model's names for them.
MODEL_OVERRIDES = {"transform": "target_transform", "bounds": "bounds", "outliers": "outliers"}


@dataclass(eq=False, repr=False)
class Settings(Options):
    """The arguments of `msss.Mapper`, which explains them."""

    model: MSSS | None = None
    _: KW_ONLY
    covariates: Iterable[Ancillary] = ()
    region: object = None
    mask: Ancillary | None = None
    barriers: bool | str = "auto"
    source: str | bool = True
    reference: str | None = None
    view_zenith: ViewAngle | None = None
    transform: str | None = None
    bounds: Limits | None = None
    outliers: str | None = None
    across_time: bool = True
    random_state: RandomState = None


def packed(arguments: Mapping[str, object]) -> tuple[ReadOptions, Settings, OutputOptions]:
    """Sort some arguments of `msss.fill` into what to read, how to fit it and what to write."""
    return ReadOptions.among(arguments), Settings.among(arguments), OutputOptions.among(arguments)


def open_data(data: Data, read_options: ReadOptions, settings: Settings, **mode: Any) -> Inputs:
    """Check the settings, and open the data in some `mode` of `open_inputs`. No pixel is read."""
    _estimator(settings, 0).check_arguments()
    zenith_rule(settings.view_zenith)
    check_choice(settings.barriers)
    chosen = {name: getattr(settings, name) for name in READ_SETTINGS}
    return with_mosaics(open_inputs(data, replace(read_options, **chosen), **mode))


def fit_inputs(
    settings: Settings,
    inputs: Inputs,
    domain: Domain | None = None,
    cache: Cache | None = None,
    reports_tree: bool = False,
    only: Collection[str] | None = None,
) -> FittedField:
    """Fit what `open_data` gave. Work that is in the `cache` already is not done again.

    With `reports_tree`, the summaries describe the selected tree, which a default model must then
    search for. With `only` some times, the other dates just inform those.
    """
    names = [item.name for item in inputs.covariates]
    model, cache = _estimator(settings, seed_of(settings)), cache or Cache()
    domain = with_scales(domain or Domain.of(inputs), inputs, model, cache)
    names += [BROAD] * bool(domain.scales)
    design = Design(names, inputs.satellites, zenith_rule(settings.view_zenith))
    design.check()
    resolved = FitSettings(
        model, design, bool(settings.across_time), inputs.is_series, reports_tree
    )
    resolved = replace(resolved, sources=inputs.sources, reference=settings.reference)
    resolved = replace(resolved, barrier=find_barrier(settings.barriers, inputs, domain, resolved))
    return FittedField.of(inputs, resolved, domain, cache, only)


def seed_of(settings: Settings) -> int:
    """Return the seed that is given, or else the model's, or else a new one."""
    of_model = settings.model and settings.model.random_state
    return as_seed(of_model if settings.random_state is None else settings.random_state)


def _estimator(settings: Settings, seed: int) -> MSSS:
    if not isinstance(settings.model, MSSS | None):
        raise InputError(f"model is {settings.model!r}. Give an msss.MSSS, and the data to fit.")
    model = MSSS() if settings.model is None else clone(settings.model)
    if model.n_dims not in (None, 2):
        raise InputError(f"n_dims is {model.n_dims!r}, but a map has two dimensions.")
    given = {argument: getattr(settings, name) for name, argument in MODEL_OVERRIDES.items()}
    if isinstance(settings.bounds, str) and settings.bounds.casefold() == "none":
        given["bounds"] = None, None
    chosen = {name: value for name, value in given.items() if value is not None}
    return model.set_params(**chosen, random_state=seed)
