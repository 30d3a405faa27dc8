"""The backend: the same calls as a local run, many to a job."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from interv._util import progress
from interv.backends.base import Backend, Call
from interv.backends.ndif import limits, payload
from interv.backends.ndif.deployments import Deployment
from interv.backends.ndif.dispatch import Dispatch
from interv.backends.ndif.job import job_settings
from interv.backends.ndif.job_status import Watcher
from interv.backends.ndif.ledger import Ledger
from interv.backends.ndif.server import Server
from interv.errors import RunError
from interv.models.checkpoint import Checkpoint
from interv.models.proof import check_proof, proof_arguments
from interv.traces.proof import prove

# By host and model, to spare a second backend its first job. Every job checks that it still holds.
_dtypes: dict[tuple[str, str], str] = {}


class NdifBackend:
    remote = True
    instead: Callable[[], Backend] | None = None  # opens the preset's next checkpoint

    def __init__(
        self,
        server: Server,
        deployment: Deployment,
        checkpoint: Checkpoint,
        batch_size: int | None,
        jobs: Path | None,
    ) -> None:
        self.checkpoint = checkpoint
        self.generation_options: dict[str, Any] = {}
        self._server, self._deployment, self._batch_size = server, deployment, batch_size
        self._place = server.host, deployment.key
        self._ledger = Ledger(jobs, *self._place)
        self._watcher = Watcher(server, deployment, self._ledger)
        self._dtype: str | None = None

    @property
    def dtype(self) -> str:
        self._dtype = self._dtype or _dtypes.get(self._place)
        if self._dtype is None:
            with progress.bar("Proving that edits work on NDIF", 1) as advance:
                self._dispatch().run_proof()
                advance(1)
        assert self._dtype
        return self._dtype

    def batch_size(self, length: int) -> int:
        """It depends on nothing that changes, so that a restarted client makes the same calls."""
        if self._batch_size:
            return self._batch_size
        cached = 2 * self.checkpoint.cached_values  # in half precision
        fits = max(1, min(limits.CALL_TOKENS, limits.CALL_CACHE_BYTES // cached) // length)
        return min(1 << fits.bit_length() - 1, limits.CALL_ROWS)

    def run(self, calls: Iterable[Call]) -> Iterator[tuple[Call, Any]]:
        return self._dispatch().run(calls)

    def close(self) -> None:
        vars(self).pop("_model", None)

    def request(self, calls: list[Call]) -> bytes:
        """A job's payload. Each starts with the proof, since a server can change overnight."""
        proof = prove, proof_arguments(self.checkpoint)
        work = [proof, *((call.trace, call.args) for call in calls)]
        return payload.dump(self._model, work, job_settings(self.checkpoint, calls))

    @cached_property
    def _model(self) -> Any:
        return payload.weightless(self.checkpoint)

    def _dispatch(self) -> Dispatch:
        return Dispatch(self.request, self._submit, self._results, self._watcher, self._ledger)

    def _submit(self, request: bytes) -> str:
        return self._server.submit(payload.envelope(self.checkpoint, self._deployment.key), request)

    def _results(self, content: bytes) -> list[Any]:
        proof, *results = payload.load(content)
        where = f"{self.checkpoint.id} on NDIF at {self._server.host}"
        if proof["errors"].get("edit"):
            raise RunError(
                f"An edit to {where} didn't reach the next block, so every result would be wrong. "
                "Tell the server's operators, and run here with --model meanwhile."
            )
        check_proof(self.checkpoint, proof)
        dtype = _dtypes[self._place] = proof["dtype"]
        if self._dtype not in (None, dtype):
            raise RunError(
                f"{where} has changed from {self._dtype} to {dtype}, and their rows can't be mixed. "
                "Repeat the command with another --out."
            )
        self._dtype = dtype
        return results
