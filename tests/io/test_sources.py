"""URLs, against a server on loopback that speaks HTTP and enough of S3."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest
import xarray as xr

from msss import InputError, read
from msss.io import expand_paths, fingerprint
from tests.io.files import lonlat_file


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.credentials.append(self.headers.get("Authorization"))
        url, objects = urlsplit(self.path), self.server.objects
        key, query = url.path.removeprefix("/bucket/"), parse_qs(url.query)
        body = objects.get(key)
        if "list-type" in query:
            entries = "".join(
                f"<Contents><Key>{name}</Key><Size>{len(data)}</Size></Contents>"
                for name, data in objects.items()
                if name.startswith(query.get("prefix", [""])[0])
            )
            body = f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if body and self.command == "GET":
            self.wfile.write(body[:2000] if "cut" in key else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    data = lonlat_file(tmp_path / "a.nc", [1.0, 2, 3]).read_bytes()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects = dict.fromkeys(("day/a.nc", "day/b.nc", "cut.nc"), data)
        server.credentials, server.url = [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.url})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_http_reads_as_the_file_does_and_records_no_token(server, tmp_path):
    url = f"{server.url}/bucket/day/a.nc?token=secret"
    xr.testing.assert_identical(read(url), read(tmp_path / "a.nc"))
    before = fingerprint(url)
    server.objects["day/a.nc"] += b"\0"
    assert fingerprint(url) != before


def test_s3_globs_without_credentials(server):
    assert expand_paths("s3://bucket/day/*.nc") == ["s3://bucket/day/a.nc", "s3://bucket/day/b.nc"]
    assert read("s3://bucket/day/*.nc", chunks=2).value.values.tolist() == [1, 2, 3] * 2
    assert set(server.credentials) == {None}
    for url in ("s3://bucket/night/*.nc", "s3://bucket/absent.nc"):
        with pytest.raises(InputError, match="Check the address"):
            read(url)


@pytest.mark.parametrize("name", ["absent.nc", "cut.nc"])
def test_a_missing_object_or_a_cut_transfer(server, name):
    with pytest.raises(InputError, match=f"Cannot fetch .*{name}") as caught:
        read(f"{server.url}/bucket/{name}?token=secret")
    assert "secret" not in str(caught.value)


def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(InputError, match="'remote' extra"):
        read(f"{server.url}/bucket/day/a.nc")


def test_paths_with_brackets_are_not_globs(tmp_path):
    (folder := tmp_path / "run [1]").mkdir()
    (folder / "a[0].nc").touch()
    assert expand_paths(["a[0].nc", "*.nc"], base=folder) == [str(folder / "a[0].nc")]
