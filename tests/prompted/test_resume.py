import shutil
import signal
import subprocess
import sys
import threading

import pytest

from tests.loopback import PixelReader, examples, queries
from tests.support import asked, read_rows, times_asked

# Under a shell's background job, a process inherits that Ctrl-C is ignored.
AS_IN_A_TERMINAL = (
    "import signal, manyshot.cli; "
    "signal.signal(signal.SIGINT, signal.default_int_handler); manyshot.cli.main()"
)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_after_a_kill_the_same_command_pays_only_for_what_was_in_flight(pets, cli, how):
    stalled, release = threading.Event(), threading.Event()

    def stalling(call):
        if examples(call) and len(asked(server)) == 3:
            stalled.set()
            release.wait(30)
        return PixelReader(pets.labels)(call)

    with pets.served(reader=stalling) as server:
        command = [
            "label",
            "images",
            "-e",
            "examples",
            "--batch-size=3",
            "--concurrency=1",
            *pets.flags,
        ]
        with subprocess.Popen([sys.executable, "-c", AS_IN_A_TERMINAL, *command]) as process:
            assert stalled.wait(60)
            process.send_signal(how)
            code = process.wait(20)
        release.set()
        if how != signal.SIGKILL:
            assert code == 4
            assert (
                sorted(row["status"] for row in read_rows("labels.csv"))
                == ["ok"] * 6 + ["pending"] * 6
            )
        assert cli(*command).code == 0
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected
    assert sorted(times_asked(server, key) for key in pets.keys) == [1] * 9 + [2] * 3


def test_added_images_pay_only_for_themselves_and_copies_for_nothing(pets):
    with pets.served() as server:
        pets.label()
        new = pets.add(pets.images / "new.png", "fox")
        shutil.copy(pets.images / "new.png", pets.images / "new copy.png")
        (pets.images / "0.png").rename(pets.images / "renamed.png")
        pets.examples = pets.examples.rename(pets.root / "moved")
        assert pets.label(batch_size=7).summary["labelled"] == 14
    assert [pic.key for _, pic in queries(server.calls[-1])] == [new]
    assert len(asked(server)) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"shots": 2},
        {"classes": "cat,dog,fox,yak"},
        {"classes": {"cat": "small", "dog": "", "fox": ""}},
        {"instruction": "Look twice."},
        {"allow_unknown": True},
        {"multi_label": True},
        {"style": "json"},
        {"model": "compatible:another"},
        {"image_size": 400},
        {"effort": "low"},
        {"detail": "low"},
        {"reshuffle": True},
        {"seed": 1},
    ],
    ids=str,
)
def test_a_changed_setting_reuses_nothing(pets, change):
    with pets.served():
        pets.label()
        assert pets.label(**change).summary["reused"] == 0
        assert pets.label().summary["reused"] == 12


def test_a_changed_example_or_endpoint_reuses_nothing(pets):
    with pets.served():
        pets.label()
        (pets.examples / "cat/0.png").rename(pets.examples / "dog/was cat.png")
        assert pets.label().summary["reused"] == 0
        with pets.served():
            assert pets.label().summary["reused"] == 0


def test_no_key_reaches_the_store(pets):
    with pets.served("openai") as server:
        pets.label(store="store")
    assert server.key.encode() not in (pets.root / "store/store.sqlite").read_bytes()
