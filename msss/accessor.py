"""The `.msss` accessor of DataArrays and Datasets. Each method imports its work when it runs."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


class Accessor:
    """Call `msss.fill`, `msss.validate` or `msss.plot` on this xarray object."""

    def __init__(self, data: "xr.DataArray | xr.Dataset") -> None:
        self._data = data

    def fill(self, *args: Any, **options: Any) -> "xr.Dataset | pd.DataFrame | None":
        """Fill the gaps, with uncertainty. The arguments are those of `msss.fill`."""
        from msss.mapping.fill import fill

        return fill(self._data, *args, **options)

    def validate(self, *args: Any, **options: Any) -> "pd.DataFrame":
        """Hide some values, and score their filling. The arguments are those of `msss.validate`."""
        from msss.mapping.validate import validate

        return validate(self._data, *args, **options)

    def plot(self, *args: Any, **options: Any) -> "Figure":
        """Draw a result of `fill` or `predict`. The arguments are those of `msss.plot`."""
        from msss.report.plot import plot

        return plot(self._data, *args, **options)  # type: ignore[arg-type]


def register(xarray: ModuleType) -> None:
    """Give xarray's objects the accessor."""
    xarray.register_dataarray_accessor("msss")(Accessor)
    xarray.register_dataset_accessor("msss")(Accessor)
