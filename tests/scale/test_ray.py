"""A real Ray cluster on this machine. Each runs in a process of its own."""

import os
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import manyshot
from manyshot.cli.flags import with_ray_address
from manyshot.core.errors import InputError, ModelError
from manyshot.core.options import Hardware
from manyshot.encoders import cluster
from manyshot.encoders.cluster import TESTED_VERSION, connected
from manyshot.encoders.presets import PRESETS, EncoderSpec, encoders_for
from tests.scale.workers import is_loopback, label_and_kill_a_worker, vectors_in
from tests.support import read_rows

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="the ray extra is not installed")

HEAD = """
import sys
from manyshot.encoders.cluster import connected
with connected("local"):
    import ray
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""


WITH_A_TINY_ENCODER = """
from manyshot.cli import main
from manyshot.encoders.presets import PRESETS, EncoderSpec
PRESETS["local:fast"] = [{spec!r}]
main()
"""

# Every Python of the run imports this, so its workers die of one image, as from a decoder's fault.
FRAGILE = """
import os
from PIL.Image import Image
resize = Image.resize
def fragile(image, *arguments, **settings):
    if image.size == (13, 13):
        with open({deaths!r}, "a") as deaths:
            deaths.write("x")
        os._exit(1)
    return resize(image, *arguments, **settings)
Image.resize = fragile
"""

FAST = ["-e", "examples", "--model", "local:fast"]


@pytest.fixture
def program(tiny_models, monkeypatch):
    """Makes `local:fast` tiny, here and in the returned command. Its workers need no PyTorch."""

    def with_size(size):
        spec = EncoderSpec(str(tiny_models / "dinov2"), size, built_in=True)
        monkeypatch.setitem(PRESETS, "local:fast", [spec])
        return ["-c", WITH_A_TINY_ENCODER.format(spec=spec)]

    return with_size


@needs_ray
def test_a_killed_worker_loses_and_doubles_nothing(collection, program, tmp_path):
    pets = collection(tests=200, edge=8)
    (pets.images / "200.png").write_text("words")
    (pets.images / "201.png").write_bytes((pets.images / "0.png").read_bytes())
    # Its images are so large that a run lasts long enough to be disturbed.
    slow, store, model = program(336), tmp_path / "on-ray", "local:fast"
    manyshot.label("images", "examples", output="alone.csv", model=model, store="alone")
    in_all = vectors_in(tmp_path / "alone")
    run = label_and_kill_a_worker(["images", *FAST], store, in_all // 10, slow)
    assert run.code == 3
    assert run.vectors_at_the_kill < vectors_in(store) == in_all
    assert run.hosts
    assert all(map(is_loopback, run.hosts)), run.hosts
    assert not [command for command in run.commands if "dashboard.py" in command]

    on_ray, alone = read_rows("labels.csv"), read_rows("alone.csv")
    for one, other in zip(on_ray, alone, strict=True):
        sure = [float(row.pop("confidence") or 0) for row in (one, other)]
        assert one == other
        assert sure[0] == pytest.approx(sure[1], abs=0.01)
    again = manyshot.label("images", "examples", model=model, store=store, dry_run=True)
    assert again.summary["images_to_encode"] == 1  # The file of words.


@needs_ray
def test_a_running_cluster_goes_on_from_a_run_without_ray_and_past_a_fatal_image(
    pets, program, monkeypatch, tmp_path
):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    command, pipes = [sys.executable, *program(56), "label", "images", *FAST], subprocess.PIPE
    manyshot.label([f"images/{number}.png" for number in range(6)], "examples", model="local:fast")
    four_bands = np.asarray(Image.open(last := pets.images / "11.png").convert("RGBA"))
    tifffile.imwrite(last, four_bands, photometric="minisblack", planarconfig="contig")
    Image.new("RGB", (13, 13)).save(pets.images / "8.png")
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(FRAGILE.format(deaths=str(site / "deaths")))
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    with subprocess.Popen([sys.executable, "-c", HEAD], stdin=pipes, stdout=pipes) as head:
        address = head.stdout.readline().decode().strip()
        assert is_loopback(address.rpartition(":")[0])
        done = subprocess.run([*command, "--ray", address], capture_output=True, text=True)
        assert done.returncode == 3, done.stderr
        assert done.stderr.count("11.png has 4 bands") == 1
        assert head.poll() is None
    rows = read_rows("labels.csv")
    assert [row["label"] for row in rows] == [*pets.expected[:8], "", *pets.expected[9:]]
    assert rows[8]["status"] == "unreadable"
    assert "a Ray worker died" in done.stdout
    assert (site / "deaths").read_text() == "xxx"


@needs_ray
def test_workers_look_as_closely_as_this_process(pets, program):
    flags = ["-e", "examples/cat", "--model", "local:fast", "--where", "--ray"]
    done = subprocess.run([sys.executable, *program(56), "label", "images", *flags], check=False)
    assert done.returncode == 0
    alone = manyshot.label("images", "examples/cat", model="local:fast", where=True, store="alone")
    rows = read_rows("labels.csv")
    assert [row["where"] for row in rows] == [*alone.table["where"]]
    assert [float(row["oddness"]) for row in rows] == pytest.approx([*alone.table.oddness], 0.01)


@needs_ray
def test_only_the_tested_ray_is_installed_or_started(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    major, minor = map(int, TESTED_VERSION.split("."))
    bounded = f"ray[data]>={TESTED_VERSION},<{major}.{minor + 1}"
    assert project["optional-dependencies"]["ray"] == [bounded]
    monkeypatch.setattr("ray.__version__", f"{TESTED_VERSION}0.0")
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Started an untested Ray."))
    with pytest.raises(ModelError, match=f"only with Ray {TESTED_VERSION},"), connected("local"):
        pass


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
def test_a_worker_takes_a_gpu_only_to_use_it(hardware, cards, lacking, taken, store, monkeypatch):
    monkeypatch.setattr("ray.cluster_resources", lambda: {"GPU": cards})
    monkeypatch.setattr(cluster, "lacking_for", lambda _: lacking)
    encoders = encoders_for("local", store, hardware=hardware)
    if isinstance(taken, int):
        assert cluster._gpus_for_a_worker(encoders) == taken
    else:
        with pytest.raises(InputError, match=taken):
            cluster._gpus_for_a_worker(encoders)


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
