"""One reader a format. Each describes a source as a catalog of variables."""

import pandas as pd
import xarray as xr

from msss.io import goes
from msss.io.formats.arrays import describe_dataset, describe_geotiff
from msss.io.formats.netcdf import describe_netcdf
from msss.io.formats.tables import describe_table, is_table
from msss.io.sources import short_name
from msss.io.variables import Catalog

Source = str | xr.Dataset | pd.DataFrame
# The endings by which a file is told from a variable's name, as a regular expression.
ENDINGS = (
    r"nc[34]?|cdf|netcdf|h[45]|he[245]|hdf[45]?|zarr/?|gri?b[12]?|g?tiff?"
    r"|csv|tsv|txt|dat|gz|bz2|xz|zip|parquet|pq|xls[xmb]?|ods"
)


def describe(source: Source) -> Catalog:
    """List what an input holds."""
    if isinstance(source, xr.Dataset):
        return goes.with_gsa_conventions(describe_dataset(source))
    if isinstance(source, pd.DataFrame) or is_table(source):
        return describe_table(source)
    if short_name(source).casefold().endswith((".tif", ".tiff")):
        return describe_geotiff(source)
    return goes.with_gsa_conventions(describe_netcdf(source))
