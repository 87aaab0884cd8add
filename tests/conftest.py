import os

# Each worker has a core to itself, and threads that outnumber the cores only spin. This must come
# before NumPy is imported.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest

from manyshot.store import Store
from tests.support import Cli, Collection
from tests.tiny_models import save_tiny_models

_ACCOUNTS = (
    "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENROUTER_", "MANYSHOT_API_KEY", "AWS_", "RAY_"
)  # fmt: skip


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, tmp_path_factory):
    """No test touches the user's store and, unless it is live, none sees a real key."""
    monkeypatch.setenv("MANYSHOT_STORE", str(tmp_path_factory.mktemp("default-store")))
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
