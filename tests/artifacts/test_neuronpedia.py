"""`interv features --neuronpedia`, against a loopback server that follows the documented API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from interv import find_features
from interv.artifacts.neuronpedia import search
from interv.errors import InputError, RunError
from interv_cli.main import app
from tests.random_artifacts import save_sae


@pytest.fixture
def service(monkeypatch):
    results = [{"index": str(i // 2), "description": f"[bold]label\x1b {i}"} for i in range(30)]
    state = SimpleNamespace(status=200, asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.asked.append((self.path, self.headers["x-api-key"], body))
            end = body["offset"] + 20
            page = {"results": results[end - 20 : end], "hasMore": end < len(results), "nextOffset": end}
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(json.dumps(page if state.status == 200 else {"message": "no"}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("NEURONPEDIA_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NEURONPEDIA_API_KEY", "key-for-tests")
        yield state
        server.shutdown()


def test_a_search_follows_pages_and_lists_each_feature_once(service):
    assert list(search("gpt2-small/9-res-jb", "snow")) == list(range(15))
    body = {"modelId": "gpt2-small", "layers": ["9-res-jb"], "query": "snow"}
    assert service.asked == [
        ("/api/explanation/search", "key-for-tests", body | {"offset": n}) for n in (0, 20)
    ]


@pytest.mark.parametrize(
    ("status", "message"), [(429, "200 searches an hour"), (401, "API_KEY"), (500, "500")]
)
def test_a_failure_is_explained_without_the_key(service, status, message):
    service.status = status
    with pytest.raises(RunError, match=message) as caught:
        search("m/s", "snow")
    assert "key-for-tests" not in str(caught.value)


def test_nothing_is_sent_unasked_for_a_short_query_or_for_an_unlisted_sae(service, tiny, tmp_path):
    folder = save_sae(tmp_path, tiny(), 1)
    assert find_features("snow", model=tiny(), sae=folder)["label"].is_null().all()
    with pytest.raises(InputError, match="no labels"):
        find_features("snow", model=tiny(), sae=folder, neuronpedia=True)
    with pytest.raises(InputError, match="3 characters"):
        search("m/s", "ox")
    assert not service.asked


def test_the_command_shows_labelled_features_with_evidence_and_labels_stay_text(service, tiny, tmp_path):
    folder = save_sae(tmp_path, tiny(), 1, metadata={"neuronpedia_id": "m/s"})
    words = ["features", "snow", "--model", tiny(), "--sae", folder, "--neuronpedia", "--top", "2"]
    result = CliRunner().invoke(app, words, env={"COLUMNS": "200"}, catch_exceptions=False)
    [line] = [line for line in result.stdout.splitlines() if "[bold]label 2" in line]
    assert line.split()[0] == "1" and "% / " in line and "\x1b" not in result.stdout
