"""Maps side by side on one colour scale."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import shapely
from matplotlib.colors import BoundaryNorm, LogNorm, Normalize
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from msss.geo import borders
from msss.geo.raster import Raster
from msss.report.base_map import BaseMap
from msss.report.style import figure, shortened

# Inches around the panels: for tick labels, a panel's title, the heading, and the colour bar.
_LEFT, _GAP, _ABOVE, _BELOW, _HEADING, _FOOT = 0.5, 0.12, 0.25, 0.2, 0.35, 0.78

# Without its darkest end, on which borders would vanish.
WIDTH_COLOURS = mpl.colors.ListedColormap(mpl.colormaps["magma"](np.linspace(0.2, 1, 256)))


@dataclass(frozen=True)
class Panel:
    """One map, with its title at the left and a remark at the right."""

    title: str
    raster: Raster
    remark: str = ""


@dataclass(frozen=True)
class ColourScale:
    """A colour scale and its label."""

    label: str
    cmap: Any
    norm: Normalize

    @classmethod
    def spanning(
        cls, label: str, rasters: Iterable[Raster], cmap: Any = "viridis", log: bool = False
    ) -> "ColourScale":
        """Span the middle 99% of the rasters' values, so that outliers do not wash out the map.

        With `log`, a wide range gets a logarithmic scale.
        """
        values = np.concatenate([raster.values.ravel() for raster in rasters])
        values = values[np.isfinite(values) & ((values > 0) | (not log))]
        sample = values[:: len(values) // 200_000 + 1] if len(values) else [1.0]
        low, high = map(float, np.quantile(sample, [0.005, 0.995]))
        if high - low <= 1e-6 * abs(high):
            half = abs(high) / 100 or 0.5
            low, high = low - half, high + half
        if log and high > 4 * low:
            return cls(label, cmap, LogNorm(low, high))
        return cls(label, cmap, Normalize(low, high))

    @classmethod
    def counting(cls, label: str, rasters: Iterable[Raster]) -> "ColourScale":
        """Give each whole number from 1 a colour of its own."""
        most = int(max(np.nanmax(raster.values, initial=2) for raster in rasters))
        colours = mpl.colormaps["YlGnBu"](np.linspace(0.06, 0.92, most))
        norm = BoundaryNorm(np.arange(most + 1) + 0.5, most)
        return cls(label, mpl.colors.ListedColormap(colours), norm)


def draw_maps(
    path: Path,
    frame: BaseMap,
    panels: Sequence[Panel],
    scale: ColourScale,
    *,
    heading: str,
    note: str = "",
    outlines: shapely.Geometry | None = None,
) -> None:
    """Write a figure of panels that share a frame and a scale.

    `note` goes in the footer, and `outlines` (longitude and latitude) over every panel.
    """
    count = len(panels)
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width = min({1: 6.8, 2: 5.0, 3: 4.2}.get(columns, 13 / columns), 5.0 / frame.aspect)
    height = width * frame.aspect
    block = columns * (width + _GAP) - _GAP
    total = (max(block + 2 * _LEFT, 7.0), _HEADING + rows * (_ABOVE + height) + _BELOW + _FOOT)
    start = (total[0] - block) / 2
    overlay = None if outlines is None else frame.path(outlines, geodesic=True)

    with figure(path, total) as canvas:

        def axes_at(*inches: float) -> Any:
            return canvas.add_axes(tuple(np.divide(inches, total * 2)))

        for index, panel in enumerate(panels):
            row, column = divmod(index, columns)
            bottom = total[1] - _HEADING - (row + 1) * (_ABOVE + height)
            axes = axes_at(start + column * (width + _GAP), bottom, width, height)
            image = frame.draw(axes, panel.raster, cmap=scale.cmap, norm=scale.norm)
            if overlay is not None:
                frame.stroke(axes, overlay, ec="white", lw=1.3)
                frame.stroke(axes, overlay, ec="#b0003a", lw=0.6)
            small = columns > 3
            axes.tick_params(
                labelleft=column == 0 and not small,
                labelbottom=index >= count - columns and not small,
            )
            room = max(int(width * 13) - len(panel.remark), 16)
            above = {"transform": axes.transAxes, "y": 1 + 0.05 / height}
            axes.text(0, s=shortened(panel.title, room), size=8 if small else 9.5, **above)
            axes.text(1, s=panel.remark, ha="right", size=8, color="#555555", **above)

        _colour_bar(canvas, image, axes_at(total[0] / 2 - 2.1, _FOOT - 0.17, 4.2, 0.12), scale)
        inches = canvas.dpi_scale_trans
        title = shortened(heading, int(total[0] * 10.5))
        canvas.text(total[0] / 2, total[1] - 0.25, title, ha="center", size=11, transform=inches)
        footer = f"{note} {frame.name} projection. {borders.CREDIT}.".strip()
        canvas.text(
            total[0] / 2, 0.06, footer, ha="center", size=6, color="#555555", transform=inches
        )


def _colour_bar(canvas: Any, image: Any, axes: Any, scale: ColourScale) -> None:
    counts = isinstance(scale.norm, BoundaryNorm)
    bar = canvas.colorbar(
        image, cax=axes, orientation="horizontal", extend="neither" if counts else "both"
    )
    bar.set_label(shortened(scale.label, 100), labelpad=2)
    if counts:
        bar.set_ticks(np.arange(1, scale.cmap.N + 1))
    elif isinstance(scale.norm, LogNorm):
        decades = np.ptp(np.log10(image.get_clim()))
        bar.locator = LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    else:
        bar.locator = mpl.ticker.MaxNLocator(7, steps=[1, 2, 5, 10])
    bar.formatter = FuncFormatter(lambda value, _: f"{value:.6g}".replace("-", "−"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(length=2, pad=2, labelsize=8)
