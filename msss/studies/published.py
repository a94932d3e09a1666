"""The tables of Fontana and Sansó (2023), as printed."""

import pandas as pd


def _table(priors: tuple[str, str], columns: list[str], rows: dict[int, list[str]]) -> pd.DataFrame:
    """Return a table indexed by prior and n, from cells that read "baseline/new prior"."""
    records = {
        (prior, n): [float(cell.split("/")[side]) for cell in cells]
        for side, prior in enumerate(priors)
        for n, cells in rows.items()
    }
    return pd.DataFrame(records, index=columns).T.rename_axis(["prior", "n"])


# Their Tables 3 and 4. Shrinkage is -log10(1 + E[g]).
HINGE = _table(
    ("maruyama-george", "fontana-sanso"),
    ["shrinkage", "size", "seconds", "mse", "crps"],
    {
        1_000: ["-2.680/-0.780", "17.20/14.35", "56/46", "1.4208/1.7355", ".6389/.8004"],
        5_000: ["-3.108/-0.912", "32.58/28.69", "176/187", ".9452/1.1798", ".4323/.6147"],
        10_000: ["-3.369/-0.960", "35.64/34.81", "273/234", ".9190/1.0802", ".4262/.5520"],
        50_000: ["-4.049/-1.050", "38.03/34.39", "1217/1049", ".8990/1.0481", ".4068/.5384"],
        100_000: ["-4.308/-1.092", "42.00/42.03", "2737/2279", ".8967/1.0135", ".4081/.5297"],
        500_000: ["-4.887/-1.178", "55.00/38.00", "15266/10875", ".8926/.9568", ".4005/.4828"],
        1_000_000: ["-5.095/-1.212", "67.86/41.00", "40941/25396", ".8913/.9465", ".4007/.4750"],
    },
)

# Their Table 5.
TREE = _table(
    ("hyper-g", "fontana-sanso"),
    ["seconds", "size", "depth", "crps", "mse_in", "mse"],
    {
        10_000: [
            "31.3/21.4",
            "64.9/58.2",
            "9.11/8.92",
            ".2479/.2696",
            ".9925/1.0438",
            ".0400/.0927",
        ],
        50_000: ["449.8/75.6", "89.0/44.0", "11/5", ".2375/.2892", ".9856/1.1005", ".0105/.1303"],
        100_000: [
            "951.0/94.6",
            "103.8/40.5",
            "12.38/4",
            ".2340/.3077",
            ".9836/1.1422",
            ".0077/.1742",
        ],
        500_000: [
            "14704/2556",
            "133.7/72.8",
            "14.01/10",
            ".2349/.2480",
            ".9833/1.0158",
            ".0040/.0323",
        ],
        1_000_000: [
            "24642/5041",
            "150.8/77.0",
            "14/10",
            ".2505/.2592",
            "1.0185/1.0404",
            ".0405/.0587",
        ],
    },
)

# Their r for even prior odds and a false-positive rate of 0.05 at n = 10,000.
FLAT_R = 0.593
