"""Maps side by side, with their colour scales."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, Colormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from msss.predict.metadata import percent
from msss.report.base_map import BaseMap, PlainMap
from msss.report.pictures import Dots, Picture
from msss.report.style import OUTLIER_COLOUR, Look, figure, letter
from msss.runtime.text import shortened

# Inches around the panels: for tick labels, a panel's title, the heading, and the colour bars.
_LEFT, _GAP, _ABOVE, _BELOW, _HEADING, _BARS, _LINE = 0.5, 0.12, 0.25, 0.2, 0.35, 0.62, 0.13
# Without its black end, in which differences are hard to see.
_WIDTH_COLOURS = mpl.colors.ListedColormap(mpl.colormaps["magma"](np.linspace(0.15, 1, 256)))
_SAMPLE = 200_000


@dataclass(frozen=True, eq=False)
class ColourScale:
    """A colour scale and its label."""

    label: str
    cmap: Colormap | str
    norm: Normalize

    @classmethod
    def spanning(cls, label: str, *groups: Sequence[Picture]) -> "ColourScale":
        """Span the middle 99% of each group's values, so that outliers do not wash out the map."""
        samples = [sample for group in groups if len(sample := _sample(group))]
        ends = [_middle(values) for values in samples or [np.empty(0)]]
        return cls(label, "viridis", Normalize(np.min(ends), np.max(ends)))

    @classmethod
    def widths(cls, units: str, level: float, pictures: Iterable[Picture]) -> "ColourScale":
        """Span the widths of intervals, logarithmically if they differ much."""
        values = _sample(pictures)
        low, high = _middle(values[values > 0])
        norm = LogNorm(low, high) if high > 4 * low else Normalize(low, high)
        return cls(
            with_units(f"Width of the {percent(level)} interval", units), _WIDTH_COLOURS, norm
        )

    @classmethod
    def errors(cls, label: str, pictures: Iterable[Picture]) -> "ColourScale":
        """Span errors alike on either side of zero."""
        reach = max(map(abs, _middle(_sample(pictures))))
        return cls(label, "RdBu_r", Normalize(-reach, reach))

    @classmethod
    def counting(cls, label: str, pictures: Iterable[Picture]) -> "ColourScale":
        """Give each whole number from 1 its own colour."""
        most = int(max(np.nanmax(picture.values, initial=2) for picture in pictures))
        colours = mpl.colormaps["YlGnBu"](np.linspace(0.06, 0.92, most))
        norm = BoundaryNorm(np.arange(most + 1) + 0.5, most)
        return cls(label, mpl.colors.ListedColormap(colours), norm)


@dataclass(frozen=True)
class Panel:
    """One map, with its title at the left and a remark at the right.

    `outliers` are the longitudes and latitudes of places to mark.
    """

    title: str
    picture: Picture
    scale: ColourScale
    remark: str = ""
    outliers: np.ndarray | None = None


def with_units(name: str, units: str | None) -> str:
    """Return a label with its units, of which a pure number has none."""
    return name if units in (None, "", "1") else f"{name} ({units})"


def draw_maps(
    frame: BaseMap | PlainMap,
    panels: Sequence[Panel],
    *,
    heading: str,
    note: str = "",
    columns: int | None = None,
    outlines: shapely.Geometry | None = None,
) -> Figure:
    """Return a figure of panels that share a frame, with each colour bar below its columns.

    `note` goes in the footer, and `outlines` (longitude and latitude) over every panel.
    """
    count = len(panels)
    columns = columns or (count if count <= 3 else math.ceil(math.sqrt(count)))
    rows = math.ceil(count / columns)
    tallest = 5.0 if rows < 3 else 3.2
    width = min({1: 6.8, 2: 5.0, 3: 4.2}.get(columns, 13 / columns), tallest / frame.aspect)
    height, block = width * frame.aspect, columns * (width + _GAP) - _GAP
    across = max(block + 2 * _LEFT, 7.0)
    footer = textwrap.wrap(f"{note} {frame.credit}".strip(), int(across * 18))
    foot = _BARS + _LINE * len(footer) + 0.04
    total = (across, _HEADING + rows * (_ABOVE + height) + _BELOW + foot)
    start, is_small = (across - block) / 2, columns > 3

    with figure(total) as canvas:

        def axes_at(*inches: float) -> Axes:
            return canvas.add_axes(tuple(np.divide(inches, total * 2)))

        spans: dict[ColourScale, set[int]] = {}
        for index, panel in enumerate(panels):
            row, column = divmod(index, columns)
            spans.setdefault(panel.scale, set()).add(column)
            bottom = total[1] - _HEADING - (row + 1) * (_ABOVE + height)
            axes = axes_at(start + column * (width + _GAP), bottom, width, height)
            _paint(axes, frame, panel, width * height)
            frame.draw(axes, weight=min(max(width, height) / 4.5, 1) ** 0.7)
            if outlines is not None and isinstance(frame, BaseMap):
                overlay = frame.path(outlines, geodesic=True)
                frame.stroke(axes, overlay, ec="white", lw=1.3)
                frame.stroke(axes, overlay, ec="#b0003a", lw=0.6)
            # Each tick is several artists, so those without a label are not made at all.
            if column or is_small:
                axes.set_yticks([])
            if index < count - columns or is_small:
                axes.set_xticks([])
            size = 7.5 if is_small else 9.5 if width > 3.3 else 8.5
            remark = shortened(panel.remark, 32)
            room = max(int(width * 125 / size) - len(remark), 24)
            title = shortened(f"{letter(index)} {panel.title}", room)
            axes.set_title(title, loc="left", size=size, pad=3.5, y=1)
            axes.set_title(remark, loc="right", size=size - 1.5, color="#555555", pad=3.5, y=1)

        for scale, used in spans.items():
            left, span = start + min(used) * (width + _GAP), len(used) * (width + _GAP) - _GAP
            length = min(4.2, span - 0.3) if len(spans) > 1 else 4.2
            bar = axes_at(left + (span - length) / 2, foot - 0.17, length, 0.12)
            _colour_bar(canvas, bar, scale, length, int((span if len(spans) > 1 else across) * 15))
        middle: Look = {"x": across / 2, "ha": "center", "transform": canvas.dpi_scale_trans}
        title = shortened(heading, int(across * 10.5))
        canvas.suptitle(title, y=total[1] - 0.25, va="baseline", size=11, **middle)
        canvas.text(y=0.05, s="\n".join(footer), va="bottom", size=7, color="#444444", **middle)
    return canvas


def _paint(axes: Axes, frame: BaseMap | PlainMap, panel: Panel, square_inches: float) -> None:
    picture = panel.picture
    colours: Look = {"cmap": panel.scale.cmap, "norm": panel.scale.norm}
    if isinstance(picture, Dots):
        area = float(np.clip(1500 * square_inches / max(len(picture.lon), 1), 2.5, 42))
        rim: Look = {"edgecolors": "#222222", "linewidths": 0.3 * (area > 12), "zorder": 2}
        x, y = frame.projection.forward(picture.lon, picture.lat)
        axes.scatter(x, y, area, picture.values, rasterized=area < 12, **rim, **colours)
    else:
        raster = frame.fitted(picture)
        left, bottom, right, top = raster.bounds
        # Colouring the cells once is several times quicker than matplotlib's resampling of values.
        image = ScalarMappable(**colours).to_rgba(np.ma.masked_invalid(raster.values), bytes=True)
        axes.imshow(image, extent=(left, right, bottom, top), interpolation="nearest")
    if panel.outliers is not None and (count := len(panel.outliers[0])):
        size = float(np.clip(60 / math.sqrt(count), 0.6, 7))
        look: Look = {"marker": "x", "mew": size / 6} if size > 2 else {"marker": "o", "mew": 0}
        xy = frame.projection.forward(*panel.outliers)
        axes.plot(*xy, ls="", ms=size, color=OUTLIER_COLOUR, rasterized=size < 2, zorder=3, **look)


def _colour_bar(canvas: Figure, axes: Axes, scale: ColourScale, inches: float, room: int) -> None:
    norm, counts = scale.norm, isinstance(scale.norm, BoundaryNorm)
    bar = canvas.colorbar(
        ScalarMappable(norm, scale.cmap),
        cax=axes,
        orientation="horizontal",
        extend="neither" if counts else "both",
    )
    bar.set_label(shortened(scale.label, max(room, 36)), labelpad=2)
    if counts:
        bar.set_ticks(list(range(1, bar.cmap.N + 1)))
    elif isinstance(norm, LogNorm):
        decades = np.ptp(np.log10(bar.mappable.get_clim()))
        subs = (1, 2, 3, 5, 7) if decades < 0.3 * inches else (1, 2, 5)
        bar.locator = LogLocator(subs=subs if decades < 0.7 * inches else (1,))
    else:
        bar.locator = mpl.ticker.MaxNLocator(max(round(1.6 * inches), 3), steps=[1, 2, 5, 10])
    bar.formatter = StrMethodFormatter("{x:.6g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(length=2, pad=2, labelsize=8)


def _sample(pictures: Iterable[Picture]) -> np.ndarray:
    parts = [picture.values[np.isfinite(picture.values)] for picture in pictures]
    step = sum(map(len, parts)) // _SAMPLE + 1
    return np.concatenate([np.empty(0), *(part[::step] for part in parts)])


def _middle(values: np.ndarray) -> tuple[float, float]:
    low, high = map(float, np.quantile(values if len(values) else [1.0], [0.005, 0.995]))
    if high - low <= 1e-6 * abs(high):
        half = abs(high) / 100 or 0.5
        return low - half, high + half
    return low, high
