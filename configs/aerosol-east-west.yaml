# Aerosol optical depth from GOES-16 (East) and GOES-17 (West) in the same minute.
#
# The files are NOAA's, and free. They belong in the public buckets noaa-goes16 and noaa-goes17,
# under ABI-L2-AODC/2019/249/18/ (browse https://noaa-goes16.s3.amazonaws.com/index.html).
# Save them in data/ at the top of the clone, or name another folder:
#
#   msss run configs/aerosol-east-west.yaml --set 'inputs=FOLDER/OR_ABI-L2-AODC-*_s20192491826*.nc'
title: Aerosol optical depth from GOES-16 and GOES-17, 2019-09-06 18:27 UTC
inputs:
  - ../data/OR_ABI-L2-AODC-M6_G16_s20192491826095_e20192491828468_c20192491835127.nc
  - ../data/OR_ABI-L2-AODC-M6_G17_s20192491826196_e20192491828569_c20192491830494.nc
variable: AOD
region: conus
covariates: [satellite]  # an offset of West from East
holdout: {kind: gaps, folds: 1}
models:
  new-prior: {unselected: zero, roots: 10, nu: 1}
  hyper-g: {unselected: zero, roots: 10, nu: 1, g_prior: hyper-g, split_prior: [1, 5], max_iter: 1000}
  default: {}
grid: {spacing_km: 4}
seed: 0
