"""The ids of submitted jobs, a file for each, so that a restarted client can collect them.

A job that has ended leaves its runtime, which the run's folder then takes into run.json.
"""

import json
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from interv._util import cache
from interv._util.files import replacing, saving
from interv.backends.ndif.job_size import Item


@dataclass(eq=False)
class Job:
    items: list[Item]  # the calls that wait for it; for a saved job, those asked for so far
    names: list[str] = field(default_factory=list)  # all its calls, in the order of its results
    id: str = ""
    sent: float = 0.0
    state: str = "queued"
    since: float = 0.0  # when it was first seen in this state
    attempts: int = 0
    not_before: float = 0.0
    results: dict[str, Any] | None = None  # those not yet delivered, once it has finished
    file: str = field(default_factory=lambda: uuid.uuid4().hex)


class Ledger:
    """One model's jobs on one server. Others may share the folder."""

    def __init__(self, folder: Path | None, host: str, model_key: str) -> None:
        self.folder, self._prefix = folder, cache.digest(host, model_key)[:8]

    def read(self) -> list[Job]:
        jobs = []
        for path in self.folder.glob(f"{self._prefix}-*.json") if self.folder else ():
            try:
                saved = json.loads(path.read_text(encoding="utf-8"))
                file = path.stem.partition("-")[2]
                jobs.append(Job([], saved["calls"], saved["id"], saved["sent"], file=file))
            except (ValueError, KeyError, TypeError, RecursionError):  # its calls are simply sent again
                path.unlink()
        return sorted(jobs, key=lambda job: job.sent)

    def save(self, job: Job) -> None:
        self._write(self._name(job), json.dumps({"id": job.id, "sent": job.sent, "calls": job.names}))

    def charge(self, job: Job, seconds: float) -> None:
        """The name is a digest, since the id itself would let a run's readers fetch the job's result."""
        self._write(f"{cache.digest(self._prefix, job.id)}.seconds", str(seconds))

    def forget(self, job: Job) -> None:
        if self.folder:
            (self.folder / self._name(job)).unlink(missing_ok=True)

    def _write(self, name: str, text: str) -> None:
        if self.folder:
            with saving(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                with replacing(self.folder / name) as temporary:
                    temporary.write_text(text)

    def _name(self, job: Job) -> str:
        return f"{self._prefix}-{job.file}.json"
