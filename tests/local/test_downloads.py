"""A model that cannot be downloaded. The hub here is a server of the tests' own."""

import errno
import socket

import pytest
from huggingface_hub import constants

from manyshot import ModelError
from manyshot.encoders.checkpoint import fetch_checkpoint
from tests.loopback.wire import Response, listen


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


def cause(commit=None):
    with pytest.raises(ModelError, match=r"tests/encoder.* is not on this machine") as raised:
        fetch_checkpoint("tests/encoder", commit)
    return str(raised.value)


def test_offline_mode_is_named_with_where_to_put_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE forbids" in cause()
    assert str(tmp_path / "hub") in cause()


def test_no_connection_is_not_blamed_on_the_name(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "check the connection" in cause()
        assert "name" not in cause().rpartition("copy")[0]


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(503, "", "answered 503; try again later"), (404, "RevisionNotFound", "no longer has")],
)
def test_the_hubs_own_answer_is_passed_on(monkeypatch, status, code, message):
    with listen(lambda _: Response({}, status, {"X-Error-Code": code})) as origin:
        monkeypatch.setattr(constants, "ENDPOINT", origin)
        assert message in cause("a" * 40 if code else None)


def test_a_full_disk_is_named(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("huggingface_hub.snapshot_download", full)
    assert "cannot be written: No space left" in cause()
