"""Bad input gets status 2 and one message, before any model runs, and leaves nothing behind."""

import http.server
import os
import sys
import threading

import pytest

from interv.backends.local import LocalBackend
from interv_cli.main import main
from tests.support import cli, save_tiny_model


@pytest.fixture
def refusal(tiny, tmp_path, monkeypatch, capsys):
    """Run `interv sweep` in an empty folder, and return its message."""
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setattr(LocalBackend, "model", property(lambda _: pytest.fail("the model was loaded")))

    def run(*args):
        model = [] if "--model" in args else ["--model", tiny()]
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["interv", "sweep", *model, "--judge", "none", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, message = capsys.readouterr()
        assert (stopped.value.code, out, list(work.iterdir())) == (2, "", [])
        assert len(message.splitlines()) == 1
        return message

    return run


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--method", "stering"], "Did you mean 'steering'"),
        (["--method", "missing.py:Mine"], "missing.py"),
        (["--model", "./no/such/folder"], "Unknown model"),
        (["--layer", "3"], "layers 0 to 2"),
        (["--layer", "1-3"], "layers 0 to 2"),
        (["--layer", "2-1"], "rising span"),
        (["--goal", "remove"], "suppress"),
        (["--system", "Be brief.", "--no-chat"], "chat template"),
        (["--layer", "-1"], "layers 0 to 2"),
        (["--layer", "middle"], "layer can't be 'middle'"),
        (["--strength", "nan"], "finite number"),
        (["--alpha", "inf"], "finite number"),
        (["--strength", "1", "--alpha", "1"], "not both"),
        (["--alpha", "steerng=1"], "Did you mean 'steering'"),
        (["--topic", " "], "empty"),
        (["--prompts", "absent.txt"], "absent.txt"),
        (["--max-prompts", "0"], "max_prompts can't be 0"),
        (["--max-new-tokens", "256"], "context of 256"),
        (["--samples", "100000", "--temperature", "1"], "over 2,000,000 rows"),
        (["--samples", "2"], "--temperature"),
        (["--schedule", "sometimes"], "until-hit"),
        (["--device", "cuda:99"], "no device"),
        (["--dtype", "int4"], "bfloat16"),
        (["--shard", "0/4"], "I from 1 to N"),
        (["--remote", "gpt2"], "not both"),
        (["--method", "vector"], "--vector FILE"),
        (["--method", "logit-bias", "--strength", "1"], "--alpha"),
        (["--feature", "tea=3"], "isn't one of the topics"),
    ],
)
def test_a_bad_flag_is_refused(refusal, args, expected):
    assert expected in refusal(*args)


def test_an_empty_prompt_file_is_refused(refusal, tmp_path):
    (tmp_path / "empty.txt").write_text("\n \n")
    assert "empty.txt is empty" in refusal("--prompts", tmp_path / "empty.txt")


def test_a_prompt_too_long_for_the_context_is_named_by_its_line(refusal, tmp_path):
    (tmp_path / "long.txt").write_text("Short\n\n" + "coffee " * 300)
    assert "line 3" in refusal("--prompts", tmp_path / "long.txt")


def test_an_unwritable_folder_is_refused(refusal, tmp_path):
    (tmp_path / "file").touch()  # permissions wouldn't stop root
    assert "Can't write to" in refusal("--out", tmp_path / "file/run")


def test_an_unknown_key_in_a_spec_suggests_the_nearest(refusal, tmp_path):
    (tmp_path / "spec.toml").write_text("strenght = [0.1]")
    assert "Did you mean 'strength'" in refusal(tmp_path / "spec.toml")


def test_an_architecture_whose_layers_cant_be_located_is_refused(refusal, tmp_path):
    model = save_tiny_model(
        "opt", tmp_path / "opt", ffn_dim=32, word_embed_proj_dim=16, do_layer_norm_before=False
    )
    assert "it has no final norm" in refusal("--model", model)


def test_a_gated_model_says_how_to_get_access(tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
        }
        result = cli("sweep", "--model", "llama3-8b", "--out", tmp_path / "run", env=env)
        hub.shutdown()
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1
    assert "is gated, and the Hub refused" in result.stderr and "HF_TOKEN" in result.stderr
    assert not (tmp_path / "run").exists()
