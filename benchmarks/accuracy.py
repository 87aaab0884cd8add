"""The local labeler's score on each image set, with the default configuration."""

from benchmarks.common import manyshot, parser, print_table

# Each row's set, truth, examples and flags.
RUNS = [
    ("eurosat", "truth.csv", "examples", []),
    ("eurosat", "truth.csv", "examples", ["--shots", "16"]),
    ("ucmerced", "truth.csv", "examples", []),
    ("ham10000", "truth.csv", "examples", []),
    ("pets", "truth.csv", "examples", []),
    ("ucmerced", "multilabel_truth.csv", "multilabel_examples.csv", []),
]


def main():
    data = parser(__doc__).parse_args().data
    rows = []
    for name, truth, examples, flags in RUNS:
        summary = manyshot("eval", data / name / truth, "-e", data / name / examples, *flags)
        if summary["multi_label"]:
            score = f"macro-F1 {summary['macro_f1']:.3f} ± {summary['std']:.3f}"
        else:
            score = f"{summary['accuracy']:.1%} ± {summary['std']:.1%}"
        counts = (f"{summary[key]:,}" for key in ("classes", "examples", "items"))
        rows.append([" ".join([name, *flags]), *counts, score])
    print_table(["Set", "Classes", "Examples", "Test images", "Score"], rows)


if __name__ == "__main__":
    main()
