# A series of daily MODIS albedo at 500 m, with each day's gaps filled from the other days.
#
# The input is NASA's MCD43A1 product, as AppEEARS (https://appeears.earthdatacloud.nasa.gov)
# delivers it for an area and a range of dates: one NetCDF file. It is free, with an account.
#
#   msss run configs/albedo-series.yaml --set inputs=PATH/TO/MCD43A1.006_aid0001.nc
#
# A glob of daily files serves as well. When a file is added, run again: only the days that it can
# inform are fitted afresh.
title: MODIS shortwave albedo, isotropic parameter
inputs: MCD43A1*.nc
variable: BRDF_Albedo_Parameters_shortwave
level: 0  # the first of the three BRDF parameters
models:
  default: {bounds: [0, 1]}
grid: native
seed: 0
