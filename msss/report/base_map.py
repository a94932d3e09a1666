"""What every panel of a figure shares: an equal-area plane, borders and a graticule.

Lines are projected once, then drawn on plain axes, which is many times quicker than a map axes
for each panel and never reaches for the network.
"""

import cartopy.crs as ccrs
import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from msss.geo import Projection, borders, wrap_longitude
from msss.geo.raster import Bounds, Raster, longer_side

BACKGROUND = "#e4e4e4"
_MARGIN = 0.015
_WORLD_PIXELS, _SEGMENTS = 1400, 300
# The parts of red, green and blue in lightness, and the lightness below which white shows better.
_LUMA, _DARK = np.array([0.30, 0.59, 0.11]) / 255, 0.44
_STRAIGHT, _GEODESIC = ccrs.PlateCarree(), ccrs.Geodetic()


class _Window(ccrs.Projection):
    """Any projected system as a cartopy projection that ends at a rectangle."""

    def __init__(self, projection: Projection, bounds: Bounds) -> None:
        super().__init__(projection.crs)
        left, bottom, right, top = bounds
        self.bounds = (left, right, bottom, top)
        self.threshold = max(right - left, top - bottom) / 1000


class BaseMap:
    """The base map for a rectangle of a projection. Longitude/latitude shows as Equal Earth."""

    def __init__(self, projection: Projection, bounds: Bounds) -> None:
        if projection.is_geographic:
            self._plane = ccrs.EqualEarth(projection.center_lon)
            self.projection = Projection(self._plane, projection.center_lon)
            lon, lat = _lattice(bounds, 181, 181)
            half_turn = (lon - projection.center_lon).clip(-179.999, 179.999)
            x, y = self.projection.forward(projection.center_lon + half_turn, lat.clip(-90, 90))
            self.bounds = _padded((x.min(), y.min(), x.max(), y.max()))
        else:
            self.projection, self.bounds = projection, _padded(bounds)
            self._plane = _Window(projection, self.bounds)
        self._is_world = projection.is_geographic
        self._edge = shapely.Polygon(self._plane.boundary) & shapely.box(*self.bounds)
        self._pixel_places: tuple[np.ndarray, np.ndarray] | None = None

        window = self._window()
        self._graticule, self._ticks = self._lay_graticule(window)
        lines = shapely.multilinestrings(_lines([borders.coastlines(), borders.countries()]))
        is_wide = self.bounds[2] - self.bounds[0] > 1.2e7
        layers = [(lines, 0.35)] if is_wide else [(_state_lines(), 0.35), (lines, 0.5)]
        self._borders = [(self.path(_near(layer, window)), width) for layer, width in layers]

    @property
    def aspect(self) -> float:
        """Height over width."""
        left, bottom, right, top = self.bounds
        return (top - bottom) / (right - left)

    @property
    def credit(self) -> str:
        """The projection and the borders' sources, for a caption."""
        operation = self.projection.crs.coordinate_operation
        name = operation.method_name if operation else self.projection.crs.name
        return f"{name} projection. {borders.CREDIT}."

    def path(self, lines: shapely.Geometry, geodesic: bool = False) -> Path:
        """Project lines given in longitude and latitude, and cut them at the map's edge.

        With `geodesic`, each segment takes the short way round, also across 180 degrees.
        """
        step = longer_side(self.bounds) / _SEGMENTS
        return _as_path(shapely.segmentize(self._project(lines, geodesic), step))

    def fitted(self, raster: Raster) -> Raster:
        """Return a raster in the map's projection."""
        if raster.projection is self.projection or (
            not self._is_world and raster.projection.crs == self.projection.crs
        ):
            return raster
        if self._pixel_places is None:
            columns = round(_WORLD_PIXELS / max(self.aspect, 1))
            x, y = _lattice(self.bounds, columns, max(round(columns * self.aspect), 2))
            self._pixel_places = self.projection.inverse(x, y)
        return Raster(raster.at(*self._pixel_places), self.bounds, self.projection)

    def draw(self, axes: Axes, weight: float = 1.0) -> None:
        """Draw the base map around the axes' images, with lines of a relative `weight`."""
        edge = PathPatch(_as_path(self._edge.boundary), fc=BACKGROUND, ec="none", zorder=-1)
        axes.add_artist(edge)
        for image in axes.images if self._is_world else ():
            image.set_clip_path(edge)
        self.stroke(axes, self._graticule, ec="#00000030", lw=0.3 * weight)
        for lines, width in self._borders:
            # No one colour shows on all others, so a line is white on dark and black on light.
            on_dark = _is_dark(axes, np.asarray(lines.vertices))
            self.stroke(axes, _segments(lines, on_dark), ec="#ffffffd8", lw=width * weight)
            self.stroke(axes, _segments(lines, ~on_dark), ec="#000000e0", lw=width * weight)
        self.stroke(axes, edge.get_path(), ec="#444444", lw=0.6, clip_on=False)

        left, bottom, right, top = self.bounds
        for axis, ticks in zip((axes.xaxis, axes.yaxis), self._ticks, strict=True):
            axis.set_ticks(list(ticks), list(ticks.values()))
        axes.set(xlim=(left, right), ylim=(bottom, top), frame_on=False, aspect="auto")
        axes.tick_params(length=0, labelsize=7, labelcolor="#444444", pad=2)

    @staticmethod
    def stroke(axes: Axes, path: Path, **style: object) -> None:
        """Draw the lines of a `path`."""
        axes.add_artist(PathPatch(path, fill=False, joinstyle="round", **style))

    def _project(self, lines: shapely.Geometry, geodesic: bool = False) -> shapely.Geometry:
        parts = _lines(lines)
        if not len(parts):
            return shapely.MultiLineString()
        source = _GEODESIC if geodesic else _STRAIGHT
        projected = self._plane.project_geometry(shapely.multilinestrings(parts), source)
        return shapely.clip_by_rect(projected, *self.bounds)

    def _window(self) -> Bounds:
        """Return the longitudes (unwrapped about the centre) and latitudes in view."""
        center = self.projection.center_lon
        lon, lat = self.projection.inverse(*_lattice(self.bounds, 60, 60))
        lon = wrap_longitude(lon, center)
        if self._is_world or np.isnan(lon).any():
            return center - 180, -90, center + 180, 90
        if np.ptp(lon) > 330:  # a pole is in view
            south, north = (lat.min(), 90) if lat.mean() > 0 else (-90, lat.max())
            return center - 180, south, center + 180, north
        return lon.min(), lat.min(), lon.max(), lat.max()

    def _lay_graticule(self, window: Bounds) -> tuple[Path, list[dict[float, str]]]:
        """Return the meridians and parallels, and their labels along the bottom and left."""
        west, south, east, north = window
        along, lines = np.linspace(0, 1, 90), []
        ticks: list[dict[float, str]] = [{}, {}]
        for axis, (low, high) in enumerate([(west, east), (south, north)]):
            locator = MaxNLocator(
                7 - axis, steps=[1, 3, 6, 10] if high - low > 90 else [1, 2, 5, 10]
            )
            for degrees in locator.tick_values(low, high):
                if not low < degrees < high:
                    continue
                lon = degrees if axis == 0 else west + along * (east - west)
                lat = degrees if axis == 1 else south + along * (north - south)
                line = self._project(shapely.linestrings(*np.broadcast_arrays(lon, lat)))
                lines.append(line)
                points = shapely.get_coordinates(line)
                if len(points):
                    end = points[np.argmin(points[:, 1 - axis])]
                    reach = 0.01 * (self.bounds[3 - axis] - self.bounds[1 - axis])
                    # A label in a corner would run into the next panel's.
                    share = (end[axis] - self.bounds[axis]) / np.ptp(self.bounds[axis::2])
                    is_on_edge = end[1 - axis] < self.bounds[1 - axis] + reach
                    if is_on_edge and 0.04 < share < 0.96 and not self._is_world:
                        ticks[axis][end[axis]] = degrees_text(degrees, axis)
        return _as_path(shapely.GeometryCollection(lines)), ticks


class PlainMap:
    """Plain axes in place of a base map, for an array that does not say where it lies."""

    def __init__(self, projection: Projection, bounds: Bounds, names: tuple[str, str]) -> None:
        self.projection, self.bounds = projection, bounds
        self.credit = f"Across: {names[0]}. Up: {names[1]}."
        # The two axes may have different units, so a sliver is stretched.
        self.aspect = float(np.clip((bounds[3] - bounds[1]) / (bounds[2] - bounds[0]), 0.3, 1.6))

    def fitted(self, raster: Raster) -> Raster:
        """Return a raster as it is."""
        return raster

    def draw(self, axes: Axes, weight: float = 1.0) -> None:
        """Draw plain axes."""
        axes.set(xlim=self.bounds[::2], ylim=self.bounds[1::2], facecolor=BACKGROUND, aspect="auto")
        axes.spines[:].set_visible(True)
        axes.locator_params(nbins=5)
        axes.tick_params(length=2, labelsize=7, labelcolor="#444444", pad=2)


def _is_dark(axes: Axes, points: np.ndarray) -> np.ndarray:
    """Mark the points where the axes' image, of RGBA bytes, is dark and has values all round."""
    if not axes.images:
        return np.zeros(len(points), bool)
    pixels = np.asarray(axes.images[0].get_array())
    left, right, bottom, top = axes.images[0].get_extent()
    size = np.array(pixels.shape[1::-1])
    at = np.floor((points - (left, top)) / (right - left, bottom - top) * size).astype(int)
    colours = pixels[tuple(at.clip(0, size - 1).T[::-1])]
    is_dark = colours[:, :3] @ _LUMA < _DARK
    # A coast that runs along the edge of the values would flicker, so there it stays black.
    for shift in max(size.max() // _SEGMENTS, 1) * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]):
        near = (at + shift).clip(0, size - 1)
        is_dark &= (near == at + shift).all(axis=1) & (pixels[near[:, 1], near[:, 0], 3] > 0)
    return is_dark & (colours[:, 3] > 0)


def _segments(lines: Path, chosen: np.ndarray) -> Path:
    """Return the segments of a path that end at the chosen vertices."""
    is_end = chosen & (lines.codes == Path.LINETO)
    needed, codes = is_end | np.roll(is_end, -1), np.where(is_end, Path.LINETO, Path.MOVETO)
    return Path(np.compress(needed, lines.vertices, 0), codes[needed])


def _state_lines() -> shapely.Geometry:
    # Neither the coasts nor the borders between states hold the shores of the Great Lakes.
    shores = shapely.clip_by_rect(borders.conus().boundary, -92.3, 41.3, -76.0, 48.0)
    return shapely.multilinestrings(_lines([borders.states(), shores]))


def degrees_text(value: float, axis: int, decimals: int = 6) -> str:
    """Write a longitude (`axis` 0) or a latitude (1) with its hemisphere."""
    value = round(float(wrap_longitude(value)), decimals)
    side = "" if value in (0, -180) else ("EW", "NS")[axis][value < 0]
    return f"{abs(value):.9g}°{side}"


def _padded(bounds: Bounds) -> Bounds:
    """Add a margin, and widen a sliver until it makes a readable panel."""
    left, bottom, right, top = bounds
    x, y, width, height = (left + right) / 2, (bottom + top) / 2, right - left, top - bottom
    margin = _MARGIN * max(width, height)
    half_x, half_y = max(width, height / 1.6) / 2 + margin, max(height, width / 4) / 2 + margin
    return x - half_x, y - half_y, x + half_x, y + half_y


def _lattice(bounds: Bounds, columns: int, rows: int) -> list[np.ndarray]:
    left, bottom, right, top = bounds
    return list(np.meshgrid(np.linspace(left, right, columns), np.linspace(top, bottom, rows)))


def _near(lines: shapely.Geometry, window: Bounds) -> shapely.Geometry:
    """Keep the lines in or near a window, which may reach across 180 degrees."""
    west, south, east, north = window
    if east - west > 350:
        return shapely.clip_by_rect(lines, -181, south - 1, 181, north + 1)
    pieces = [
        shapely.clip_by_rect(lines, west - 1 + turn, south - 1, east + 1 + turn, north + 1)
        for turn in (-360, 0, 360)
    ]
    return shapely.GeometryCollection(pieces)


def _lines(geometry: object) -> np.ndarray:
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return parts[shapely.length(parts) > 0]


def _as_path(lines: shapely.Geometry) -> Path:
    vertices, line = shapely.get_coordinates(_lines(lines), return_index=True)
    return Path(vertices, np.where(np.diff(line, prepend=-1), Path.MOVETO, Path.LINETO))
