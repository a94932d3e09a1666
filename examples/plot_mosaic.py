"""
A mosaic of tiles
=================

Tiles of one lattice give one cube, with no seam. The northeastern tile is absent on the third day,
and is filled. No tile covers the southwest, which stays empty. The data are synthetic.
"""

import msss

cube = msss.synthetic.cube(days=5, cloud=0.25).temperature
tiles = [
    cube[:, 40:, :60],
    cube[:, :40, 60:],
    cube[:, 40:, 60:].drop_isel(time=2),
]
result = msss.fill(tiles, random_state=0)  # or a glob, such as "MCD43A3.A2021*.hdf"
msss.plot(result, time=[1, 2]).show()
