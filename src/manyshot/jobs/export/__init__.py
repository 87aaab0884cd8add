"""The `export` job: the labels, with people's corrections, in the form that the next tool takes."""

from manyshot.jobs.export.job import export_job
from manyshot.jobs.export.label_studio import LOCAL_FILES

__all__ = ["LOCAL_FILES", "export_job"]
