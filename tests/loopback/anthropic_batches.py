"""Anthropic's Files and Message Batches APIs."""

import math
import re
from collections import Counter
from dataclasses import dataclass

from .anthropic import Anthropic
from .batches import Batches, page, timestamp
from .calls import Rejected, only
from .core import route

JOBS = "/v1/messages/batches"
OUTCOMES = ("succeeded", "errored", "expired", "canceled")


@dataclass(eq=False, repr=False)
class AnthropicBatches(Anthropic, Batches):
    max_batch_bytes: float = 256_000_000
    max_batch_requests: float = 100_000

    file_prefix, job_prefix = "file_", "msgbatch_"

    @route("POST", "/v1/files")
    def upload(self, request):
        headers, data = request.form["file"]
        lifetime = math.inf
        if "expires_in_seconds" in request.form:
            lifetime = int(request.form["expires_in_seconds"][1])
            if not 3600 <= lifetime <= 7_776_000:
                raise Rejected("invalid", "expires_in_seconds: must be from 3600 to 7776000")
        name, kind = headers.get_filename(), headers.get_content_type()
        return show_file(self.add_file(data, name, kind, lifetime))

    @route("GET", "/v1/files")
    def list_files(self, request):
        files, more = page(self.files, request.query.get("page"), request.query.get("limit", 20))
        return {"data": [show_file(file) for file in files], "next_page": more}

    @route("GET", "/v1/files/([^/]+)")
    def get_file(self, request, name):
        return show_file(self.file(name))

    @route("GET", "/v1/files/([^/]+)/content")
    def download(self, request, name):
        raise Rejected("invalid", f"{self.file(name).id} was uploaded, and is not downloadable.")

    @route("DELETE", "/v1/files/([^/]+)")
    def delete_file(self, request, name):
        self.remove_file(name)
        return {"id": name, "type": "file_deleted"}

    @route("POST", JOBS)
    def submit(self, request):
        only(request.json, "requests")
        for each in request.json["requests"]:
            only(each, "custom_id params")
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", each["custom_id"]):
                raise Rejected("invalid", "custom_id: should match '^[a-zA-Z0-9_-]{1,64}$'")
        requests = [(each["custom_id"], each["params"]) for each in request.json["requests"]]
        self.check_batch([name for name, _ in requests], len(request.data))
        return self.show_job(self.add_job(requests, request.headers))

    @route("GET", JOBS)
    def list_jobs(self, request):
        jobs, more = page(self.jobs, request.query.get("after_id"), request.query.get("limit", 20))
        return {
            "data": [self.show_job(job) for job in jobs],
            "has_more": bool(more),
            "first_id": jobs[0].id if jobs else None,
            "last_id": jobs[-1].id if jobs else None,
        }

    @route("GET", JOBS + "/([^/]+)")
    def get_job(self, request, name):
        return self.show_job(self.poll(name))

    @route("GET", JOBS + "/([^/]+)/results")
    def results(self, request, name):
        job = self.ended_job(name)
        return self.write_results(
            {"custom_id": name, "result": result(job, response)} for name, response in job.results
        )

    @route("POST", JOBS + "/([^/]+)/cancel")
    def cancel(self, request, name):
        return self.show_job(self.end(self.job(name), "cancelled"))

    @route("DELETE", JOBS + "/([^/]+)")
    def delete_job(self, request, name):
        del self.jobs[self.ended_job(name).id]
        return {"id": name, "type": "message_batch_deleted"}

    def ended_job(self, name):
        if (job := self.job(name)).state == "running":
            raise Rejected("invalid", f"Batch {name} is still in progress.")
        return job

    def show_job(self, job):
        ended = job.state != "running"
        counts = Counter(result(job, response)["type"] for _, response in job.results)
        return {
            "id": job.id,
            "type": "message_batch",
            "processing_status": "ended" if ended else "in_progress",
            "created_at": timestamp(job.created),
            "expires_at": timestamp(job.created + 86_400),
            "results_url": f"{self.origin}{JOBS}/{job.id}/results" if ended else None,
            "request_counts": {
                "processing": len(job.requests) - len(job.results),
                **{outcome: counts[outcome] for outcome in OUTCOMES},
            },
        }


def result(job, response):
    if response is None:
        return {"type": "canceled" if job.state == "cancelled" else "expired"}
    if response.status == 200:
        return {"type": "succeeded", "message": response.body}
    return {"type": "errored", "error": response.body}


def show_file(file):
    return {
        "id": file.id,
        "type": "file",
        "filename": file.name,
        "mime_type": file.kind,
        "size_bytes": len(file.data),
        "created_at": timestamp(file.created),
        "expires_at": timestamp(file.expires) if file.expires < math.inf else None,
        "downloadable": False,
    }
