"""Files and batch jobs, free of any wire protocol."""

import json
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .cache import PromptCache
from .calls import Call, Rejected
from .core import Server
from .wire import parse_json


@dataclass
class File:
    id: str
    data: bytes = field(repr=False)
    name: str
    kind: str  # OpenAI's purpose, or the others' media type.
    created: float
    expires: float


@dataclass
class Job:
    id: str
    requests: list = field(repr=False)  # Of (the client's id, body).
    headers: dict = field(repr=False)
    created: float
    settings: dict = field(repr=False)
    state: str = "running"  # Then finished, expired, cancelled or failed.
    polls: int = 0
    results: list = field(default_factory=list, repr=False)  # Of (id, Response or None).
    output: dict = field(default_factory=dict, repr=False)  # Wire fields set when it ends.


@dataclass(eq=False, repr=False)
class Batches(Server):
    """A protocol adds `file_prefix`, `job_prefix` and `publish(job)`, called as a job ends."""

    polls_to_finish: int | None = 1
    max_batch_bytes: float = math.inf
    max_batch_requests: float = math.inf
    batch_cache_hits: float = 1.0
    edit_results: Callable | None = None  # From the lines of a file of results to those served.

    def finish_jobs(self):
        for job in list(self.jobs.values()):
            self.end(job, "finished", len(job.requests))

    def expire_jobs(self, answered=0):
        """Let the running jobs reach their deadline, each with so many requests answered."""
        for job in list(self.jobs.values()):
            self.end(job, "expired", answered)

    def add_file(self, data, name, kind, lifetime=math.inf, uploaded=True):
        now = self.clock()
        file = File(f"{self.file_prefix}{next(self.ids)}", data, name, kind, now, now + lifetime)
        with self.lock:
            self.every_file[file.id] = file
            self.uploads += uploaded
        return file

    def file(self, name):
        file = self.every_file.get(name)
        if file is None or file.expires <= self.clock():
            raise Rejected("not_found", f"File {name} was not found.")
        return file

    def remove_file(self, name):
        del self.every_file[self.file(name).id]

    def job(self, name):
        if name not in self.jobs:
            raise Rejected("not_found", f"Batch {name} was not found.")
        return self.jobs[name]

    def check_batch(self, ids, size):
        if size > self.max_batch_bytes:
            raise Rejected("too_large", f"A batch holds at most {self.max_batch_bytes} bytes.")
        if not 0 < len(ids) <= self.max_batch_requests:
            raise Rejected("invalid", f"A batch holds 1 to {self.max_batch_requests} requests.")
        if len(set(ids)) < len(ids):
            raise Rejected("invalid", "The ids in a batch must be unique.")

    def add_job(self, requests, headers, **settings):
        job = Job(f"{self.job_prefix}{next(self.ids)}", requests, headers, self.clock(), settings)
        self.jobs[job.id] = job
        return job

    def poll(self, name):
        with self.lock:
            job = self.job(name)
            job.polls += 1
            if self.polls_to_finish is not None and job.polls >= self.polls_to_finish:
                self.end(job, "finished", len(job.requests))
            return job

    def end(self, job, state, answered=0):
        with self.lock:
            if job.state != "running":
                return job
            chance = random.Random(job.id)
            for index, (name, body) in enumerate(job.requests):
                warm = chance.random() < self.batch_cache_hits
                response = self.run_batched(job, body, warm) if index < answered else None
                job.results.append((name, response))
            in_order = job.results.copy()
            while len(in_order) > 1 and job.results == in_order:
                chance.shuffle(job.results)
            self.publish(job)
            job.state = state
            return job

    def run_batched(self, job, body, warm):
        model = job.settings.get("model", "")
        call = Call(body, job.headers, len(json.dumps(body)), batch=True, model=model)
        cache = self.prompt_cache
        self.prompt_cache = cache if warm else PromptCache()
        try:
            return self.run(call, time.monotonic())
        finally:
            self.prompt_cache = cache

    def write_results(self, rows):
        lines = [json.dumps(row) for row in rows]
        return "".join(f"{line}\n" for line in (self.edit_results or list)(lines)).encode()

    def publish(self, job):
        pass


def page(resources, after, size):
    """Return the newest resources after an id, and the id to go on from if there are more."""
    names = list(resources)[::-1]
    if after:  # By number, since the client may have deleted it meanwhile.
        names = [name for name in names if _number(name) < _number(after)]
    shown = names[: int(size)]
    return [resources[name] for name in shown], shown[-1] if len(names) > len(shown) else None


def _number(name):
    return int("".join(filter(str.isdigit, name)))


def read_lines(data):
    return [parse_json(line) for line in data.splitlines() if line.strip()]


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
