"""Telling whether a job is waiting, finished, worth another try, or beyond help.

A restarted server forgets its queue, and goes on reporting each job's last state for ever. But a
model's queue is first in, first out: once a later job has finished, one that still waits is lost.
"""

import re
import time
from enum import Enum, auto
from typing import Any

from interv.backends.ndif import limits
from interv.backends.ndif.deployments import Deployment, count_replicas
from interv.backends.ndif.ledger import Job, Ledger
from interv.backends.ndif.server import RESUME, ModelRefused, Server
from interv.errors import RunError

_STATES = {"PROVISIONING": "loading the model", "DEPLOYING": "loading the model", "RUNNING": "running"}
_PASSING = ("try again later", "cancelled or preempted", "re-sending it usually")
_DEAD_RUNNER = (
    "for the runner socket",
    "runner process exited",
    "connection closed before message complete",
    "brokenpipeerror",
    "connectionreseterror",
)
_HUB_FAULTS = ("localentrynotfounderror", "readtimeout", "remoteprotocolerror", "too many requests")
_QUOTA = re.compile(r"runtime limit reached.*try again in (\d+) min")
_REFUSED = ("could not deploy this model", "hotswapping is not supported")
_MEMORY = ("out of memory", "outofmemory", "can't allocate memory", "memoryerror")


class Setback(Enum):
    LOST = auto()
    FAULT = auto()
    TIME = auto()
    MEMORY = auto()
    QUOTA = auto()


class Watcher:
    def __init__(self, server: Server, deployment: Deployment, ledger: Ledger) -> None:
        self.server, self.deployment, self.ledger = server, deployment, ledger
        self.quota_returns = 0.0  # when the account may run a job again
        self.last_error = "it was lost"
        self.finished_sent = 0.0  # when the latest of our finished jobs was sent
        self._overtaken: dict[str, float] = {}

    def look(self, job: Job) -> bytes | Setback | None:
        """The job's result, or what went wrong, or None while it waits. A final error is raised."""
        answer, now = self.server.poll(job.id), time.time()
        if answer is None:
            expired = now - job.sent > limits.UNKNOWN_SECONDS
            return Setback.LOST if expired or job.sent < self.finished_sent else None
        self._charge(job, answer)
        if answer["status"] == "ERROR":
            job.state = "failed"
            return self._setback(answer.get("description") or "")
        if answer["status"] == "COMPLETED":
            self.finished_sent = max(self.finished_sent, job.sent)
            return self.server.download(answer["data"]) or Setback.LOST

        state = _STATES.get(answer["status"], "queued")
        if state != job.state or not job.since:
            job.state, job.since = state, now
            self._overtaken.pop(job.id, None)
        if state == "running" and now - job.since > limits.RUNNING_SECONDS:
            return Setback.TIME
        if job.sent < self.finished_sent:
            waited = now - self._overtaken.setdefault(job.id, now)
            if waited > limits.OVERTAKEN_SECONDS and not self._may_run_beside(job):
                return Setback.LOST
        return None

    def is_pending(self, probe: Job) -> bool:
        """Follow a job whose only use is to finish."""
        answer = self.server.poll(probe.id)
        status = answer and answer["status"]
        self._charge(probe, answer or {})
        if status == "COMPLETED":
            self.finished_sent = max(self.finished_sent, probe.sent)
        return status not in ("COMPLETED", "ERROR") and probe.sent > self.finished_sent

    def _charge(self, job: Job, answer: dict[str, Any]) -> None:
        """The answer that ends a job says how long it ran, whether or not it failed."""
        if isinstance(seconds := (answer.get("meta") or {}).get("runtime"), int | float):
            self.ledger.charge(job, seconds)

    def _may_run_beside(self, job: Job) -> bool:
        return job.state == "running" and count_replicas(self.server, self.deployment.key) > 1

    def _setback(self, description: str) -> Setback:
        said = self.last_error = self.server.quote(_error_in(description))
        words, model = said.lower(), self.deployment.id
        if any(phrase in words for phrase in _REFUSED):
            raise ModelRefused(
                f"NDIF can't load {model}. Choose from `interv models --remote`, or run it here with "
                f"--model. The server said: {said}"
            )
        if quota := _QUOTA.search(words):
            self.quota_returns = time.time() + 60 * int(quota[1])
            return Setback.QUOTA
        if "exceeded the execution timeout" in words:
            return Setback.TIME
        if any(phrase in words for phrase in _MEMORY):
            return Setback.MEMORY
        if any(phrase in words for phrase in _PASSING + _DEAD_RUNNER + _HUB_FAULTS):
            return Setback.FAULT
        raise RunError(f"A job failed on NDIF. {RESUME} The server said: {said}")


def _error_in(description: str) -> str:
    """A traceback's last error, whose message may go on for lines. The source above may hold any words."""
    if not description.startswith("Traceback"):
        return description
    lines = [line for line in description.splitlines() if line[:1].strip()]
    errors = [n for n, line in enumerate(lines) if line.split(":")[0].endswith(("Error", "Exception"))]
    return " ".join(lines[max(errors, default=-1) :])
