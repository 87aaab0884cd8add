"""Arrangers with the local collage reader. The predictors learn from eurosat's examples only."""

from pathlib import Path

from benchmarks.common import manyshot, parser, print_table

KINDS = ("published", "improved")
RECORDS = {"random.json": ["--groups", 880], "alike.json": ["--groups", 110, "--look-alikes"]}


def predictors(examples, work):
    for name, groups in RECORDS.items():
        if not (work / name).exists():
            sampling = ["--collage", "3x3", "--shuffles", 2, *groups]
            manyshot("collage", "collect", "-e", examples, *sampling, "-o", work / name)
    for kind in KINDS:
        if not (path := work / f"{kind}.safetensors").exists():
            manyshot("collage", "train", *(work / n for n in RECORDS), "--kind", kind, "-o", path)
        yield f"--predictor={path}"


def cell(row):
    gain = " ({difference:+.1f}; {low:+.1f} to {high:+.1f})" if "low" in row else ""
    return ("{accuracy:.1f}" + gain).format_map(
        {key: 100 * value for key, value in row.items() if isinstance(value, float)}
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("work", type=Path, help="a folder for records, predictors and reports")
    arguments.add_argument("--sets", nargs="+", default=["eurosat", "ucmerced", "pets"])
    arguments.add_argument("--seeds", default=1)
    given = arguments.parse_args()
    flags = [*predictors(given.data / "eurosat" / "examples", given.work), "--collage", "3x3"]
    flags += ["--shuffles", 2, "--seeds", given.seeds]
    columns = []
    for name in given.sets:
        images = [given.data / name / "truth.csv", "-e", given.data / name / "examples"]
        searches = ["--search-collages", 10 * (name == "eurosat")]
        summary = manyshot("study", "collage", *images, *flags, *searches, "-o", given.work / name)
        columns.append({row["arm"]: cell(row) for row in summary["results"]})
    rows = ([arm, *(column[arm] for column in columns)] for arm in columns[0])
    print_table(["Arrangement", *given.sets], rows)


if __name__ == "__main__":
    main()
