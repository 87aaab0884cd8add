import json
import re

from PIL import Image

from tests.support import read_rows

EVAL = ("eval", "truth.csv", "-e", "examples", "-o", "out")


def test_eval_writes_tables_settings_plots_and_one_self_contained_page(collection, cli):
    pets = collection(classes=("<script>", "$a_$", "=1+1"))
    pets.labels[pets.keys[0]] = "=1+1"
    (pets.root / "dataset.json").write_text('{"version": 1, "dataset": "eurosat"}')
    with pets.served():
        assert cli(*EVAL, *pets.flags, "--classes", ",".join(pets.classes)).code == 0
    out = pets.root / "out"
    page = (out / "report.html").read_text()
    assert "<script" not in page
    assert "Truth: &lt;script&gt;" in page
    assert "84.2%" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert {"truth": "<script>", "predicted": "'=1+1", "count": "1"} in read_rows(
        out / "confusion.csv"
    )
    assert len(read_rows(out / "predictions.csv")) == 12
    assert Image.open(out / "confusion.png").width > 500
    assert "<svg" in (out / "confusion.svg").read_text()
    assert json.loads((out / "settings.json").read_text())["version"] == 1


def test_a_report_replaces_only_its_own_files(pets, cli):
    with pets.served():
        assert cli(*EVAL, *pets.flags).code == 0
        (pets.root / "out/notes.txt").write_text("mine")
        (pets.root / "out/by_class.csv").write_text("mine")
        assert cli(*EVAL, *pets.flags, "--multi-label").code == 0
        assert next(pets.root.glob("out/by_class-yours-*.csv")).read_text() == "mine"
        assert (pets.root / "out/notes.txt").exists()
        assert not (pets.root / "out/confusion.png").exists()
        (pets.root / "out/settings.json").write_text("mine")
        assert "not from a report" in cli(*EVAL, *pets.flags).err
