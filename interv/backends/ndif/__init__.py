"""Running traces as NDIF jobs, with no model weights on this machine.

server    the HTTP API, its faults, and the key
hosting   what the server hosts and this key may use
payload   a job's bytes, out and back
packing   which calls share a job
ledger    the saved ids of submitted jobs
watching  whether a job is waiting, finished or lost
dispatch  keeping jobs in flight until every call has its result
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from interv.backends.base import Backend


def open_ndif(
    name: str, candidates: list[str], *, revision: str | None, batch_size: int | None, jobs: Path | None
) -> Backend:
    """A backend for the first of `candidates` that the server hosts. It checks all that needs no job."""
    from interv._util import progress
    from interv.backends.ndif.backend import NdifBackend
    from interv.backends.ndif.hosting import check_versions, choose, read_hosting
    from interv.backends.ndif.server import Server
    from interv.models.checkpoint import open_checkpoint

    server = Server()
    deployment = choose(name, candidates, read_hosting(server))
    check_versions(server)
    checkpoint = open_checkpoint(deployment.id, deployment.revision or revision)
    chosen = checkpoint.id if name == checkpoint.id else f"{checkpoint.id} for {name}"
    loading = "" if deployment.state == "running" else ", which has to load it first"
    progress.say(f"Using {chosen} on NDIF at {server.host}{loading}")
    return NdifBackend(server, deployment, checkpoint, batch_size, jobs)


def first_hosted(candidates: list[str]) -> str | None:
    """The first of these Hub ids that the server hosts and the key may use."""
    from interv.backends.ndif.hosting import read_hosting
    from interv.backends.ndif.server import Server

    found = read_hosting(Server()).usable(candidates)
    return found.id if found else None
