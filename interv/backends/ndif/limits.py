"""How large a job may be, and how long each wait may last. Sizes are after compression."""

import math
import os

from interv.errors import InputError

PUBLIC_DOMAIN = "ndif.us"
PUBLIC_BYTES = 1_000_000  # in a request to the public service. Jobs are packed to this on every server.
# Another server queues a request as one Redis value, and Redis refuses a value over 512 MiB.
OWN_BYTES = 530_000_000
FILLED = 0.9  # of a request; the rest is for code, the model's outline and errors in the estimate
MATRIX_BYTES = 100_000  # a part this large is no vector, but belongs to an artifact

JOB_TOKENS = 500_000  # enough to judge the default sweep in one, with a chat template
JOB_RESULT_BYTES = 256_000_000
JOB_MADE_BYTES = 4_000_000_000  # of weights that the sandbox fetches or computes, unless one call needs more
JOBS_IN_FLIGHT = 3

CALL_ROWS = 128
CALL_TOKENS = 16_384
CALL_CACHE_BYTES = 2**30  # a deployment has little memory to spare beside its weights

CHECK_SECONDS = 10.0  # for an answer to the checks before the first job
OUTAGE_SECONDS = 600.0  # for an answer after that
POLL_SECONDS = 5.0
UNKNOWN_SECONDS = 120.0  # for the server to know a new job's id
OVERTAKEN_SECONDS = 10.0  # for a job to show life after a later one has finished
PROBE_SECONDS = 1200.0  # of silence before a tiny job tests whether the queue still holds ours
RUNNING_SECONDS = 3900.0  # the public service ends a job after an hour
QUEUE_SECONDS = 12 * 3600.0  # with no change in any of our jobs
RETRY_SECONDS = 5.0  # before a failed job's second attempt, and doubling
ATTEMPTS = 8


def outage_seconds() -> float:
    given = os.environ.get("INTERV_NDIF_PATIENCE") or OUTAGE_SECONDS
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"INTERV_NDIF_PATIENCE can't be {given!r}. Give a number of seconds, such as 3600.")
    return seconds
