"""
Your own file
=============

Download this program and give it a file, with the variable's name if the file holds several::

    python plot_your_own_file.py scene.nc LST

It takes NetCDF, HDF, GeoTIFF, GRIB, Zarr or a table with longitudes and latitudes, or a quoted
glob of them. Without arguments, it makes a synthetic file.
"""

import sys
import tempfile
from pathlib import Path

import msss

data = sys.argv[1:]
if not data:
    folder = tempfile.TemporaryDirectory()
    data = [Path(folder.name, "synthetic.nc"), "temperature"]
    msss.synthetic.scene(random_state=3).to_netcdf(data[0])

result = msss.fill(*data)
msss.plot(result).show()

# %%
# How far can the map be trusted? ``validate`` hides some observations under gaps like the file's
# own, and fills them. Coverage should be near 0.95.

print(msss.validate(*data).round(3))
