"""These tests need the real NDIF server that tests/ndif_server/run starts. A job costs seconds.

The server loads whatever it is asked for, so `remote=tiny("llama")` works too.
"""

import os
from pathlib import Path

import pytest

from tests.artifacts.hub import Hub, using

HOST = "http://127.0.0.1:8001"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.remote)


@pytest.fixture(scope="session", autouse=True)
def _server():
    if os.environ["NDIF_HOST"] != HOST:
        pytest.fail("Run these with `make test-remote`, which starts the server.", pytrace=False)
    from interv.backends.ndif import limits

    limits.QUEUE_SECONDS = 600  # so that a stuck server fails a test, and doesn't hold it overnight


@pytest.fixture(scope="session", autouse=True)
def servers_hub(tmp_path_factory):
    """The sandbox of each model in a test's folder knows no other Hub."""
    started = Hub(tmp_path_factory.mktemp("hub"))
    (tmp_path_factory.getbasetemp() / "hub-address").write_text(started.host)
    yield started
    started.close()


@pytest.fixture
def hub(servers_hub, tmp_path):
    with using(servers_hub, tmp_path / "downloads"):
        yield servers_hub


@pytest.fixture(scope="session")
def server_dtype():
    return os.environ.get("NDIF_DEFAULT_DTYPE", "float32")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Readings are cached by checkpoint and dtype, so a shared cache would let local ones stand in."""
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def submitted(monkeypatch):
    """The size in bytes of each job that this process submits."""
    from interv.backends.ndif.server import Server

    sizes, submit = [], Server.submit

    def counting(self, envelope, payload):
        sizes.append(len(payload))
        return submit(self, envelope, payload)

    monkeypatch.setattr(Server, "submit", counting)
    return sizes
