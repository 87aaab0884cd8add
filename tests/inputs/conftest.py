import json
from pathlib import Path

import pytest

from manyshot.core.options import Options
from manyshot.inputs.sources import read_labelled, read_truth
from manyshot.inputs.task_setup import define_task, examples_for
from tests.support import speckled


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes images by their paths, and other files from a mapping of path to text or JSON."""
    monkeypatch.chdir(tmp_path)

    def make(*files):
        for given in files:
            for name, content in (given if isinstance(given, dict) else {given: None}).items():
                (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
                if content is None:
                    speckled(name, 8).save(path, "PNG")
                else:
                    path.write_text(content if isinstance(content, str) else json.dumps(content))

    return make


@pytest.fixture
def read():
    """A source's readable examples, as a mapping from each one's path to its labels."""

    def read(source, as_truth=False, **given):
        options = Options.named(given)
        sets = (read_truth if as_truth else read_labelled)(source, options.reading)
        task = define_task(options, sets)
        return {e.item.name: "+".join(e.labels) for e in examples_for(task, sets)}

    return read
