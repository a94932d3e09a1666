"""The field's mean over each of some zones, with an interval from joint draws."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely
from scipy import sparse, special

from msss.errors import InputError
from msss.geo import Region
from msss.geo.zones import Zones
from msss.io.pixels import Locator, Tile, split, tile_size
from msss.io.remote.recent import in_use
from msss.io.tables.files import write_frame
from msss.model.mixture import MixturePredictive
from msss.predict import metadata
from msss.predict.domain import PlaceColumns, joined, narrow
from msss.predict.draws import batches
from msss.predict.field import FittedField
from msss.predict.observed_mask import SEEN
from msss.predict.options import OutputOptions
from msss.predict.outputs import level_column, require_table_name, time_column
from msss.predict.target import Block, Target
from msss.predict.times import seconds_to_nearest
from msss.predict.write import Outcome
from msss.predict.zone_weights import zone_weights
from msss.runtime import progress

DRAWS = 200
_ROWS_SHOWN = 300


class _ZoneSums:
    """For each zone at one time: its mapped `area`, and integrals over that."""

    def __init__(self, fitted: FittedField, time: str, n_zones: int) -> None:
        self._fitted, self._time = fitted, time
        self.area, self.mean, self.observed = np.zeros((3, n_zones))
        self.bounds, self.is_mixed = (-np.inf, np.inf), np.zeros(n_zones, bool)
        self._weights: list[sparse.csc_array] = []
        self._places: list[PlaceColumns] = []

    def add(self, block: Block, weights: sparse.csc_array) -> None:
        """Add a block's part of the integrals, and note the cells to draw at."""
        if (fit := self._fitted.fit.at(self._time)) is None:
            return
        wanted, at = block.cells.predictable(block.tile)
        narrow(wanted, at, np.diff(weights.indptr)[wanted.ravel()] > 0)
        if not wanted.any():
            return
        weights = weights[:, np.flatnonzero(wanted)]
        self.area += weights.sum(axis=1)
        new = fit.predictive(at)
        self.mean, self.bounds = self.mean + weights @ new.mean, (new.scale.low, new.scale.high)
        if isinstance(new, MixturePredictive):
            self.is_mixed |= weights[:, new.rows].sum(axis=1) > 0
        if mask := self._fitted.observed_masks.get(self._time):
            self.observed += weights @ mask.marks(mask.states() == SEEN, at["lon"], at["lat"])
        else:
            self.observed += np.nan
        self._weights.append(weights)
        self._places.append(at)

    def draws(self, rng: np.random.Generator, cells: int) -> np.ndarray:
        """Return the integrals of joint draws, a column each, on a grid of so many `cells`."""
        if not self._places:
            return np.zeros((len(self.area), DRAWS))
        weights, request = sparse.hstack(self._weights), (self._time, joined(self._places))
        # The batches go by the grid, so that a zone gets the same draws among any others.
        sizes = map(len, batches(DRAWS, cells))
        fields = (next(self._fitted.fit.draws([request], size, rng)) for size in sizes)
        return np.hstack([weights @ field for field in fields])


@progress.shown()
def zonal(fitted: FittedField, zones: Zones, target: Target, options: OutputOptions) -> Outcome:
    """Average the field over the cells of a target in each zone."""
    if options.draws:
        raise InputError("draws are for places and grids, not for zones. Leave one of them out.")
    if target.is_points or min(target.locator.grid.shape) < 2:
        raise InputError("Zonal means need a grid of at least 2 by 2 cells. Give another as like.")
    if (out := options.out) is not None:
        require_table_name(out)
        fitted.refuse_overwrite(out, target.origin, zones.file)
    sizes, seed = zones.square_km(), fitted.seed_or(options.draw_seed)
    tiles, weights = zip(*require_overlap(zones, target), strict=True)
    by_time, frames = target.blocks(fitted.domain, tiles), []
    is_normal = not fitted.fit.settings.transform
    gaps = seconds_to_nearest(fitted.seconds_with_data, target.timeline.seconds)
    reach = options.reach_seconds(fitted.fit.times)
    with in_use([target.origin]):
        for time, gap in zip(progress.track(target.times, "Averaging"), gaps, strict=True):
            sums = _ZoneSums(fitted, time.time, len(sizes))
            with progress.silent() if len(by_time) > 1 else progress.under("Averaging"):
                for block, in_zones in zip(by_time[time], weights, strict=True):
                    if gap <= reach:
                        sums.add(block, in_zones)
                rng = np.random.default_rng([seed, *time.time.encode()])
                draws = sums.draws(rng, tile_size(target.locator.window))
            frame = _summary(sums, draws, sizes, is_normal, options)
            frames.append(frame.assign(zone=[*zones.areas]))
    table = _in_order(frames, zones, target)
    if table["mean"].isna().all():
        raise _nowhere(zones)
    title = metadata.heading(metadata.at_times(fitted.description, target.timeline.labels))
    times = f" at {len(by_time):,} times" * (len(by_time) > 1)
    count, level = table.zone.nunique(), metadata.percent(options.interval)
    lines = [
        f"Averaged {title} over {count:,} zone{'s' * (count != 1)}{times}, with {level} intervals."
    ]
    lines += [note for note in fitted.fit.settings.design.notes if note.startswith("Maps show")]
    if out is None:
        lines.append(
            table.to_string(index=False, float_format="{:.5g}".format, max_rows=_ROWS_SHOWN)
        )
    else:
        write_frame(out, table, fitted.description.get("synthetic"))
        lines.append(f"Wrote {out}")
    return Outcome(table, "\n".join(lines))


def require_overlap(zones: Zones, target: Target) -> list[tuple[Tile, sparse.csc_array]]:
    """Return each tile of a grid that meets a zone, with its `zone_weights`. There must be one."""
    locator, sizes = target.locator, zones.square_km()
    work = ((tile, zone_weights(zones, sizes, locator, tile)) for tile in _tiles(locator, zones))
    if not (found := [(tile, weights) for tile, weights in work if weights.nnz]):
        raise _nowhere(zones)
    return found


def _nowhere(zones: Zones) -> InputError:
    return InputError(
        f"None of the zones ({zones.name}) lies where the model can predict. Check that they "
        "are in longitude and latitude, and that they meet the data or the region."
    )


def _tiles(locator: Locator, zones: Zones) -> list[Tile]:
    """Return the tiles of the part of a grid that may hold both the region and a zone."""
    box = shapely.box(*shapely.total_bounds([*zones.areas.values()]))
    sides = zip(locator.window, Locator(locator.grid, Region("zones", box)).window, strict=True)
    window = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in sides)
    tiles = split(window) if all(side.start < side.stop for side in window) else []
    return [*filter(locator.covers, tiles)]


def _summary(
    sums: _ZoneSums,
    draws: np.ndarray,
    sizes: np.ndarray,
    is_normal: bool,
    options: OutputOptions,
) -> pd.DataFrame:
    area = np.where(sums.area > 0, sums.area, np.nan)
    # The draws give the spread. Their centre is known exactly, but where a change is hidden,
    # moving them to it would move them off the states before and after.
    mean, draws = sums.mean / area, draws / area[:, None]
    draws += ((mean - draws.mean(axis=1)) * ~sums.is_mixed)[:, None]
    sd, tail = draws.std(axis=1, ddof=1), (1 - options.interval) / 2
    # Where the mean is normal, its sd is far steadier than the draws' tails.
    margin = special.stdtrit(DRAWS - 1, 1 - tail) * sd
    lower, upper = np.where(
        is_normal & ~sums.is_mixed,
        np.clip([mean - margin, mean + margin], *sums.bounds),
        np.quantile(draws, [tail, 1 - tail], axis=1, method="weibull"),
    )
    columns = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
    for name, threshold in options.thresholds.items():
        passes = draws < threshold if name.endswith("below") else draws > threshold
        columns[name] = np.where(np.isnan(mean), np.nan, passes.mean(axis=1))
    covered = np.minimum(sums.area / sizes, 1).round(2)
    return pd.DataFrame(
        columns
        | level_column(options.interval, len(mean))
        | {"observed_share": sums.observed / area, "covered_share": covered}
    )


def _in_order(frames: Sequence[pd.DataFrame], zones: Zones, target: Target) -> pd.DataFrame:
    """Join the times' tables as a series for each zone."""
    table, first = pd.concat(frames), ["zone"]
    if target.is_stacked:
        times = time_column(target.timeline).repeat(len(zones.areas))
        table, first = table.assign(time=times), ["zone", "time"]
    if zones.is_atlas:
        table = table[table.groupby("zone")["mean"].transform("count").to_numpy() > 0]
    table = table.sort_index(kind="stable").reset_index(drop=True)
    return table[[*first, *table.columns.drop(first)]]
