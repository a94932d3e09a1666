"""The tables of Fontana and Sansó (2023), as printed."""

from io import StringIO

import pandas as pd


def _table(text: str) -> pd.DataFrame:
    return pd.read_csv(StringIO(text), sep=r"\s+", index_col=["prior", "n"])


# Their Tables 3 and 4. Shrinkage is -log10(1 + E[g]).
HINGE = _table("""
prior                  n  shrinkage   size  seconds     mse    crps
maruyama-george     1000     -2.680  17.20       56  1.4208  0.6389
maruyama-george     5000     -3.108  32.58      176  0.9452  0.4323
maruyama-george    10000     -3.369  35.64      273  0.9190  0.4262
maruyama-george    50000     -4.049  38.03     1217  0.8990  0.4068
maruyama-george   100000     -4.308  42.00     2737  0.8967  0.4081
maruyama-george   500000     -4.887  55.00    15266  0.8926  0.4005
maruyama-george  1000000     -5.095  67.86    40941  0.8913  0.4007
fontana-sanso       1000     -0.780  14.35       46  1.7355  0.8004
fontana-sanso       5000     -0.912  28.69      187  1.1798  0.6147
fontana-sanso      10000     -0.960  34.81      234  1.0802  0.5520
fontana-sanso      50000     -1.050  34.39     1049  1.0481  0.5384
fontana-sanso     100000     -1.092  42.03     2279  1.0135  0.5297
fontana-sanso     500000     -1.178  38.00    10875  0.9568  0.4828
fontana-sanso    1000000     -1.212  41.00    25396  0.9465  0.4750
""")

# Their Table 5.
TREE = _table("""
prior                n  seconds   size  depth    crps  mse_in     mse
hyper-g          10000     31.3   64.9   9.11  0.2479  0.9925  0.0400
hyper-g          50000    449.8   89.0  11.00  0.2375  0.9856  0.0105
hyper-g         100000    951.0  103.8  12.38  0.2340  0.9836  0.0077
hyper-g         500000    14704  133.7  14.01  0.2349  0.9833  0.0040
hyper-g        1000000    24642  150.8  14.00  0.2505  1.0185  0.0405
fontana-sanso    10000     21.4   58.2   8.92  0.2696  1.0438  0.0927
fontana-sanso    50000     75.6   44.0   5.00  0.2892  1.1005  0.1303
fontana-sanso   100000     94.6   40.5   4.00  0.3077  1.1422  0.1742
fontana-sanso   500000     2556   72.8  10.00  0.2480  1.0158  0.0323
fontana-sanso  1000000     5041   77.0  10.00  0.2592  1.0404  0.0587
""")

# Their Table 6, on 664,911 pixels of GOES albedo, under the names of the demo's models.
ALBEDO = {
    "hyper-g": {"hours": 193.31, "size": 1156, "depth": 8, "mse": 0.005553, "crps": 0.03744},
    "new-prior": {"hours": 28.09, "size": 264.9, "depth": 4, "mse": 0.012395, "crps": 0.07186},
}

# Their r for even prior odds and a false-positive rate of 0.05 at n = 10,000.
FLAT_R = 0.593
