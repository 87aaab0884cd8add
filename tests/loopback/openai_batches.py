"""OpenAI's Files and Batch APIs."""

import math
from dataclasses import dataclass

from .batches import Batches, page, read_lines
from .calls import Rejected, one_of, only
from .core import route
from .openai import OpenAI

STATUSES = {"running": "in_progress", "finished": "completed"}
MONTH = 30 * 86_400


@dataclass(eq=False, repr=False)
class OpenAIBatches(OpenAI, Batches):
    max_batch_bytes: float = 200_000_000
    max_batch_requests: float = 50_000

    file_prefix, job_prefix = "file-", "batch_"

    @route("POST", "/v1/files")
    def upload(self, request):
        headers, data = request.form["file"]
        purpose = request.form["purpose"][1].decode()
        one_of("purpose", purpose, "assistants batch fine-tune vision user_data evals")
        lifetime = MONTH if purpose == "batch" else math.inf
        if "expires_after[seconds]" in request.form:
            lifetime = int(request.form["expires_after[seconds]"][1])
            if not 3600 <= lifetime <= MONTH:
                raise Rejected("invalid", "A file expires after 1 hour to 30 days.")
        if purpose == "batch" and len(data) > self.max_batch_bytes:
            raise Rejected("too_large", f"A batch file holds at most {self.max_batch_bytes} bytes.")
        return show_file(self.add_file(data, headers.get_filename(), purpose, lifetime))

    @route("GET", "/v1/files")
    def list_files(self, request):
        purpose = request.query.get("purpose")
        files = {name: file for name, file in self.files.items() if purpose in (None, file.kind)}
        return show_page(files, request.query, 10_000, show_file)

    @route("GET", "/v1/files/([^/]+)")
    def get_file(self, request, name):
        return show_file(self.file(name))

    @route("GET", "/v1/files/([^/]+)/content")
    def download(self, request, name):
        return self.file(name).data

    @route("DELETE", "/v1/files/([^/]+)")
    def delete_file(self, request, name):
        self.remove_file(name)
        return {"id": name, "object": "file", "deleted": True}

    @route("POST", "/v1/batches")
    def submit(self, request):
        body = request.json
        only(body, "completion_window endpoint input_file_id metadata output_expires_after")
        one_of("endpoint", body["endpoint"], "/v1/responses")
        one_of("completion_window", body["completion_window"], "24h")
        file = self.file(body["input_file_id"])
        one_of("the input file's purpose", file.kind, "batch")
        job = self.add_job([], request.headers, **body)
        try:
            job.requests = self.read_requests(file.data, body["endpoint"])
        except Rejected as rejected:  # A bad file is accepted, and the job fails.
            error = {"code": "invalid_request", "message": rejected.message}
            job.state, job.output["errors"] = "failed", {"object": "list", "data": [error]}
        return show_job(job) | {"status": "validating", "errors": None}

    def read_requests(self, data, endpoint):
        lines = read_lines(data)
        for line in lines:
            if line.keys() != {"custom_id", "method", "url", "body"}:
                raise Rejected("invalid", "A line holds custom_id, method, url and body.")
            one_of("method", line["method"], "POST")
            one_of("url", line["url"], endpoint)
        self.check_batch([line["custom_id"] for line in lines], len(data))
        return [(line["custom_id"], line["body"]) for line in lines]

    @route("GET", "/v1/batches")
    def list_jobs(self, request):
        return show_page(self.jobs, request.query, 20, show_job)

    @route("GET", "/v1/batches/([^/]+)")
    def get_job(self, request, name):
        return show_job(self.poll(name))

    @route("POST", "/v1/batches/([^/]+)/cancel")
    def cancel(self, request, name):
        return show_job(self.end(self.job(name), "cancelled"))

    def publish(self, job):
        files = {"output_file_id": [], "error_file_id": []}
        for name, response in job.results:
            row = {"id": f"batch_req_{next(self.ids)}", "custom_id": name}
            if response:
                reply = {"status_code": response.status, "request_id": "", "body": response.body}
                row |= {"response": reply, "error": None}
            else:
                error = {"code": "batch_expired", "message": "This request was not run in time."}
                row |= {"response": None, "error": error}
            succeeded = response and response.status == 200
            files["output_file_id" if succeeded else "error_file_id"].append(row)
        for field, rows in files.items():
            if rows:
                data, name = self.write_results(rows), f"{job.id}.jsonl"
                job.output[field] = self.add_file(data, name, "batch_output", MONTH, False).id


def show_page(resources, query, size, show):
    shown, more = page(resources, query.get("after"), query.get("limit", size))
    return {"object": "list", "data": [show(each) for each in shown], "has_more": bool(more)}


def show_file(file):
    return {
        "id": file.id,
        "object": "file",
        "bytes": len(file.data),
        "created_at": int(file.created),
        "expires_at": int(file.expires) if file.expires < math.inf else None,
        "filename": file.name,
        "purpose": file.kind,
        "status": "processed",
    }


def show_job(job):
    completed = sum(bool(response) and response.status == 200 for _, response in job.results)
    return {
        "id": job.id,
        "object": "batch",
        "status": STATUSES.get(job.state, job.state),
        "created_at": int(job.created),
        "expires_at": int(job.created) + 86_400,
        "request_counts": {
            "total": len(job.requests),
            "completed": completed,
            "failed": len(job.results) - completed,
        },
        **job.settings,
        **job.output,
    }
