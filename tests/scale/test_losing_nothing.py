"""A full disk, and two runs that share a store."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support import asked, read_rows, times_asked

resource = pytest.importorskip("resource")


def start(*arguments, largest_file=resource.RLIM_INFINITY):
    """To a program, a cap on the size of its files is a disk that fills."""
    code = (
        "import resource; from manyshot.cli import main;"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({largest_file}, {largest_file})); main()"
    )
    command = [sys.executable, "-c", code, "label", "images", "-e", "examples", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def labels_in(path):
    return [row["label"] for row in read_rows(path)]


def test_a_run_stops_while_there_is_still_room_for_what_it_paid_for(collection, monkeypatch):
    pets = collection(tests=60)
    with pets.served() as server:
        with monkeypatch.context() as patched:
            room = lambda _: SimpleNamespace(free=10**6 if len(asked(server)) >= 3 else 10**9)  # noqa: E731
            patched.setattr(shutil, "disk_usage", room)
            stopped = pets.label(batch_size=5, output="labels.csv")
        assert "nearly full" in stopped.summary["stopped"]
        assert stopped.summary["labelled"] == 5 * len(asked(server)) < 60
        assert pets.is_right(pets.label(batch_size=5, output="labels.csv"))
    assert {times_asked(server, key) for key in pets.keys} == {1}


def test_a_store_that_cannot_grow_keeps_what_it_had(collection):
    pets = collection(tests=400, edge=8)
    with pets.served() as server:
        flags = [*pets.flags, "--batch-size", "10", "--concurrency", "1"]
        said, _ = (cut_short := start(*flags, largest_file=230_000)).communicate()
        assert cut_short.returncode == 4
        assert "cannot be used" in said
        assert "Traceback" not in said
        assert 0 < sum(map(bool, labels_in("labels.csv"))) < 400
        assert pets.is_right(pets.label(batch_size=10, output="labels.csv"))
    assert len(asked(server)) <= 41


def test_an_output_that_cannot_be_written_leaves_the_last_one(collection):
    pets = collection(tests=100, edge=8)
    with pets.served() as server:
        pets.label(output="labels.csv")
        before, calls = (pets.root / "labels.csv").read_bytes(), len(server.calls)
        said, _ = start(*pets.flags, largest_file=1000).communicate()
    assert "labels.csv cannot be written" in said
    assert (pets.root / "labels.csv").read_bytes() == before
    assert len(server.calls) == calls
    assert not list(pets.root.glob(".manyshot-*"))


def test_runs_that_share_a_store_each_keep_all_their_work(collection, tiny_models):
    pets = collection(tests=200, edge=8)
    local = f"local:{tiny_models / 'vit'}"
    with pets.served(delay=0.05) as server:
        prompted = [*pets.flags, "--batch-size", "2"]
        jobs = [prompted, prompted, [*prompted, "--seed", "1"], ["--model", local]]
        runs = [start(*flags, "-o", f"{number}.csv") for number, flags in enumerate(jobs)]
        said = [run.communicate()[0] for run in runs]
        assert [run.returncode for run in runs] == [0] * 4, said
        calls = len(server.calls)
        assert [pets.label(seed=seed).summary["reused"] for seed in (0, 1)] == [200, 200]
        assert len(server.calls) == calls
    assert all(labels_in(f"{number}.csv") == pets.expected for number in range(4))
    assert pets.label(model=local, base_url=None, dry_run=True).summary["images_to_encode"] == 0
