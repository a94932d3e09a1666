import gzip

import numpy as np
import pandas as pd
import pytest

from msss import InputError, read
from msss.io.formats.tables import load_table, write_table

CLEAN = "lon,lat,temp\n10.5,45.25,1234.5\n-11.125,46,-0.002\n12,47.5,7\n"
EXPECTED = [[10.5, -11.125, 12], [45.25, 46, 47.5], [1234.5, -0.002, 7]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "european thousands": EUROPEAN.replace("1234", "1.234"),
    "spaced thousands": EUROPEAN.replace("1234", "1\u00a0234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": " " + CLEAN.replace(",", "   ").replace("\n", "\n "),
    "padded": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "long names": CLEAN.replace("lon,lat", "Longitude (°E),LATITUDE [deg]"),
    "prefixed names": CLEAN.replace("lon,lat", "decimalLongitude,station_lat"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": 'Stations, lon, lat and "temp\nExported 2024,,,,\n\n' + CLEAN,
    "comments": "# a note, of sorts\n# " + CLEAN + "# the end, at last, really, truly\n",
    "separator hint": "sep=;\n" + EUROPEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "footer": CLEAN + "Source: synthetic\n",
    "units row": CLEAN.replace("temp\n", "temp\ndegrees_east,degrees_north,K\n"),
    "summary row": "name," + CLEAN.replace("\n", "\nA,")[:-2] + "Average,3.8,46.25,413.8\n",
    "repeated header": CLEAN.replace("\n12,", "\nlon,lat,temp\n12,"),
    "other notation": CLEAN.replace("-0.002", "−2E-3").replace(",7\n", ",+7.\n"),
    "labels": "id,name," + CLEAN.rstrip().replace("\n", '\n7,"Oslo, NO",'),
}


def save(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return tmp_path / "table.csv"


def numbers(obs):
    return [obs[name].values.tolist() for name in ("lon", "lat", "value")]


@pytest.mark.parametrize("kind", SAVED)
def test_tables_as_people_save_them(tmp_path, kind):
    obs = read(save(tmp_path, SAVED[kind]))
    assert numbers(obs) == EXPECTED
    assert obs.attrs["pixels"] == 3


def test_compressed_and_parquet(tmp_path):
    (tmp_path / "a.CSV.gz").write_bytes(gzip.compress(CLEAN.encode()))
    frame = pd.read_csv(save(tmp_path, CLEAN)).assign(day=pd.Timestamp("2020"), name="x")
    frame.set_index(["lat", "lon"]).to_parquet(tmp_path / "a.parquet")
    assert numbers(read(tmp_path / "a.CSV.gz")) == numbers(read(tmp_path / "a.parquet")) == EXPECTED


def test_gaps_are_dropped_and_counted(tmp_path):
    gaps = "".join(f"1,2,{cell}\n" for cell in ("", "NaN", "inf", "N/A", "-9999", "-77")) + ",2,3\n"
    obs = read(save(tmp_path, CLEAN + gaps), missing=[-77])
    assert numbers(obs) == EXPECTED
    assert (obs.attrs["removed_missing"], obs.attrs["removed_no_location"]) == (6, 1)


def test_a_no_data_code_among_like_values_is_a_value(tmp_path):
    path = save(tmp_path, "lon,lat,depth\n1,2,-999\n2,3,-1200\n3,4,-800\n")
    assert read(path).sizes["obs"] == 3
    assert read(path, missing=-999).sizes["obs"] == 2


def test_projected_columns(tmp_path):
    path = save(tmp_path, "Easting (km),Northing (km),z\n500,0,1\n500,1000,2\n")
    with pytest.raises(InputError, match="Give their CRS"):
        read(path)
    np.testing.assert_allclose(
        numbers(read(path, crs=32633))[:2], [[15, 15], [0, 9.04656]], atol=1e-5
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN + "1,2,warm\n", "column 'temp', line 7: 'warm'"),
        (CLEAN + "10°N,2,3\n", "column 'lon', line 5"),
        (
            'lon,lat,v\n1.5,2,"1,234"\n2,3,5\n',
            "line 2: ',' in '1,234' could mark decimals or thousands",
        ),
        ("lon;lat;v\n1,5;2;1.234\n2;3;5\n", "decimals or thousands"),
        (EUROPEAN.replace(";", ","), "line 2, has more cells than the header"),
        (CLEAN.partition("\n")[2], "no header"),
        ("", "no header"),
        ("lon,lat,v\n", "no rows"),
        ("lon,lat,a,b\n1,2,3,4\n", "Choose a variable from: a, b"),
        ("lon,lat,lat,v\n1,2,3,4\n", "could each be the same coordinate"),
        ("lon,lat,v\n40,-105.2,1\n", "not swapped"),
    ],
)
def test_doubtful_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, text))


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "whole"), ("a.csv.gz", "whole"), ("a.parquet", "whole")]
)
def test_unreadable_bytes(tmp_path, name, message):
    (tmp_path / name).write_bytes(CLEAN.encode("utf-16"))
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_written_tables_keep_their_cells_and_run_no_formula(tmp_path):
    table = load_table(
        str(save(tmp_path, "code;@note;lon;lat;mean\n007;=1+1;-1,5;2;3\n008;;2;3;\n"))
    )
    write_table(tmp_path / "out.csv", table, {"mean": np.array([0.5, 1])})
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "code,'@note,lon,lat,input_mean,mean",
        "007,'=1+1,-1.5,2,3,0.5",
        "008,,2.0,3,,1.0",
    ]
