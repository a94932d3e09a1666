"""How a field is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sklearn.base import clone

from msss.data.bounds import lower_limit, may_be_positive, natural_bounds
from msss.data.observations import Observations
from msss.data.sources import Source
from msss.errors import InputError
from msss.fit.barriers.barrier import Barrier
from msss.fit.design import Design
from msss.model.estimator import MSSS
from msss.runtime.records import Record

#: How the reason starts, for an epoch that does not suit the log scale that was chosen.
BELOW_FLOOR = "The field was fitted in logs"


@dataclass(frozen=True, eq=False)
class FitSettings:
    """How epochs are fitted: with a seeded `model`, and perhaps `across_time`.

    A default model searches its tree only if the summaries are to report it. With a `log_floor`,
    the data chose to be fitted as log(value - floor), and the model's transform says so too.
    The map is at the level of the `reference`, which names one of the epochs' `sources`.
    """

    model: MSSS
    design: Design
    across_time: bool
    is_series: bool
    reports_tree: bool = False
    log_floor: float | None = None
    sources: Sequence[Source] = ()
    reference: str | None = None
    barrier: Barrier = field(default_factory=Barrier)

    @property
    def transform(self) -> str | None:
        """The transform in force, given or chosen."""
        return None if self.model.target_transform == "none" else self.model.target_transform

    def may_choose_scale(self, description: Mapping[str, Any]) -> bool:
        """Return whether logs may be chosen. The published model is always fitted as asked."""
        model = self.model
        is_open = model.bounds is not None and model.bounds[0] is None
        is_free = model.unselected == "shrink" and model.target_transform is None
        return is_free and not is_open and may_be_positive(description)

    def floor_of(self, description: Mapping[str, Any], obs: Observations) -> float | None:
        """Return the lower limit of some observations, given or natural, if they have one."""
        return self.model.bounds[0] if self.model.bounds else lower_limit(description, obs)

    def in_logs(self, floor: float) -> "FitSettings":
        """Return the settings for a field that is fitted in logs above a floor."""
        return replace(
            self, model=clone(self.model).set_params(target_transform="log"), log_floor=floor
        )

    def admitted(self, description: Mapping[str, Any], obs: Observations) -> Observations:
        """Return observations with any strays below a `log_floor` moved onto it."""
        if self.log_floor is None or obs.counts.low >= self.log_floor:
            return obs
        if (floor := self.floor_of(description, obs)) is None or floor < self.log_floor:
            raise InputError(
                f"{BELOW_FLOOR}, but these values go down to {obs.counts.low:g}. "
                'Fit all the dates again with transform="none".'
            )
        return replace(
            obs, columns=obs.columns | {"value": obs.columns["value"].clip(self.log_floor)}
        )

    @property
    def may_borrow(self) -> bool:
        """Whether epochs may inform each other. Those of the published model never do."""
        return self.across_time and self.model.unselected == "shrink"

    def model_for(self, description: Mapping[str, Any], obs: Observations) -> MSSS:
        """Return a copy of the model, with the quantity's natural bounds unless it has some."""
        bounds = self.model.bounds or natural_bounds(description, obs)
        if self.log_floor is not None:
            bounds = self.log_floor, bounds[1] if bounds else None
        return clone(self.model).set_params(bounds=bounds)

    def cache_key(self) -> list[Record | bool]:
        """Return, as plain values, all that bears on a fit."""
        floor = {} if self.log_floor is None else {"log_floor": self.log_floor}
        arguments = self.model.plain_arguments() | floor | self.barrier.cache_key()
        return [arguments, self.design.to_record(), self.reports_tree]
