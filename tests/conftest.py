import gc
import os
import sqlite3
import tempfile
from functools import cache

# Each worker has a core to itself, and threads that outnumber the cores only spin. This must come
# before NumPy is imported.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import typer
from genai_prices.data_snapshot import set_custom_snapshot

from manyshot.store import Store
from tests.price_table import PRICE_TABLE
from tests.support import Cli, Collection
from tests.tiny_models import save_tiny_models

# With PyTorch and the SDKs loaded, the garbage collector has a great many objects to visit.
gc.set_threshold(50_000)
set_custom_snapshot(PRICE_TABLE)  # A test that starts a process of its own must give it --price.

_ACCOUNTS = (
    "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENROUTER_", "MANYSHOT_API_KEY", "AWS_", "RAY_"
)  # fmt: skip


@pytest.fixture(autouse=True, scope="session")
def without_needless_waits():
    """No test cuts the power, so none waits for the disk. The parser is built once, as in a run."""
    connect = sqlite3.connect

    def connect_without_syncing(path, *arguments, **settings):
        connection = connect(path, *arguments, **settings)
        if str(path).endswith("store.sqlite"):
            connection.execute("PRAGMA synchronous = OFF")
        return connection

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_without_syncing)
        patch.setattr(os, "fsync", lambda _: None)
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        yield


@pytest.fixture(autouse=True, scope="session")
def graph_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MANYSHOT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def default_stores(tmp_path_factory):
    return tmp_path_factory.mktemp("default-stores")


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, default_stores):
    """No test touches the user's store and, unless it is live, none sees a real key."""
    monkeypatch.setenv("MANYSHOT_STORE", tempfile.mkdtemp(dir=default_stores))
    if request.node.get_closest_marker("live"):
        return
    for variable in list(os.environ):
        if variable.startswith(_ACCOUNTS):
            monkeypatch.delenv(variable)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("google.auth.default", lambda **_: pytest.fail("Looked for credentials."))
    monkeypatch.setattr("manyshot.labelers.prompted.sending.rate.FIRST_PAUSE", 0.001)
    monkeypatch.setattr("manyshot.labelers.prompted.sending.deferred.FIRST_POLL_SECONDS", 0.001)


@pytest.fixture
def collection(tmp_path, monkeypatch):
    """Makes a collection in the working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda **sizes: Collection(tmp_path, monkeypatch, **sizes)


@pytest.fixture
def pets(collection):
    return collection()


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    return save_tiny_models(tmp_path_factory.mktemp("models"))


@pytest.fixture
def cli(capsys):
    return Cli(capsys)
