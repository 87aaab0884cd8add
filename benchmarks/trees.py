"""A class tree on grocery: the accuracy at each level, and how right and deep `sure_label` is."""

from benchmarks.common import manyshot, parser, print_table


def measure(folder, model, *flags):
    found = manyshot(
        *("eval", folder / "truth.csv", "--examples", folder / "examples"),
        *("--class-level", "all", "--model", model, *flags),
    )
    sure = [found["sure_label"][key] for key in ("right", "wrong", "blank", "leaf")]
    shares = [*(level["accuracy"] for level in found["levels"]), *sure]
    return [f"`{model}`", *(f"{share:.1%}" for share in shares)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--models", nargs="+", default=["local", "local:fast"])
    arguments.add_argument("--store", help="a store that may have the features already")
    given = arguments.parse_args()
    flags = ["--store", given.store] if given.store else []
    rows = (measure(given.data / "grocery", model, *flags) for model in given.models)
    sure = ["`sure_label` right", "Wrong", "Blank", "A leaf"]
    print_table(["Model", "Level 1", "Level 2", "Level 3", *sure], rows)


if __name__ == "__main__":
    main()
