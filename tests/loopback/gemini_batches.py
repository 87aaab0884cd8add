"""The Gemini Developer API's Files and Batch APIs."""

import math
from dataclasses import dataclass

from .batches import Batches, page, read_lines, timestamp
from .calls import Rejected, only
from .core import route
from .gemini import Gemini, camel
from .wire import Response

ROOT = r"/v1\w*/"
RPC_CODES = {400: 3, 403: 7, 404: 5, 429: 8, 500: 13, 503: 14}
TWO_DAYS = 48 * 3600


@dataclass(eq=False, repr=False)
class GeminiBatches(Gemini, Batches):
    max_batch_bytes: float = 2_000_000_000
    max_batch_requests: float = math.inf

    file_prefix, job_prefix = "files/", "batches/"
    max_inline_batch_bytes = 20_000_000

    def __post_init__(self):
        super().__post_init__()
        self.unfinished_uploads = {}

    def file(self, name):
        if name not in self.files:
            raise Rejected("no_file")
        return self.every_file[name]

    def expire_jobs(self, answered=0):
        """An expired job has no results, however far it got."""
        super().expire_jobs(0)

    @route("POST", f"/upload{ROOT}files")
    def start_upload(self, request):
        number = str(next(self.ids))
        name = camel(request.json.get("file")).get("displayName", "")
        kind = request.headers["x-goog-upload-header-content-type"]
        self.unfinished_uploads[number] = bytearray(), name, kind
        return Response({}, headers={"x-goog-upload-url": f"{self.origin}/uploads/{number}"})

    @route("POST", r"/uploads/(\d+)", checks_key=True)  # The address is the credential.
    def upload(self, request, number):
        data, name, kind = self.unfinished_uploads[number]
        data[int(request.headers["x-goog-upload-offset"]) :] = request.data
        if "finalize" not in request.headers["x-goog-upload-command"]:
            return Response({}, headers={"x-goog-upload-status": "active"})
        del self.unfinished_uploads[number]
        file = self.add_file(bytes(data), name, kind, TWO_DAYS)
        return Response({"file": self.show_file(file)}, headers={"x-goog-upload-status": "final"})

    @route("GET", ROOT + "files")
    def list_files(self, request):
        query = request.query
        files, more = page(self.files, query.get("pageToken"), query.get("pageSize", 10))
        return {"files": list(map(self.show_file, files)), "nextPageToken": more}

    @route("GET", ROOT + "(files/[^/:]+)")
    def get_file(self, request, name):
        return self.show_file(self.file(name))

    @route("GET", f"(?:/download)?{ROOT}(files/[^/]+):download")
    def download(self, request, name):
        if all(job.output.get("responsesFile") != name for job in self.jobs.values()):
            raise Rejected("invalid", f"{self.file(name).id}: only generated files download.")
        return self.file(name).data

    @route("DELETE", ROOT + "(files/[^/]+)")
    def delete_file(self, request, name):
        self.remove_file(name)
        return {}

    @route("POST", ROOT + "models/([^/]+):batchGenerateContent")
    def submit(self, request, model):
        only(batch := camel(request.json["batch"]), "displayName inputConfig webhookConfig")
        source = camel(batch["inputConfig"])
        if inline := "fileName" not in source:
            if (size := len(request.data)) > self.max_inline_batch_bytes:
                raise Rejected("too_large", "Inline requests hold at most 20 MB in all.")
            rows = source["requests"]["requests"]
            requests = [(index, row["request"]) for index, row in enumerate(rows)]
        else:
            data = self.file(source["fileName"]).data
            size, rows = len(data), read_lines(data)
            if any(row.keys() != {"key", "request"} for row in rows):
                raise Rejected("invalid", "A line holds a key and a request.")
            requests = [(row["key"], row["request"]) for row in rows]
        self.check_batch([name for name, _ in requests], size)
        metadata = [row.get("metadata") for row in rows] if inline else None
        name = batch.get("displayName", "")
        job = self.add_job(requests, request.headers, model=model, name=name, metadata=metadata)
        return show_job(job)

    @route("GET", ROOT + "batches")
    def list_jobs(self, request):
        query = request.query
        jobs, more = page(self.jobs, query.get("pageToken"), query.get("pageSize", 10))
        return {"operations": list(map(show_job, jobs)), "nextPageToken": more}

    @route("GET", ROOT + "(batches/[^/]+)")
    def get_job(self, request, name):
        return show_job(self.poll(name))

    @route("POST", ROOT + "(batches/[^/]+):cancel")
    def cancel(self, request, name):
        self.end(self.job(name), "cancelled")
        return {}

    @route("DELETE", ROOT + "(batches/[^/]+)")
    def delete_job(self, request, name):
        del self.jobs[self.job(name).id]
        return {}

    def publish(self, job):
        if not all(response for _, response in job.results):
            return
        if metadata := job.settings["metadata"]:
            rows = [{"metadata": metadata[i], **result(response)} for i, response in job.results]
            job.output["inlinedResponses"] = {"inlinedResponses": rows}
        else:
            data = self.write_results(
                {"key": key, **result(response)} for key, response in job.results
            )
            file = self.add_file(data, "", "application/jsonl", uploaded=False)
            job.output["responsesFile"] = file.id

    def show_file(self, file):
        return {
            "name": file.id,
            "displayName": file.name,
            "mimeType": file.kind,
            "sizeBytes": str(len(file.data)),
            "createTime": timestamp(file.created),
            "expirationTime": timestamp(file.expires) if file.expires < math.inf else None,
            "uri": f"{self.origin}/v1beta/{file.id}",
            "state": "ACTIVE",
        }


def result(response):
    if response.status == 200:
        return {"response": response.body}
    message = response.body["error"]["message"]
    return {"error": {"code": RPC_CODES[response.status], "message": message}}


def show_job(job):
    metadata = {
        "model": f"models/{job.settings['model']}",
        "displayName": job.settings["name"],
        "createTime": timestamp(job.created),
        "state": "BATCH_STATE_" + job.state.replace("finished", "succeeded").upper(),
        **({"output": job.output} if job.output else {}),
    }
    return {"name": job.id, "metadata": metadata, "done": job.state != "running"}
