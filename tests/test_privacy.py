"""No library reports on a run, and other users cannot learn the review page's secret."""

import os
import stat
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from tests.loopback.wire import Response, listen
from tests.review.browser import CHROMIUM, chromium, settle

_SWITCHES = ("TELEMETRY", "USAGE_STATS", "DO_NOT_TRACK", "XDG_")

ENCODE = """
import sys
from PIL import Image
from manyshot.encoders.checkpoint import fetch_checkpoint
from manyshot.encoders.onnx_tower import OnnxTower
tower = OnnxTower(fetch_checkpoint(sys.argv[1]), 56, "int8")
tower.encode_images([tower.prepare(Image.new("RGB", (8, 8)))])
"""
DOWNLOAD = """
import contextlib, manyshot
from manyshot.encoders.checkpoint import fetch_checkpoint
with contextlib.suppress(manyshot.ModelError):
    fetch_checkpoint("tests/encoder")
"""


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """That of a new user who has turned nothing off. ONNX Runtime is silent where CI is set."""
    for name in [*os.environ]:
        if any(word in name for word in _SWITCHES) or name in ("CI", "GITHUB_ACTIONS", "HF_HOME"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    return folder


def run(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_onnx_runtime_keeps_no_id_or_event(home, tiny_models):
    run(ENCODE, tiny_models / "dinov2")
    assert [*home.rglob("*")] == []


@pytest.mark.parametrize("first", ["", "import huggingface_hub.constants"])
def test_a_download_asks_for_the_model_and_nothing_else(home, monkeypatch, first):
    requests = []
    with listen(lambda request: requests.append(request) or Response({}, 403)) as origin:
        monkeypatch.setenv("HF_ENDPOINT", origin)
        run(first + DOWNLOAD)
    assert requests
    assert all("tests/encoder" in request.path for request in requests)
    assert not any("torch" in request.headers["user-agent"] for request in requests)


def test_ray_and_the_processes_that_it_starts_keep_no_statistics(home):
    code = "import os, manyshot; os.system('echo $RAY_USAGE_STATS_ENABLED')"
    assert run(code) == "0\n"


@pytest.fixture
def review(home, pets, monkeypatch):
    """The server, its printed address, and the arguments that it gave the browser."""
    Path("browser").write_text('#!/bin/sh\necho "$@" > arguments\n')
    Path("browser").chmod(0o755)
    os.mkfifo("arguments")
    monkeypatch.setenv("BROWSER", str(Path("browser").absolute()))
    command = [sys.executable, "-m", "manyshot", "review", "images"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            yield server, address, Path("arguments").read_text().strip()
        finally:
            server.kill()


def test_the_browser_is_given_a_private_file_that_is_removed(home, review):
    server, address, given = review
    assert urlsplit(address).path.strip("/") not in given
    page = Path(url2pathname(urlsplit(given).path))
    assert (page.parent, stat.S_IMODE(page.stat().st_mode)) == (home, 0o600)
    assert not page.name.startswith(".")
    assert address in page.read_text()
    server.terminate()
    server.wait()
    assert not page.exists()


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_that_file_leads_to_the_page(review):
    _, address, given = review
    with chromium() as browser:
        page = browser.new_page()
        page.goto(given, wait_until="commit")
        page.wait_for_url(f"{address}**")
        settle(page)
        assert page.locator("img").first.evaluate("image => image.naturalWidth") > 0
