# The albedo study of Fontana and Sansó (2023): their prior beside hyper-g, and our default.
#
# It needs the study's two GOES Surface Albedo files, for day 181 of 2000, which do not come with
# msss. They belong to NOAA's Global Surface Albedo record. With the files in a folder of yours:
#
#   msss run configs/published-albedo.yaml --set 'inputs=FOLDER/GSA_AlbedoProd_GOES_*_2000_181.nc'
#
# `msss demo` runs the same models on a synthetic scene in the same layout.
inputs:
  - ../data/GSA_AlbedoProd_GOES_075_VIS02_2000_181.nc
  - ../data/GSA_AlbedoProd_GOES_135_VIS02_2000_181.nc
variable: BHRiso
keep: {max: 0.5}
region: conus
covariates: [view_zenith]
holdout: {kind: random, fraction: 0.1}
models:
  new-prior: {unselected: zero, roots: 10, nu: 1}
  hyper-g: {unselected: zero, roots: 10, nu: 1, g_prior: hyper-g, split_prior: [1, 5], max_iter: 1000}
  default: {}
grid: {spacing_km: 4}
seed: 0
