"""A real Ray cluster on this machine. Each runs in a process of its own."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import tifffile
from PIL import Image

import manyshot
from manyshot.cli.flags import with_ray_address
from tests.scale.workers import is_loopback, label_and_kill_a_worker, vectors_in
from tests.support import read_rows

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="the ray extra is not installed")

HEAD = """
import sys
from manyshot.encoders.ray_session import connected
with connected("local"):
    import ray
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def slow_model(tiny_models, tmp_path):
    """Its images are so large that a run lasts long enough to be disturbed."""
    folder = shutil.copytree(tiny_models / "dinov2", tmp_path / "slow")
    settings = json.loads((path := folder / "preprocessor_config.json").read_text())
    path.write_text(json.dumps(settings | {"size": {"height": 560, "width": 560}}))
    return f"local:{folder}"


@needs_ray
def test_a_killed_worker_loses_and_doubles_nothing(collection, slow_model, tmp_path):
    pets = collection(tests=200, edge=8)
    (pets.images / "200.png").write_text("words")
    (pets.images / "201.png").write_bytes((pets.images / "0.png").read_bytes())
    model, store = slow_model, tmp_path / "on-ray"
    run = label_and_kill_a_worker(["images", "-e", "examples", "--model", model], store, 10)
    assert run.code == 3
    assert run.vectors_at_the_kill < vectors_in(store) == 209
    assert run.hosts
    assert all(map(is_loopback, run.hosts)), run.hosts
    assert not [command for command in run.commands if "dashboard.py" in command]

    manyshot.label("images", "examples", output="alone.csv", model=model)
    on_ray, alone = read_rows("labels.csv"), read_rows("alone.csv")
    for one, other in zip(on_ray, alone, strict=True):
        sure = [float(row.pop("confidence") or 0) for row in (one, other)]
        assert one == other
        assert sure[0] == pytest.approx(sure[1], abs=0.01)
    again = manyshot.label("images", "examples", model=model, store=store, dry_run=True)
    assert again.summary["images_to_encode"] == 1  # The file of words.


@needs_ray
def test_a_running_cluster_goes_on_from_a_run_without_ray(pets, tiny_models, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    model, pipes = f"local:{tiny_models / 'vit'}", subprocess.PIPE
    manyshot.label([f"images/{number}.png" for number in range(6)], "examples", model=model)
    four_bands = np.asarray(Image.open(last := pets.images / "11.png").convert("RGBA"))
    tifffile.imwrite(last, four_bands, photometric="minisblack", planarconfig="contig")
    with subprocess.Popen([sys.executable, "-c", HEAD], stdin=pipes, stdout=pipes) as head:
        address = head.stdout.readline().decode().strip()
        assert is_loopback(address.rpartition(":")[0])
        flags = ["-e", "examples", "--model", model, "--ray", address]
        command = [sys.executable, "-m", "manyshot", "label", "images", *flags]
        done = subprocess.run(command, check=True, capture_output=True, text=True)
        assert done.stderr.count("11.png has 4 bands") == 1
        assert head.poll() is None
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected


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
