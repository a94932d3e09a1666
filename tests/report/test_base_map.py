import cartopy.io
import matplotlib
import numpy as np
import pytest
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import imread

from msss.geo import fitting_projection
from msss.geo.raster import Raster
from msss.report.base_map import BaseMap
from msss.report.panels import ColourScale, Panel, draw_maps
from msss.report.style import save

BOXES = {
    "conus": (-124, 25, -67, 49),
    "fiji": (170, -25, 190, -10),
    "arctic": (-180, 65, 179, 89),
    "world": (-179.5, -80, 179.5, 80),
    "indo-pacific": (30, -50, 290, 50),
}


def eastness(box):
    """A frame for a box, and a raster of sin(longitude) over it."""
    lon, lat = np.meshgrid(*np.linspace(box[:2], box[2:], 400).T)
    projection = fitting_projection(lon, lat)
    x, y = projection.forward(lon, lat)
    bounds = x.min(), y.min(), x.max(), y.max()
    x, y = np.meshgrid(np.linspace(x.min(), x.max(), 500), np.linspace(y.max(), y.min(), 500))
    values = np.sin(np.radians(projection.inverse(x, y)[0]))
    return BaseMap(projection, bounds), Raster(values, bounds, projection)


@pytest.mark.parametrize("box", BOXES.values(), ids=BOXES)
def test_values_and_lines_are_drawn_at_their_places(box):
    frame, raster = eastness(box)
    drawn = frame.fitted(raster)
    assert drawn.projection == frame.projection
    lon, lat = np.linspace(box[:2], box[2:], 9)[1:-2].T
    assert drawn.at(lon, lat) == pytest.approx(np.sin(np.radians(lon)), abs=0.04)

    line = frame.path(shapely.linestrings([lon[1], lon[1]], [lat[1], lat[2]]))
    start = np.array(frame.projection.forward(lon[1], lat[1]))
    assert line.vertices[0] == pytest.approx(start, abs=1000)


def test_a_short_line_across_180_degrees_stays_short():
    frame, _ = eastness(BOXES["fiji"])
    line = frame.path(shapely.LineString([(179.5, -17), (-179.5, -17)]), geodesic=True)
    assert np.ptp(line.vertices[:, 0]) == pytest.approx(106_400, rel=0.01)


def test_maps_need_no_download_and_ignore_the_users_matplotlib_settings(tmp_path, monkeypatch):
    monkeypatch.delattr(cartopy.io.Downloader, "path")
    frame, raster = eastness(BOXES["conus"])

    def drawn(name):
        panel = Panel(r"$\oops$", raster, ColourScale.spanning("$x_$", [raster]))
        save(draw_maps(frame, [panel], heading="$$"), tmp_path / name)
        return imread(tmp_path / name)

    plain = drawn("a.png")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.dpi": 50}):
        assert np.array_equal(drawn("b.png"), plain)


@pytest.mark.parametrize("value", np.linspace(0, 1, 5))
def test_a_border_stands_out_on_every_colour(value):
    frame, raster = eastness((-110, 36, -100, 42))
    scale = ColourScale("", "viridis", matplotlib.colors.Normalize(0, 1))
    panel = Panel("", Raster(np.full((500, 500), value), raster.bounds, raster.projection), scale)
    figure = draw_maps(frame, [panel], heading="")
    (canvas := FigureCanvasAgg(figure)).draw()
    # Where Colorado meets Kansas.
    x, y = figure.axes[0].transData.transform(frame.projection.forward(-102.045, 38.7)).astype(int)
    lightness = np.asarray(canvas.buffer_rgba())[-y, x - 8 : x + 8, :3] @ [0.3, 0.59, 0.11]
    assert np.ptp(lightness) > 50
