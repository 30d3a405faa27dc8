import pytest

from interv.backends import open_backend
from interv.backends.ndif import backend, limits
from tests.artifacts.hub import hub  # noqa: F401
from tests.backends.ndif_mock import MockNdif, deployed


@pytest.fixture(scope="session")
def served(tiny):
    return open_backend(tiny("llama"), device="cpu").model


@pytest.fixture
def ndif(tiny, served, monkeypatch):
    mock = MockNdif(served, [deployed(tiny("llama"))])
    monkeypatch.setenv("NDIF_HOST", mock.host)
    monkeypatch.setattr(backend, "_dtypes", {})
    for name in ("POLL_SECONDS", "RETRY_SECONDS", "OVERTAKEN_SECONDS"):
        monkeypatch.setattr(limits, name, 0.001)
    yield mock
    mock.close()


@pytest.fixture
def connect(ndif, tiny, tmp_path):
    return lambda: open_backend(tiny("llama"), remote=True, jobs=tmp_path / "jobs")
