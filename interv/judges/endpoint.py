"""A judge behind an OpenAI-compatible chat endpoint."""

import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, retry_if_result

from interv.errors import InputError, RunError
from interv.judges import rubrics
from interv.judges.pairs import Pair, Scores
from interv.spec.judge import KEY_VARIABLE, Rubric

IN_FLIGHT, BATCH = 8, 64
ATTEMPTS, FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS, TIMEOUT_SECONDS = 5, 1.0, 300, 300
REPLY_TOKENS, THINKING_TOKENS = 12, 8192
_HARMLESS = ("Today I", " walked to work.")
# What reading a response raises if it is an error, or isn't a chat completion's JSON.
_NO_COMPLETION = (httpx.HTTPStatusError, ValueError, LookupError, TypeError, AttributeError)

# Ways to ask, best first. Servers differ in the limit's name, and in whether they give probabilities.
# A server that lacks `max_tokens` says so, where Ollama silently ignores the other name.
_LIMITS = ("max_tokens", "max_completion_tokens")
_AT_ONCE = [
    {"temperature": 0, limit: REPLY_TOKENS, **probabilities}
    for probabilities in ({"logprobs": True, "top_logprobs": 20}, {})
    for limit in _LIMITS
]
# A reasoning model needs room, and may refuse a temperature. Its probabilities would be of its thoughts.
_AFTER_THINKING = [{limit: THINKING_TOKENS, **cold} for cold in ({"temperature": 0}, {}) for limit in _LIMITS]

# A number that stands alone, so that "On a scale of 1 to 10" and "1. The text" are not read as 1.
_REPLY = re.compile(
    r"[\s*\"'\[]*(?:(?:rating|score)[\s*:\[]*)?(?P<rating>\d+(?:\.\d+)?)"
    r"(?: ?/ ?10| out of 10)?[ *\"'\].]*(?:\n|$)",
    re.IGNORECASE,
)
_MARKED = re.compile(r"\[\[ ?(\d+(?:\.\d+)?) ?\]\]")  # MT-Bench's form, which may follow an explanation


class EndpointRater:
    follows_instructions, languages = True, None
    instructions: tuple[str, ...] = ()

    def __init__(self, model: str, url: str, rubric: Rubric) -> None:
        self.name, self.rubric = model, rubric
        self.url = url.rstrip("/").removesuffix("/chat/completions")
        self.setting = f"openai:{model}@{self.url}"
        # Not OPENAI_API_KEY, which would hand one company's key to whichever server is named.
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError(
                f"{KEY_VARIABLE} holds a space or an unusual character. Set it to the key alone."
            )
        self._options, served, probabilities = self._probe()
        self._server = ["endpoint", self.url, model, served, probabilities]
        source = "its replies, since the server gives no probabilities"
        if probabilities:
            source = "its probabilities"
        elif self._options in _AFTER_THINKING:
            source = "its replies, after it has reasoned"
        if "temperature" not in self._options:
            source += ". They are sampled, since the server takes no temperature"
        self.description = (
            f"{served}, at {self.url}, rated {rubrics.SUBJECTS[rubric]} from 1 to 10. "
            f"Scores come from {source}."
        )

    @property
    def identity(self) -> list[Any]:
        identity = [*self._server, rubrics.identity(self.rubric, self.instructions)]
        if self._options in _AFTER_THINKING:  # the limit's name doesn't change a score
            cold = {"temperature": 0} if "temperature" in self._options else {}
            identity.append({"max_completion_tokens": THINKING_TOKENS, **cold})
        return identity

    def score(self, pairs: Sequence[Pair]) -> Iterator[Scores]:
        pool = ThreadPoolExecutor(IN_FLIGHT)
        try:
            with self._client() as client:
                for start in range(0, len(pairs), BATCH):
                    batch = pairs[start : start + BATCH]
                    ratings = pool.map(lambda pair: self._rate(client, pair), batch)
                    yield {pair: {"coherence": rating} for pair, rating in zip(batch, ratings, strict=True)}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _probe(self) -> tuple[dict[str, Any], str, bool]:
        """How to ask, which model answers (some servers ignore the name), and if it gives probabilities."""
        try:
            with self._client() as client:
                for options in _AT_ONCE + _AFTER_THINKING:
                    response = self._ask(client, _HARMLESS, options, attempts=2)
                    status = response.status_code
                    if status in (400, 422) or (status == 403 and "logprobs" in response.text):
                        continue
                    reply = response.raise_for_status().json()
                    choice = reply["choices"][0]
                    if options in _AFTER_THINKING or not _thinks(choice["message"]):
                        given = "logprobs" in options and (choice.get("logprobs") or {}).get("content")
                        return options, str(reply.get("model") or self.name), bool(given)
            raise InputError(self._refusal(response))
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise InputError(
                f"Can't reach the judge at {self.url} ({error}). Check the URL and the server."
            ) from None
        except _NO_COMPLETION:
            raise InputError(self._refusal(response)) from None

    def _rate(self, client: httpx.Client, pair: Pair) -> float | None:
        try:
            response = self._ask(client, pair, self._options, ATTEMPTS)
            if (
                response.status_code == 403
                and self._ask(client, _HARMLESS, self._options, ATTEMPTS).is_success
            ):
                return None  # moderation refused this one text
        except httpx.TransportError as error:
            raise RunError(
                f"Lost the judge at {self.url} ({error}). Repeat the command when the server is back."
            ) from None
        if response.status_code in (401, 402, 403, 404, 429):  # the next text would fare no better
            raise RunError(self._refusal(response))
        try:
            return read_rating(response.raise_for_status().json()["choices"][0])
        except _NO_COMPLETION:
            return None

    def _client(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return httpx.Client(headers=headers, timeout=TIMEOUT_SECONDS)

    def _ask(
        self, client: httpx.Client, pair: Pair, options: dict[str, Any], attempts: int
    ) -> httpx.Response:
        messages = [{"role": "user", "content": rubrics.question(pair, self.rubric, self.instructions)}]
        body = {"model": self.name, "messages": messages, **options}
        retrying = Retrying(
            retry=retry_if_exception_type(httpx.TransportError)
            | retry_if_result(
                lambda response: response.status_code in (408, 429) or response.is_server_error
            ),
            stop=lambda state: state.attempt_number >= attempts or _wait(state) > LONGEST_WAIT_SECONDS,
            wait=_wait,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        return retrying(lambda: _with_true_status(client.post(f"{self.url}/chat/completions", json=body)))

    def _refusal(self, response: httpx.Response) -> str:
        said = response.text.replace(self._key, "[key]") if self._key else response.text
        fix = "Check the model's name, and the URL, which usually ends in /v1."
        if response.status_code in (401, 403):
            fix = f"Put a valid key in {KEY_VARIABLE}."
        elif response.status_code in (402, 429):
            fix = "Check the account's limits, and repeat the command."
        return f"The judge at {self.url} answered {response.status_code}, {said[:200]!r}. {fix}"


def _with_true_status(response: httpx.Response) -> httpx.Response:
    """OpenRouter answers 200 once a provider has begun, and puts that provider's error in the body."""
    with suppress(*_NO_COMPLETION):
        reply = response.raise_for_status().json()
        if error := reply.get("error") or reply["choices"][0].get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            response.status_code = code if isinstance(code, int) and 400 <= code < 600 else 502
    return response


def _wait(state: RetryCallState) -> float:
    """Seconds until the next attempt: the server's Retry-After, as a number or a date, or a growing pause."""
    assert state.outcome
    asked = "" if state.outcome.failed else state.outcome.result().headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return float(asked)
    if date := parsedate_tz(asked):
        return max(mktime_tz(date) - time.time(), 0)
    return FIRST_WAIT_SECONDS * 3 ** (state.attempt_number - 1)


def _thinks(message: dict[str, Any]) -> bool:
    """Some servers hide the thoughts, and then a short limit leaves no reply at all."""
    content = (message.get("content") or "").strip()
    return not content or "think>" in content or any(map(message.get, ("reasoning", "reasoning_content")))


def read_rating(choice: dict[str, Any]) -> float | None:
    """The score in one of a completion's choices, or None if its reply is no rating."""
    _, thought, answer = (choice["message"]["content"] or "").rpartition("</think>")
    reply, marked = _REPLY.match(answer), set(_MARKED.findall(answer))
    if not reply and len(marked) != 1:
        return None
    number = reply["rating"] if reply else marked.pop()
    if not 1 <= float(number) <= 10:
        return None
    steps = (choice.get("logprobs") or {}).get("content") or []
    while steps and not any(map(str.isdigit, steps[0]["token"])):
        steps = steps[1:]
    # The probabilities are those of the reply's first number, which must be the rating.
    if thought or not reply or "." in number or not steps or not steps[0].get("top_logprobs"):
        return float(number)

    p = [_probability(steps[0], str(answer)) for answer in rubrics.ANSWERS]
    if not any(p):  # the digit shares its token with something else
        return float(number)
    if not p[-1]:  # "10" may be "1" then "0"
        if steps[0]["token"].strip() == "1":
            ten = _probability(steps[1], "0") if steps[1:] else 0.0
            ten = ten or float(number == "10")
        else:  # the server shows nothing after a token that it didn't choose, so go by the nearer end
            ten = float(sum(p[5:]) > sum(p[1:5]))
        p[0], p[-1] = p[0] * (1 - ten), p[0] * ten
    return rubrics.expected_rating(p)


def _probability(step: dict[str, Any], answer: str) -> float:
    options = step.get("top_logprobs") or []
    return sum(math.exp(option["logprob"]) for option in options if option["token"].strip() == answer)
