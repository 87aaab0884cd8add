"""Real Ray clusters on this machine. Each run is a process of its own."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import manyshot
from manyshot.cli.flags import with_ray_address
from manyshot.core.cluster import confined
from manyshot.core.errors import InputError
from manyshot.core.options import Hardware
from manyshot.encoders.presets import PRESETS, EncoderSpec
from manyshot.labelers.local import driver
from tests.scale.test_shares import assert_same_table, with_strangers
from tests.scale.workers import (
    hosts_of,
    is_loopback,
    kill,
    recording_proxy,
    two_nodes,
    wait_until,
)
from tests.support import read_rows

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="the ray extra is not installed")

PROGRAM = """
import signal
import socket
from manyshot.cli import main
from manyshot.core import cluster
from manyshot.encoders.presets import PRESETS, EncoderSpec
from manyshot.labelers.local import worker
from tests.scale.workers import watched_label
PRESETS["local:fast"] = [{spec!r}]
cluster.dead_end = lambda: socket.socket(fileno={proxy})
worker.label = watched_label
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
main()
"""

# Every Python of a run imports this. It dies of one image, as from a decoder's fault.
SITE = """
import os, socket
from PIL.Image import Image
resize = Image.resize
def fragile(image, *arguments, **settings):
    if image.size == (13, 13):
        os._exit(1)
    return resize(image, *arguments, **settings)
Image.resize = fragile
if name := os.environ.get("NODE_NAME"):
    socket.gethostname = lambda: name
"""


@pytest.fixture
def proxy():
    """Ray's questions to cloud metadata servers must end here."""
    with recording_proxy() as (listener, asked):
        yield listener
    assert any("169.254.169.254" in line for line in asked)


@pytest.fixture
def label(tiny_models, proxy, tmp_path, monkeypatch):
    """Makes `local:fast` tiny, here and in the command that it starts."""
    spec = EncoderSpec(str(tiny_models / "dinov2"), 56, built_in=True)
    monkeypatch.setitem(PRESETS, "local:fast", [spec])
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # Else Ray keeps one at home.
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(SITE)
    for folder in (Path(__file__).parents[2], site):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    program = [sys.executable, "-c", PROGRAM.format(spec=spec, proxy=proxy.fileno())]

    @contextmanager
    def start(*flags, **environment):
        Path("labelled.txt").write_text("")
        command = [*program, "label", "images", "--model", "local:fast", *flags]
        settings = {"env": os.environ | environment, "pass_fds": [proxy.fileno()], "text": True}
        with subprocess.Popen(command, stdout=-1, stderr=-1, **settings) as run:
            try:
                yield run
            finally:
                kill(run)

    return start


def labelled():
    """Each share's first position, with its worker's host and proxy."""
    return [line.split() for line in Path("labelled.txt").read_text().splitlines()]


@needs_ray
def test_a_run_outlives_a_node_and_resumes_from_its_parts(collection, label, proxy, tmp_path):
    pets = with_strangers(collection)
    second = {"NODE_NAME": "second", "MANYSHOT_STORE": str(tmp_path / "far")}
    holds = [Path("hold-second"), Path("hold-128"), Path(f"hold-{socket.gethostname()}")]
    for hold in holds:
        hold.touch()
    with two_nodes(proxy, **second) as (address, nodes):
        flags = "-e", "examples", "--no-self-train", "--store", "store", "--json", "--ray", address
        with label(*flags, **confined(proxy)) as run:
            wait_until(lambda: any(host == "second" for _, host, _ in labelled()), run)
            assert all(map(is_loopback, hosts := hosts_of(nodes) | hosts_of(run))), hosts
            print(file=nodes.stdin, flush=True)
            holds[2].unlink()
            wait_until(
                lambda: any(p.stat().st_size for p in Path().glob("store/parts/*/96-*")), run
            )
            run.send_signal(signal.SIGINT)
            said, warned = run.communicate()
        assert run.returncode == 4, warned
        assert json.loads(said)["stopped"].startswith("Interrupted")
        statuses = [row["status"] for row in read_rows("labels.csv")]
        assert statuses[:96] + statuses[128:] == ["ok"] * 96 + ["pending"] * 32
        assert (tmp_path / "far/nodes/second/store.sqlite").exists()

        pets.add(pets.images / "34.png", "cat")  # It was a dog.
        next(Path("store/parts").glob("*/64-*")).write_bytes(b"cut short")
        holds[1].unlink()
        with label(*flags, **confined(proxy)) as run:
            warned = run.communicate()[1]
        assert run.returncode == 0, warned
        assert nodes.poll() is None
    assert sorted(int(start) for start, *_ in labelled()) == [32, 64, 128]
    assert not [*Path("store/parts").iterdir()]
    settings = {"model": "local:fast", "self_train": False, "store": "alone"}
    manyshot.label("images", "examples", output="alone.csv", **settings)
    rows = assert_same_table("labels.csv", "alone.csv")
    assert rows[34]["label"] == "cat"
    assert any(row["unfamiliar"] for row in rows)


@needs_ray
def test_its_own_cluster_keeps_to_this_machine_and_goes_past_a_fatal_image(pets, label):
    four_bands = np.asarray(Image.open(last := pets.images / "11.png").convert("RGBA"))
    tifffile.imwrite(last, four_bands, photometric="minisblack", planarconfig="contig")
    Image.new("RGB", (13, 13)).save(pets.images / "8.png")
    (hold := Path("hold-0")).touch()
    with label("-e", "examples", "--ray", http_proxy=(users := "http://127.0.0.1:9")) as run:
        wait_until(labelled, run)
        assert all(map(is_loopback, hosts := hosts_of(run))), hosts
        hold.unlink()
        said, warned = run.communicate()
    assert run.returncode == 3, warned
    assert warned.count("11.png has 4 bands") == 1
    assert "a Ray worker died" in said
    rows = read_rows("labels.csv")
    assert [row["label"] for row in rows] == [*pets.expected[:8], "", *pets.expected[9:]]
    assert rows[8]["status"] == "unreadable"
    assert {proxy for *_, proxy in labelled()} == {users}


@needs_ray
@pytest.mark.parametrize(
    ("hardware", "cards", "lacking", "taken"),
    [
        (Hardware(), 2, None, 1),
        (Hardware(), 0, None, 0),
        (Hardware(), 2, "torch is not installed", 0),
        (Hardware("cpu"), 2, None, 0),
        (Hardware(precision="int8"), 2, None, 0),
        (Hardware("cuda"), 2, None, 1),
        (Hardware("cuda"), 0, None, "the Ray cluster has no GPU"),
        (Hardware("cuda:1"), 2, None, "pass cuda, and not cuda:1"),
    ],
)
def test_a_worker_takes_a_gpu_only_to_use_it(hardware, cards, lacking, taken, monkeypatch):
    monkeypatch.setattr("ray.cluster_resources", lambda: {"GPU": cards})
    monkeypatch.setattr(driver, "lacking_for", lambda _: lacking)
    if isinstance(taken, int):
        assert driver.gpus_for_a_worker(hardware) == taken
    else:
        with pytest.raises(InputError, match=taken):
            driver.gpus_for_a_worker(hardware)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("photos --ray", "photos --ray=local"),
        ("--ray photos", "--ray=local photos"),
        ("--ray -o a.csv", "--ray=local -o a.csv"),
        ("--ray auto photos", "--ray auto photos"),
        ("--ray head:6379", "--ray head:6379"),
    ],
)
def test_the_address_may_be_left_out(given, meant):
    assert with_ray_address(given.split()) == meant.split()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ray", "ray://head:10001"], "must be auto or a head node's HOST:PORT"),
        (["--ray", "--model", "openai:gpt-6-luna"], "runs the local labeler"),
        (["--ray", "--collage", "2x2"], "with no --collage"),
    ],
)
def test_what_ray_cannot_do_is_refused(pets, cli, flags, message):
    done = cli("label", "images", "-e", "examples", *flags)
    assert done.code == 2
    assert message in done.err
