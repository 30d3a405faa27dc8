import json
import math
import shutil
import socket
import subprocess
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
import torch

import interv
from interv.errors import InputError, RunError
from interv.judges import endpoint, open_judge, rubrics
from interv.judges.check import CLEAN
from interv.judges.endpoint import EndpointRater, read_rating
from interv.spec.judge import KEY_VARIABLE, JudgeSettings
from tests import literal
from tests.gguf_model import convert
from tests.judges.raters import scores
from tests.support import SMOL


def choice(content, *steps):
    """Each step maps tokens to probabilities, and its first was chosen."""
    logprobs = [
        {
            "token": next(iter(step)),
            "top_logprobs": [{"token": token, "logprob": math.log(p)} for token, p in step.items()],
        }
        for step in steps
    ]
    return {"message": {"content": content}, "logprobs": {"content": logprobs} if steps else None}


@pytest.mark.parametrize(
    ("reply", "rating"),
    [
        *[("10", 10), ("**7**", 7), ("Rating: 8/10", 8), ("6.5", 6.5), ("3\nIt repeats itself.", 3)],
        *[("Rating: [[8]]", 8), ("[[10]]", 10), ("**Rating:** [[7.5]]\nIt is clear.", 7.5)],
        *[
            ("It reads well, with 2 slips.\n\nRating: [[6]]", 6),
            ("Rating: [[11]]", None),
            ("[[3]] or [[4]]", None),
        ],
        *[("<think>\n2 or 3?\n</think>\n\n4", 4), ("<think>\n5", None)],
        *[(reply, None) for reply in ["0", "11", "", None, "On a scale of 1 to 10", "1. The text is"]],
    ],
)
def test_only_a_number_from_one_to_ten_is_a_rating(reply, rating):
    assert read_rating(choice(reply)) == rating


@pytest.mark.parametrize(
    ("reply", "steps", "rating"),
    [
        ("10", [{"10": 0.5, "9": 0.3, "1": 0.2}], 5 + 2.7 + 0.2),
        ("10", [{"1": 0.8, "9": 0.2}, {"0": 0.75, "</s>": 0.25}], 6 + 0.2 + 1.8),
        ("1", [{"1": 0.8, "2": 0.2}, {"</s>": 0.9, "0": 0.1}], 0.72 + 0.8 + 0.4),
        (" 8", [{" ": 1}, {"8": 0.4, " 8": 0.1, "6": 0.25, "The": 0.25}], (4 + 1.5) / 0.75),
        ("Rating: [[8]]", [{"Rating: [[": 1}, {"8": 0.5, "7": 0.5}, {"]]": 1}], 7.5),
        ("2 slips. [[8]]", [{"2": 0.5, "3": 0.5}, {" slips. [[": 1}, {"8": 1}, {"]]": 1}], 8),
        ("9", [{"9": 0.7, "1": 0.3}], 6.3 + 3),
        ("2", [{"2": 0.7, "1": 0.3}], 1.4 + 0.3),
    ],
)
def test_the_score_is_the_mean_answer_however_ten_is_split(reply, steps, rating):
    assert read_rating(choice(reply, *steps)) == pytest.approx(rating)


@pytest.fixture
def server(monkeypatch):
    """A scripted endpoint. `server.answer(question, request)` gives a status, a reply and any headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            running.keys.append(self.headers["Authorization"])
            status, reply, *headers = running.answer(request["messages"][0]["content"], request)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            body = reply if isinstance(reply, dict) else {"model": "served", "choices": [choice(reply)]}
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setattr(endpoint, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setenv("OPENAI_API_KEY", "another-companys-key")
    running = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    running.url, running.keys = f"http://127.0.0.1:{running.server_port}/v1", []
    fluent = [rubrics.question(pair, "paper") for pair in CLEAN]
    running.answer = lambda question, _: (200, "9" if question in fluent else "2")
    threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
    yield running
    running.shutdown()
    running.server_close()


def test_a_fault_is_retried_and_a_lasting_one_or_a_non_answer_is_null(server):
    rater, faults = EndpointRater("m", server.url, "paper"), [(503, ""), (429, "")]

    def answer(question, _):
        if "flaky" in question:
            return faults.pop() if faults else (200, "6")
        return (500, "") if "broken" in question else (200, "I can't say.")

    server.answer = answer
    assert scores(rater, [("", "flaky"), ("", "broken"), ("", "puzzling")]) == [6, None, None]
    assert set(server.keys) == {None}


def test_a_providers_error_under_http_200_is_read_as_that_error(server):
    down = {"error": {"code": 502, "message": "Provider returned error"}}
    cut_short = {"choices": [choice("1") | {"finish_reason": "error", "error": {"code": "server_error"}}]}
    rater, faults = EndpointRater("m", server.url, "paper"), [down, cut_short, {"error": {"code": 429}}]
    server.answer = lambda *_: (200, faults.pop() if faults else "10")
    assert scores(rater, [("a", " b")]) == [10]

    server.answer = lambda *_: (200, {"error": {"code": 402, "message": "Out of credits"}})
    with pytest.raises(RunError, match="402.*Out of credits.*account's limits"):
        scores(rater, [("a", " b")])
    server.answer = lambda _, request: (200, {"error": {"code": 400}} if "logprobs" in request else "7")
    assert scores(EndpointRater("m", server.url, "paper"), [("a", " b")]) == [7]


def test_a_text_that_moderation_flags_is_null_but_a_refused_key_stops_the_judging(server):
    rater, flagged = EndpointRater("m", server.url, "paper"), {"error": {"code": 403, "message": "Flagged"}}
    server.answer = lambda question, _: (403, flagged) if "rude" in question else (200, "8")
    assert scores(rater, [("", "rude"), ("", "kind")]) == [None, 8]
    server.answer = lambda *_: (403, "Key disabled")
    with pytest.raises(RunError, match=KEY_VARIABLE):
        scores(rater, [("", "kind")])


def test_a_server_that_ignores_the_newer_limit_still_gets_a_cap(server):
    caps = []
    server.answer = lambda _, request: caps.append(request.get("max_tokens")) or (200, "7")
    assert scores(EndpointRater("m", server.url, "paper"), [("a", " b")]) == [7]
    assert set(caps) == {endpoint.REPLY_TOKENS}


def test_a_server_that_refuses_probabilities_is_read_by_its_replies(server):
    server.answer = lambda _, request: (400, "") if "logprobs" in request else (200, "10")
    rater = EndpointRater("m", server.url, "script")
    assert scores(rater, [("a", " b")]) == [10] and "its replies" in rater.description


def test_a_copy_of_the_judge_is_told_that_a_style_is_intended(server, tiny):
    judge = open_judge(JudgeSettings(judge=f"openai:m@{server.url}", perplexity_model=tiny()))
    server.answer = lambda question, _: (200, "9" if "Speak {in} rhyme." in question else "3")
    pairs = [("Where is it?", "On the mat, by the cat.")]
    assert judge.rate(pairs)["coherence"].item() == 3
    told = judge.for_style(["Speak {in} rhyme.", "Be kind."])
    assert told.rate(pairs)["coherence"].item() == 9 and judge.rate(pairs)["coherence"].item() == 3
    assert len({judge.id, told.id, judge.for_style(["Be kind."]).id}) == 3
    assert told.id == judge.for_style(["Be kind.", "Speak {in} rhyme."]).id
    assert judge.for_style([]) is judge and told.for_style([]).id == judge.id
    assert "“Be kind.”" in told.info.description and told.info.check == judge.info.check


def hidden_reasoning(request):
    if "logprobs" in request:
        return 403, "You are not allowed to request logprobs from this model"
    if request.keys() & {"max_tokens", "temperature"}:
        return 400, "Unsupported parameter"
    return 200, "7" if request["max_completion_tokens"] > 500 else ""


def open_reasoning(request):
    room = request.get("max_completion_tokens") or request["max_tokens"]
    return 200, "<think>It has 2 faults." + "</think> 7" * (room > 500)


@pytest.mark.parametrize(
    ("answer", "limit", "said"),
    [
        (
            lambda request: (400, "") if "max_tokens" in request else (200, "7"),
            "max_completion_tokens",
            "replies",
        ),
        (
            lambda request: (422, "") if "max_completion_tokens" in request else (200, "7"),
            "max_tokens",
            "replies",
        ),
        (hidden_reasoning, "max_completion_tokens", "reasoned. They are sampled"),
        (open_reasoning, "max_tokens", "has reasoned."),
    ],
)
def test_each_kind_of_server_is_asked_its_own_way_with_one_request_a_text(server, answer, limit, said):
    requests = []
    server.answer = lambda _, request: requests.append(request) or answer(request)
    rater = EndpointRater("m", server.url, "paper")
    requests.clear()
    assert scores(rater, [("a", " b")]) == [7] and said in rater.description
    [request] = requests
    assert (request[limit] > 500) == ("reasoned" in said)


def test_a_server_that_refuses_every_way_of_asking_is_refused_with_its_reason(server):
    server.answer = lambda *_: (400, "No such model")
    with pytest.raises(InputError, match="400.*No such model"):
        EndpointRater("m", server.url, "paper")


@pytest.mark.parametrize(
    ("header", "seconds"), [("17", 17), ("0.5", 0.5), ("date", 60), ("soon", 0), ("86400", None)]
)
def test_retry_after_is_waited_for_unless_it_is_too_long(server, monkeypatch, header, seconds):
    rater, waits = EndpointRater("m", server.url, "paper"), []
    header = formatdate(time.time() + 60, usegmt=True) if header == "date" else header
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=waits.append))
    server.answer = lambda *_: (200, "6") if waits else (429, "", ("Retry-After", header))
    if seconds is None:
        with pytest.raises(RunError, match="429"):
            scores(rater, [("a", " b")])
    else:
        assert scores(rater, [("a", " b")]) == [6]
    assert waits == pytest.approx([] if seconds is None else [seconds], rel=0.5)


def test_the_key_is_sent_and_is_in_no_file_or_message(server, monkeypatch, tmp_path, tiny, capsys):
    monkeypatch.setenv(KEY_VARIABLE, "sk-secret")
    (tmp_path / "in.csv").write_text("text\nsome words")
    settings = {"judge": f"openai:m@{server.url}", "perplexity_model": tiny()}
    scored = interv.score(tmp_path / "in.csv", tmp_path / "out.parquet", **settings)
    assert scored.rows["coherence"].to_list() == [2] and scored.rows["perplexity"][0] > 1
    assert set(server.keys) == {"Bearer sk-secret"}
    assert b"sk-secret" not in (tmp_path / "out.parquet").read_bytes()

    rater = EndpointRater("m", server.url, "paper")
    server.answer = lambda *_: (401, "Wrong key: sk-secret")
    with pytest.raises(InputError, match=KEY_VARIABLE) as at_the_start:
        EndpointRater("m", server.url, "paper")
    with pytest.raises(RunError, match=KEY_VARIABLE) as later:
        scores(rater, [("a", " b")])
    assert "sk-secret" not in f"{at_the_start.value} {later.value} {capsys.readouterr()}"


def test_a_lost_server_stops_the_judging_and_gives_no_nulls(server):
    rater = EndpointRater("m", server.url, "paper")
    server.shutdown()
    server.server_close()
    with pytest.raises(RunError, match="Lost the judge"):
        scores(rater, [("a", " b")])
    with pytest.raises(InputError, match="Can't reach"):
        EndpointRater("m", server.url, "paper")


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama.cpp isn't on PATH")
    model = tmp_path_factory.getbasetemp() / "smol.gguf"
    if not model.exists():
        convert(literal.load(SMOL)[0], model)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # Left alone, so small a model answers with prose. The server reports probabilities before the grammar.
    options = f"--host 127.0.0.1 --port {port} --offline -t 1 -c 512 -np 1 -fa off -ctk f32 -ctv f32"
    command = ["llama-server", "-m", str(model), *options.split(), "--grammar", 'root ::= [1-9] | "10"']
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def ready():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx.ConnectError:
            return False

    try:
        while not ready():
            assert process.poll() is None, "llama-server stopped"
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


@pytest.mark.usefixtures("any_mass")
def test_llama_cpp_gives_the_mean_answer_that_transformers_gives(llama_cpp):
    model, tokenizer = literal.load(SMOL)
    pair, digits = ("Today I", " walked to work."), tokenizer.encode("1234567890")
    ids = literal.prompt_ids(SMOL, rubrics.question(pair, "paper"), chat=True)
    first, second = model(torch.tensor([[*ids, digits[0]]])).logits[0, -2:].softmax(-1)
    shown = first * (first >= first.topk(20).values[-1])  # the API gives the likeliest 20
    p, ten = shown[digits[:9]], second[digits[9]]
    expected = (p @ torch.arange(1.0, 10) + 9 * p[0] * ten) / p.sum()

    rater = EndpointRater("smol", llama_cpp, "paper")
    assert "its probabilities" in rater.description
    assert scores(rater, [pair]) == pytest.approx([expected.item()], abs=0.01)


def test_a_small_chat_model_behind_llama_cpp_is_refused(llama_cpp, tiny):
    with pytest.raises(InputError, match="smol is refused"):
        open_judge(JudgeSettings(judge=f"openai:smol@{llama_cpp}", perplexity_model=tiny()))
