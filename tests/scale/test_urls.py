"""Images, tables and outputs on an S3 server that the tests run on the loopback interface."""

import io
import os
import re
import shutil
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest

import manyshot
from manyshot.core.items import key_or_fault
from manyshot.inputs.sources import read_items
from tests.support import asked, read_rows, write_rows

s3fs = pytest.importorskip("s3fs")
moto_server = pytest.importorskip("moto.server")


@pytest.fixture(scope="module")
def endpoint():
    server = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(endpoint, monkeypatch):
    settings = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    return s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)


@pytest.fixture
def bucket(s3, pets):
    """A copy of the collection, with what consoles and Macs leave in one."""
    s3.mkdir(name := uuid.uuid4().hex)
    for path in pets.root.rglob("*.*"):
        s3.pipe(f"{name}/{path.relative_to(pets.root).as_posix()}", path.read_bytes())
    for clutter in ("images/", "images/.DS_Store", "images/notes.md"):
        s3.call_s3("put_object", Bucket=name, Key=clutter, Body=b"")
    return f"s3://{name}"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_bucket_is_labelled_into_itself_and_resumes(pets, s3, bucket, cli, suffix):
    output = f"{bucket}/labels.{suffix}"
    command = ("label", f"{bucket}/images", "-e", f"{bucket}/examples", "-o", output, "--json")
    with pets.served() as server:
        assert cli(*command, *pets.flags).json["output"] == output
        assert cli(*command, *pets.flags).json["reused"] == 12
        assert pets.label().summary["reused"] == 12
    assert len(asked(server)) == 1
    table = getattr(pd, f"read_{suffix}")(io.BytesIO(s3.cat(output)))
    assert list(table.image) == [f"images/{number}.png" for number in range(12)]
    assert list(table.label) == pets.expected
    assert not s3.glob(f"{bucket}/.manyshot*")
    assert cli("score", output, f"{bucket}/truth.csv", "--json").json["accuracy"] == 1


def test_the_local_labeler_downloads_each_image_once(pets, bucket, tiny_models, monkeypatch):
    fetched, cat_file = [], s3fs.S3FileSystem._cat_file

    async def counting(self, path, *arguments, **settings):
        fetched.append(path)
        return await cat_file(self, path, *arguments, **settings)

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", counting)
    model = f"local:{tiny_models / 'vit'}"
    assert pets.is_right(manyshot.label(f"{bucket}/images", "examples", model=model))
    assert len(fetched) == 12


def test_a_table_here_lists_urls_that_export_can_follow(pets, bucket, cli):
    urls = [f"{bucket}/images/{name}.png" for name in (0, 1, "absent")]
    write_rows("list.csv", [["image"], *zip(urls)])
    with pets.served():
        assert cli("label", "list.csv", "-e", "examples", *pets.flags).code == 3
    rows = read_rows("labels.csv")
    assert [row["image"] for row in rows] == urls
    assert [row["status"] for row in rows] == ["ok", "ok", "unreadable"]
    assert cli("export", "labels.csv", "-o", "sorted").code == 0
    assert (pets.root / "sorted/dog/1.png").read_bytes() == (pets.images / "1.png").read_bytes()
    assert cli("export", "labels.csv", "-o", "tasks.json").code == 0
    assert urls[0] in (pets.root / "tasks.json").read_text()


def test_a_remote_table_may_point_above_its_folder(pets, s3, bucket, cli):
    s3.pipe(
        f"{bucket}/lists/truth.csv", b"image;label\n../images/0.png;cat\n..\\images\\1.png;dog\n"
    )
    with pets.served():
        truth, output = f"{bucket}/lists/truth.csv", f"{bucket}/scored"
        done = cli("eval", truth, "-e", "examples", "-o", output, *pets.flags, "--json")
    assert (done.json["accuracy"], done.json["report"]) == (1, None)
    assert f"{bucket}/images/0.png,cat" in s3.cat(f"{output}/predictions.csv").decode()


@pytest.mark.parametrize(
    ("images", "output", "message"),
    [
        ("{}/imagse", "labels.csv", "There is no file or folder at s3://"),
        ("images", "{}/truth.csv", "holds human labels"),
        ("{}/truth.csv", "{}/truth.csv", "is an input of this run"),
        ("images", "s3://no-such-bucket/labels.csv", "cannot be written to"),
        ("nosuch://images", "labels.csv", "cannot be used"),
    ],
)
def test_bad_places_are_refused_before_anything_is_spent(
    pets, bucket, cli, images, output, message
):
    places = (images.format(bucket), "-o", output.format(bucket))
    with pets.served() as server:
        done = cli("label", *places, "-e", "examples", *pets.flags)
    assert (done.code, server.calls) == (2, [])
    assert message in done.err


def test_missing_credentials_are_named(pets, bucket, cli, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    done = cli("label", f"{bucket}/images", "-e", "examples")
    assert done.code == 2
    assert "cannot be reached: Unable to locate credentials" in done.err


def test_a_storage_out_of_reach_stops_the_run_and_spares_the_output(pets, bucket, cli, monkeypatch):
    write_rows("list.csv", [["image"], [f"{bucket}/images/0.png"]])
    with pets.served():
        assert cli("label", "list.csv", "-e", "examples", *pets.flags).code == 0
        monkeypatch.setattr(
            s3fs.S3FileSystem, "cat_file", Mock(side_effect=ConnectionError("Gone"))
        )
        s3fs.S3FileSystem.clear_instance_cache()
        done = cli("label", "list.csv", "-e", "examples", *pets.flags)
    assert (done.code, "cannot be reached: Gone" in done.err) == (1, True)
    assert read_rows("labels.csv")[0]["label"] == "cat"


def test_a_table_of_web_addresses_is_labelled_and_written_again(pets, s3, bucket, endpoint, cli):
    s3.chmod(f"{bucket}/images/0.png", "public-read")
    url = f"{bucket}/images/0.png".replace("s3:/", endpoint)
    write_rows("list.csv", [["image"], [url]])
    with pets.served():
        assert [cli("label", "list.csv", "-e", "examples", *pets.flags).code for _ in "12"] == [
            0,
            0,
        ]
    assert [(row["image"], row["label"]) for row in read_rows("labels.csv")] == [(url, "cat")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["caf\udce9.png", "space.png ", "a\rb.png"], ids=ascii)
def test_a_name_that_no_table_can_hold_is_written_as_a_url(pets, name, suffix):
    (pets.images / "0.png").rename(pets.images / name)
    with pets.served():
        for _ in range(2):
            assert pets.label(output=f"labels.{suffix}").summary["labelled"] == 12
        assert manyshot.label(f"labels.{suffix}", "examples", **pets.model).summary["reused"] == 12


def test_an_output_that_must_be_local_says_so(pets, cli):
    with pets.served():
        pets.label(output="labels.csv")
    assert "not a URL" in cli("export", "labels.csv", "-o", "s3://bucket/final.csv").err


class FailingS3(BaseHTTPRequestHandler):
    """Serves the server's `files`, and refuses as S3 does wherever its `fault` gives an error."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        name = self.path.partition("?")[0].removeprefix("/bucket/")
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, last = map(int, asked.groups()) if asked else (0, sys.maxsize)
        if fault := self.server.fault(name):
            status, code = fault
            body = f"<Error><Code>{code}</Code><Message>It says {code}.</Message></Error>".encode()
        else:
            status, body = 206 if asked else 200, self.server.files[name][start : last + 1]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "0")
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def failing(s3, pets, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingS3) as server:
        server.files = {path.name: path.read_bytes() for path in pets.images.iterdir()}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("address", "fault"),
    [
        ("s3:/", (400, "ExpiredToken")),
        ("s3:/", (403, "InvalidAccessKeyId")),
        ("s3:/", (403, "RequestTimeTooSkewed")),
        ("s3:/", (500, "InternalError")),
        ("s3:/", (503, "ServiceUnavailable")),
        (None, (503, "ServiceUnavailable")),
    ],
)
def test_a_dead_key_or_a_busy_server_stops_the_run_which_then_resumes(
    pets, failing, cli, address, fault
):
    urls = [f"{address or failing.url}/bucket/{number}.png" for number in range(12)]
    write_rows("list.csv", [["image"], *zip(urls)])
    failing.fault = lambda name: None if name in ("0.png", "1.png") else fault
    with pets.served():
        command = ("label", "list.csv", "-e", "examples", *pets.flags)
        stopped = cli(*command)
        assert (stopped.code, "cannot be reached" in stopped.err) == (1, True)
        assert "unreadable" not in stopped.out + stopped.err
        failing.fault = lambda *_: None
        assert cli(*command).code == 0
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected


@pytest.mark.parametrize("status", [429, 503])
def test_a_web_server_that_is_busy_for_a_while_is_asked_again(pets, failing, cli, status):
    write_rows("list.csv", [["image"], *([f"{failing.url}/bucket/{n}.png"] for n in range(12))])
    refusals = {"3.png": [(status, "Busy")] * 4}
    failing.fault = lambda name: refusals[name].pop() if refusals.get(name) else None
    with pets.served():
        assert cli("label", "list.csv", "-e", "examples", *pets.flags).code == 0
    assert refusals == {"3.png": []}
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected


def test_one_forbidden_file_is_one_unreadable_row(pets, failing, cli):
    write_rows("list.csv", [["image"], ["s3://bucket/0.png"], ["s3://bucket/1.png"]])
    failing.fault = lambda name: (403, "AccessDenied") if name == "0.png" else None
    with pets.served():
        assert cli("label", "list.csv", "-e", "examples", *pets.flags).code == 3
    assert [row["status"] for row in read_rows("labels.csv")] == ["unreadable", "ok"]


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_key_that_expires_inside_an_archive_is_not_blamed_on_a_member(
    pets, failing, monkeypatch, kind
):
    monkeypatch.setattr(s3fs.S3FileSystem, "default_block_size", 512)
    name = f"{uuid.uuid4().hex}.{kind}"
    (pets.images / "5.png").write_bytes(os.urandom(100_000))
    failing.files[name] = Path(shutil.make_archive("images", kind, "images")).read_bytes()
    failing.fault = lambda *_: None
    items = read_items(f"s3://bucket/{name}")
    failing.fault = lambda *_: (400, "ExpiredToken")
    with pytest.raises(manyshot.ManyshotError, match="cannot be reached: It says ExpiredToken"):
        key_or_fault(items[5])
