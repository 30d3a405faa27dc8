"""Keeping a few jobs in flight until every call has its result, once."""

import random
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from interv._util import progress
from interv.backends.base import Call
from interv.backends.ndif import limits
from interv.backends.ndif.job_size import Item, Pack, fits, measure, place
from interv.backends.ndif.job_status import Setback, Watcher
from interv.backends.ndif.ledger import Job, Ledger
from interv.backends.ndif.server import RESUME, RequestTooLarge
from interv.errors import InputError, RunError


class Dispatch:
    """`dump` makes a request of some calls, `submit` sends it, and `load` reads their results."""

    def __init__(
        self,
        dump: Callable[[list[Call]], bytes],
        submit: Callable[[bytes], str],
        load: Callable[[bytes], list[Any]],
        watcher: Watcher,
        ledger: Ledger,
    ) -> None:
        self.dump, self.submit, self.load = dump, submit, load
        self.watcher, self.server, self.ledger = watcher, watcher.server, ledger
        self.saved = {name: job for job in ledger.read() for name in job.names}
        self.stream: Iterator[Call] = iter(())
        self.returned: deque[Item] = deque()  # calls to pack again
        self.packs: list[Pack] = []
        self.unsent: deque[Job] = deque()
        self.flying: list[Job] = []
        self.finished: list[Job] = []
        self.probes: list[Job] = []
        self.most_job_tokens, self.too_many_call_tokens = limits.JOB_TOKENS, float("inf")
        self.began = self.changed = time.time()
        self.probed = 0.0
        self.paused_until = 0.0  # by the account's quota

    def run(self, calls: Iterable[Call]) -> Iterator[tuple[Call, Any]]:
        self.stream = iter(calls)
        while True:
            self._fill()
            yield from self._deliver()
            if not self.flying and not self.unsent:
                break
            self._wait()
            yield from self._deliver()
        for job in self.finished:  # the rest of their calls were delivered before a restart
            self.ledger.forget(job)

    def run_proof(self) -> None:
        """A job with no calls, which holds only the proof that every job carries."""
        self.unsent.append(Job([]))
        list(self.run([]))

    def _fill(self) -> None:
        while len(self.flying) < limits.JOBS_IN_FLIGHT and time.time() >= self.paused_until:
            if self.unsent:
                if self.unsent[0].not_before > time.time():
                    return
                self._send(self.unsent.popleft())
            elif item := self._next_item():
                self._place(item)
            elif self.packs:
                self.unsent.append(Job(self.packs.pop(0).items))
            else:
                return

    def _next_item(self) -> Item | None:
        if self.returned:
            return self.returned.popleft()
        call = next(self.stream, None)
        return measure(call) if call else None

    def _place(self, item: Item) -> None:
        if job := self.saved.pop(item.name, None):
            job.items.append(item)
            if job.results is None and job not in self.flying:
                progress.say("Collecting a job that was submitted earlier")
                self.flying.append(job)
        elif self._too_large(item) and (parts := self._split(item)) != [item]:
            self.returned.extendleft(reversed(parts))
        elif full := place(self.packs, item, self.most_job_tokens, self.server.request_bytes):
            self.unsent.append(Job(full.items))

    def _too_large(self, item: Item) -> bool:
        return item.tokens >= self.too_many_call_tokens or not fits(item.sizes, self.server.request_bytes)

    def _split(self, item: Item) -> list[Item]:
        split = item.call.split
        return [measure(part) for part in (split() if split else ())] or [item]

    def _send(self, job: Job) -> None:
        payload = self.dump([item.call for item in job.items])
        if len(payload) > self.server.request_bytes:
            return self._lighten(job.items, len(payload))
        if len(payload) > 20 * limits.PUBLIC_BYTES:
            progress.status(f"sending {len(payload) / 1e6:,.0f} MB")
        try:
            job.id = self.submit(payload)
        except RequestTooLarge:
            progress.say(f"NDIF refused a request of {len(payload) / 1e6:,.2f} MB as too large")
            return self._lighten(job.items, len(payload))
        job.names, job.state = [item.name for item in job.items], "queued"
        job.sent = job.since = self.changed = time.time()
        if job.items:
            self.ledger.save(job)
        self.flying.append(job)

    def _lighten(self, items: list[Item], size: int) -> None:
        items = self._split(items[0]) if len(items) == 1 else items
        if len(items) < 2:
            raise InputError(
                f"Even the smallest job is a request of {size / 1e6:,.2f} MB, more than NDIF at "
                f"{self.server.host} takes. Weights on this machine, such as those in a saved "
                "intervention, travel inside each request. Put an artifact on the Hub with `interv publish "
                "FOLDER --to OWNER/REPO` and use it by that name, or run here with --model."
            )
        self._send_in_halves(items)

    def _send_in_halves(self, items: list[Item]) -> None:
        half = len(items) // 2
        self.unsent.extendleft([Job(items[half:]), Job(items[:half])])

    def _deliver(self) -> Iterator[tuple[Call, Any]]:
        for job in list(self.finished):
            assert job.results is not None
            names = {item.name for item in job.items}
            while job.items:
                item = job.items.pop(0)
                yield item.call, job.results[item.name]
            job.results = {name: result for name, result in job.results.items() if name not in names}
            if not job.results:
                self.ledger.forget(job)
                self.finished.remove(job)

    def _wait(self) -> None:
        states = Counter(job.state for job in self.flying)
        counted = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        idle = "waiting for the quota" if time.time() < self.paused_until else "retrying"
        progress.status(f"jobs: {counted or idle}")
        quiet = time.time() - self.changed
        if time.time() - max(self.changed, self.paused_until) > limits.QUEUE_SECONDS:
            raise RunError(f"No job has moved in NDIF's queue for {quiet / 3600:.0f} hours. {RESUME}")
        time.sleep(min(limits.POLL_SECONDS, 0.2 + quiet / 10))

        for job in list(self.flying):
            before = job.state
            outcome = self._look(job)
            if outcome is not None or job.state != before:
                self.changed = time.time()
            if isinstance(outcome, Setback):
                self._recover(job, outcome)
            elif outcome is not None:
                self.flying.remove(job)
                self.finished.append(job)
                job.results = outcome
        self._probe()

    def _look(self, job: Job) -> dict[str, Any] | Setback | None:
        try:
            outcome = self.watcher.look(job)
            if not isinstance(outcome, bytes):
                return outcome
            job.state = "failed"  # unless its results load
            return dict(zip(job.names, self.load(outcome), strict=True))
        except (InputError, RunError):
            if job.state == "failed":  # or the next attempt would only collect the same failure
                self.ledger.forget(job)
            raise

    def _probe(self) -> None:
        """When the server may have forgotten our jobs, queue a tiny one behind them to find out."""
        self.probes = [probe for probe in self.probes if self.watcher.is_pending(probe)]
        now, known = time.time(), max(self.probed, self.watcher.finished_sent)
        # A job or a probe from before our start, or before an outage, may have been lost in a restart.
        doubt = max(self.began, self.server.last_outage)
        doubted = any(known < job.sent < doubt for job in self.flying) or self.began < self.probed < doubt
        silent = now - max(self.changed, self.probed) > limits.PROBE_SECONDS * 2 ** len(self.probes)
        if self.flying and (doubted or silent):
            self.probes.append(Job([], id=self.submit(self.dump([])), sent=time.time()))
            self.probed = time.time()

    def _recover(self, job: Job, setback: Setback) -> None:
        self.flying.remove(job)
        self.ledger.forget(job)
        self.saved = {name: other for name, other in self.saved.items() if other is not job}
        inherited = job.sent < self.began
        if setback is Setback.LOST:
            progress.say("NDIF no longer has a job or its result: sending it again")
        too_large = setback in (Setback.TIME, Setback.MEMORY)
        if inherited and (not too_large or len(job.items) < len(job.names)):
            self.returned.extend(job.items)  # even a refusal for the quota may be old by now
        elif setback is Setback.QUOTA:
            self._pause()
            self.unsent.append(Job(job.items, attempts=job.attempts))
        elif too_large:
            self._shrink(job, setback)
        elif job.attempts + 1 >= limits.ATTEMPTS:
            raise RunError(
                f"A job failed {limits.ATTEMPTS} times on NDIF. {RESUME} "
                f"The last time: {self.watcher.last_error}"
            )
        else:
            pause = random.uniform(0.5, 1.5) * limits.RETRY_SECONDS * 2**job.attempts
            self.unsent.append(Job(job.items, attempts=job.attempts + 1, not_before=time.time() + pause))

    def _pause(self) -> None:
        """Send nothing until the quota is back. The jobs in flight are refused too, and needn't say so."""
        until = self.watcher.quota_returns
        if until > self.paused_until + 60 or time.time() >= self.paused_until:
            progress.say(
                f"NDIF says: {self.watcher.last_error} Waiting until "
                f"{time.strftime('%a %H:%M', time.localtime(until))}. You can also stop now. {RESUME}"
            )
        self.paused_until = max(self.paused_until, until)

    def _shrink(self, job: Job, setback: Setback) -> None:
        """Halve the job. Batches are halved too for memory, and for time once a job holds only one."""
        items, what = job.items, "time" if setback is Setback.TIME else "memory"
        if items and (setback is Setback.MEMORY or len(items) == 1):
            self.too_many_call_tokens = min(self.too_many_call_tokens, max(item.tokens for item in items))
            items = [p for item in items for p in (self._split(item) if self._too_large(item) else [item])]
        if len(items) < 2:
            raise RunError(
                f"NDIF ran out of {what}, even with the smallest job. Try later, use shorter texts, or run "
                f"here with --model. {RESUME}"
            )
        progress.say(f"NDIF ran out of {what}: halving the job")
        if setback is Setback.TIME:
            self.most_job_tokens = min(self.most_job_tokens, sum(item.tokens for item in items) // 2)
            self.returned.extend([*items, *(item for pack in self.packs for item in pack.items)])
            self.packs = []
        else:
            self._send_in_halves(items)
