"""What a recipe has lying with a provider: its batch jobs, and the examples that they cite."""

import logging
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from manyshot.core.errors import ModelError
from manyshot.core.prompt import Picture
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.providers.base import BatchJobs, RequestFailed
from manyshot.store import Store
from manyshot.store.notes import Notes

logger = logging.getLogger(__name__)

_LONGEST_JOB_SECONDS = 26 * 3600
_THREADS = 4


class Submissions:
    """The store's notes of one recipe's open batch jobs and uploads."""

    def __init__(self, store: Store, recipe: str) -> None:
        self.jobs = Notes(store, f"batch-jobs:{recipe}")
        self._uploads = Notes(store, f"batch-uploads:{recipe}")

    def __bool__(self) -> bool:
        return bool(self.jobs.all() or self._uploads.all())

    def upload(self, api: BatchJobs, pictures: Iterable[Picture]) -> dict[str, str]:
        """Handles by picture key. One that is up there, and will outlast a job, is used again."""
        oldest = time.time() - (api.upload_seconds - _LONGEST_JOB_SECONDS)
        noted = self._uploads.all().items()
        handles = {note["picture"]: handle for handle, note in noted if note["time"] > oldest}
        missing = {picture.key: picture for picture in pictures if picture.key not in handles}

        def upload(picture: Picture) -> str:
            handle = patiently(lambda: api.upload(picture))
            self._uploads.put(handle, {"picture": picture.key, "time": time.time()})
            return handle

        if missing:
            logger.info("Uploading %d examples.", len(missing))
        with ThreadPoolExecutor(_THREADS) as pool:
            return handles | dict(zip(missing, pool.map(upload, missing.values()), strict=True))

    def delete_uploads(self, api: BatchJobs) -> None:
        """Unless a job still needs them."""

        def delete(handle: str) -> None:
            patiently(lambda: api.delete_upload(handle))
            self._uploads.delete(handle)

        if self.jobs.all():
            return
        with suppress(ModelError, RequestFailed), ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(delete, self._uploads.all()))
        if left := len(self._uploads.all()):
            logger.warning("%d uploads are left with the provider; run again to delete them.", left)
