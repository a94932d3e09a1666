# One night's land surface temperature from GOES-16, with cloud gaps: the published models beside
# the default.
#
# The file is NOAA's, and free. It belongs in the public bucket noaa-goes16, under
# ABI-L2-LSTC/2019/230/03/ (browse https://noaa-goes16.s3.amazonaws.com/index.html).
# Save it in data/ at the top of the clone, or name another copy:
#
#   msss run configs/land-temperature.yaml --set inputs=PATH/TO/FILE.nc
title: GOES-16 land surface temperature, 2019-08-18 03:03 UTC
inputs: ../data/OR_ABI-L2-LSTC-M6_G16_s20192300301568_e20192300304341_c20192300305136.nc
variable: LST
region: conus
holdout: {kind: gaps, folds: 1}
models:
  new-prior: {unselected: zero, roots: 10, nu: 1}
  hyper-g: {unselected: zero, roots: 10, nu: 1, g_prior: hyper-g, split_prior: [1, 5], max_iter: 1000}
  default: {}
grid: {spacing_km: 4}
seed: 0
