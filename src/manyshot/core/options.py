"""Every option, declared once, in the groups that commands offer and lower code takes.

To add one, add a field to its group and run `python scripts/generate_options.py`, which renews
Python's typed keywords and the manual's tables. The flags are made from the fields at start-up.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from manyshot.core.declarations import (
    BANDS,
    NAME_OR_PATH,
    PATH,
    PATH_OR_URL,
    SWITCH,
    URL,
    VALUE_RANGE,
    Group,
    Heading,
    Kind,
    declarations_of,
    headings,
    names_in,
    number,
    one_of,
    option,
    read_later,
    text,
    whole,
)
from manyshot.core.errors import InputError
from manyshot.core.grades import Attribute, read_attributes
from manyshot.core.items import RangeOption
from manyshot.core.paths import StrPath

AUTO = "auto"
ALL_LEVELS = "all"
GRIDS = ("2x2", "3x3", "4x4", "5x5")
OWN_CLUSTER = "local"
"""The Ray address that stands for a cluster of this machine alone."""
RAY_ADDRESS = rf"{OWN_CLUSTER}|auto|[^/\\]+:[0-9]+"


def _as_ray_address(value: Any) -> Any:
    if isinstance(value, bool):
        return OWN_CLUSTER if value else None
    return text(pattern=RAY_ADDRESS).convert(value)


def _as_class_level(value: Any) -> Any:
    if isinstance(value, str):
        return value if value == ALL_LEVELS else whole(1).convert(int(value))
    return whole(1).convert(value)


@dataclass(frozen=True)
class SeedOptions(Group):
    heading = Heading.OTHER

    seed: int = option(
        0,
        whole(0),
        "N",
        help="The seed for random choices, such as which examples are used and in what order.",
    )


@dataclass(frozen=True)
class ClassOptions(Group):
    """What the user said of the classes. The labels settle the rest."""

    heading = Heading.CLASSES

    classes: Any = option(
        None,
        read_later("StrPath | Iterable[Any]"),
        "NAMES|FILE",
        help="Class names, as in `cat,dog`, or a [file that describes them](inputs.md#classes).",
        unset="the examples' labels",
        is_recorded=False,
    )
    multi_label: bool | None = option(
        None,
        SWITCH,
        help="Whether an image may have several labels.",
        unset="as your labels show",
        off="--single-label",
    )
    allow_unknown: bool = option(
        False, SWITCH, help='Let ["no class fits"](labelling.md#unknown-images) be an answer.'
    )
    attribute: tuple[Attribute, ...] = option(
        (),
        Kind(
            "different columns, such as severity or severity=low,high",
            read_attributes,
            "str | Iterable[Any]",
            list[str],
        ),
        "COLUMN",
        help="A column of the examples to answer, as one of [several questions](attributes.md) "
        "about each image. May be repeated. `COLUMN=low,high` also lists its grades.",
        unset="one label an image",
    )
    class_level: int | str | None = option(
        None,
        Kind("a whole number, 1 or more, or all", _as_class_level, "int | Literal['all']"),
        "N|all",
        help="Which level of nested folders names the classes, from 1. With `all`, the folders, "
        "or labels such as `Fruit/Apple`, are a [tree](class-trees.md).",
        unset="the first below any splits",
    )

    @property
    def one_attribute(self) -> Attribute | None:
        if self.attribute[1:]:
            raise InputError("This takes one --attribute at a time; label and eval take several.")
        return next(iter(self.attribute), None)

    @property
    def wants_a_tree(self) -> bool:
        return self.class_level == ALL_LEVELS

    @property
    def folder_level(self) -> int | None:
        return self.class_level if isinstance(self.class_level, int) else None

    def following(self, is_tree: bool) -> Self:
        """What goes on from a tree, as a saved labeler or a review does, needs no flag."""
        return replace(self, class_level=self.class_level or ALL_LEVELS) if is_tree else self


@dataclass(frozen=True)
class TaskOptions(ClassOptions):
    heading = Heading.PROMPT

    instruction: str = option("", text(), "TEXT", help="Your own guidance for a prompted model.")


@dataclass(frozen=True)
class FindOptions(Group):
    heading = Heading.INPUTS

    find: bool | None = option(
        None,
        SWITCH,
        help="Whether to [look for things](boxes.md#finding-things) like those in the examples' "
        "boxes.",
        unset="if the images have no boxes",
        off="--no-find",
    )


@dataclass(frozen=True)
class ExampleOptions(SeedOptions):
    heading = Heading.CLASSES

    shots: int | None = option(
        None,
        whole(0),
        "N",
        help="How many examples of each class to use. With several labels, at least that many "
        "with the class and without it.",
        unset="all, or as many as fit in a prompt",
    )


@dataclass(frozen=True)
class ImageOptions(Group):
    """Where a source's images are, and how their samples become a picture."""

    heading = Heading.INPUTS

    image_column: str | None = option(
        None,
        headings("a column's heading"),
        "HEADING",
        help="The column of a table that names or holds the images.",
        unset="the one that fits",
    )
    image_root: StrPath | None = option(
        None,
        PATH_OR_URL,
        "PATH",
        help="The folder or archive that holds a table's images.",
        unset="the table's folder",
        is_recorded=False,
    )
    bands: tuple[int, ...] | None = option(
        None,
        BANDS,
        "R,G,B",
        help="The [bands](images.md#bands) to show of a many-band image, such as `4,3,2`.",
        unset="as the file says, or else the first",
    )
    value_range: RangeOption = option(
        None,
        VALUE_RANGE,
        "LOW,HIGH",
        help="[Black and white](images.md#brightness) in 16-bit and float images, such as "
        "`0,4095`, or `own`.",
        unset="from the examples",
    )


@dataclass(frozen=True)
class PartOptions(Group):
    """Which parts of the files are the items."""

    heading = Heading.INPUTS

    boxes: bool | None = option(
        None,
        SWITCH,
        help="Whether a source that has [boxes](boxes.md) gives those, or its whole images.",
        unset="its boxes, unless it also labels whole images",
        off="--no-boxes",
    )
    min_box_confidence: float | None = option(
        None,
        number("from 0 to 1, such as 0.2", lambda share: 0 <= share <= 1),
        "SHARE",
        help="Leave out the [boxes](boxes.md) that are less likely than this to hold anything.",
        unset="0.2 for a detector's boxes, and 0.5 for finds",
    )
    tile: int | None = option(
        None, whole(8), "PIXELS", help="Label each image in square [tiles](tiles.md) of this size."
    )
    overlap: float = option(
        0,
        number("from 0 to 0.9, such as 0.25", lambda share: 0 <= share <= 0.9),
        "SHARE",
        help="How much of a tile's width it shares with the next.",
    )
    every: float | None = option(
        None,
        number("a number of seconds, 0.001 or more", lambda seconds: 0.001 <= seconds < 1e9),
        "SECONDS",
        help="Give a [clip](video.md) a row for each frame, at this interval.",
        unset="one row a clip",
    )


@dataclass(frozen=True)
class InputOptions(PartOptions, ImageOptions, ClassOptions):
    """How to read images with labels. The classes may settle what a source leaves open."""

    heading = Heading.INPUTS

    label_column: str | None = option(
        None,
        headings("one heading or several"),
        "HEADING",
        help="The column of labels, or a list of 0/1 columns such as `cat,dog`.",
        unset="the one that fits",
    )
    label_separator: str | None = option(
        None,
        text("text, such as '|'", ".+"),
        "TEXT",
        help="What stands between several labels in one cell.",
        unset="as your labels show",
    )
    group_by: str | None = option(
        None,
        headings("a column, a folder level or a gap such as 30s"),
        "HOW",
        help="Which images [belong together](collections.md#groups-and-bursts), as one patient's "
        "do: a column's heading, `folder`, `folder:N`, or a gap in capture time such as `30s`.",
        unset="a `group` column",
    )

    @property
    def reading(self) -> "ReadSettings":
        return self.only(ReadSettings)


@dataclass(frozen=True)
class ReadSettings(InputOptions):
    """The input options, with what a job or a reader adds for one source."""

    is_truth: bool = False
    """Of a dataset with splits, a truth is the test split, and examples are the rest."""
    label_flag: str = "--label-column"
    """What a message calls `label_column`."""
    keeps_unnamed: bool = False
    """Whether a column with no heading is kept, under a name such as `column 7`."""
    search: bool = True
    """Whether to look for images that are not where a table says."""
    only_if_headed: bool = False
    """A table that the user did not give has labels only if its headings say so."""

    @property
    def one_class_will_do(self) -> bool:
        return bool(self.multi_label or self.allow_unknown)

    @property
    def is_for_predictions(self) -> bool:
        return self.label_flag == "--prediction-column"


PLAINLY = ReadSettings()


@dataclass(frozen=True)
class TrustOptions(Group):
    """What the user wants of a collection's labels. A table's collection file stores these."""

    heading = Heading.COLLECTION

    aim: str = option(
        "balanced",
        one_of("balanced", "accuracy"),
        "AIM",
        help="`balanced` gives [rare classes](collections.md#when-one-class-is-most-of-the-images) "
        "a fair chance. `accuracy` gets the most rows right.",
    )
    class_mix: Any = option(
        None,
        read_later("Any"),
        "SHARES",
        help="How common each class is in your images, such as `good=0.9,crack=0.02`, or `equal`.",
        unset="estimated",
    )
    catch: Any = option(
        None,
        read_later("str | int | Iterable[Any]"),
        "NAMES",
        help="Classes that you [must not miss](collections.md#catching-a-class). It flags the rows "
        "that a person should look at.",
    )
    catch_rate: float = option(
        0.95,
        number("above 0 and below 1, such as 0.95", lambda share: 0 < share < 1),
        "SHARE",
        help="The share of the `--catch` classes' images to flag.",
    )
    label_groups: bool = option(
        False, SWITCH, help="Give all the images of a group the same label."
    )
    background: str | None = option(
        None,
        text("a class's name", ".+"),
        "NAME",
        help="The class that means that [nothing is in a clip](video.md#the-background-class).",
        unset="one with a name such as `empty`",
    )


@dataclass(frozen=True)
class ModelOptions(Group):
    heading = Heading.MODELS

    model: str = option(
        "local",
        NAME_OR_PATH,
        "MODEL",
        help="A free [local labeler](labelling.md#choosing-an-encoder), as `local`, `local:fast` "
        "or `local:<hub id or folder>`; a [saved](saving.md) `NAME.manyshot`; or a "
        "[prompted model](providers.md) with its provider, as in `openai:<id>` or `gemini:<id>`.",
    )
    models: StrPath | None = option(
        None,
        PATH,
        "FILE",
        help="A [TOML file](providers.md#the-models-file) of your models' addresses, prices and "
        "limits.",
    )


@dataclass(frozen=True)
class TeamOptions(Group):
    heading = Heading.MODELS

    escalate_to: str | None = option(
        None,
        text(),
        "MODEL",
        help="A prompted model to ask about the images that the local labeler is "
        "[unsure of](cost.md#the-team).",
    )
    escalate_share: float = option(
        0.25,
        number("above 0 and at most 1, such as 0.2", lambda share: 0 < share <= 1),
        "SHARE",
        help="The largest share of the images to send to `--escalate-to`.",
    )


@dataclass(frozen=True)
class Hardware(Group):
    """Where the user asked for encoders to run, and in which precision."""

    heading = Heading.LOCAL

    device: str = option(
        AUTO,
        text("auto, cpu, mps, cuda or one card, such as cuda:1", "auto|cpu|mps|cuda(:[0-9]+)?"),
        "DEVICE",
        help="[Where to run](scale.md#hardware): `cpu`, `cuda`, `cuda:N` or `mps`.",
    )
    precision: str = option(
        AUTO,
        one_of(AUTO, "int8", "float32", "bfloat16", "float16"),
        "TYPE",
        help="[The arithmetic](scale.md#hardware): `int8`, `float32`, `bfloat16` or `float16`.",
    )

    @property
    def rules_out_a_gpu(self) -> bool:
        return self.device == "cpu" or self.precision == "int8"


@dataclass(frozen=True)
class LocalOptions(SeedOptions):
    heading = Heading.LOCAL

    self_train: bool = option(
        True,
        SWITCH,
        help="With few examples, also "
        "[learn from the unlabelled images](method.md#learning-from-the-unlabelled-images).",
        off="--no-self-train",
    )
    false_alarms: float | None = option(
        None,
        number("above 0 and below 1, such as 0.05", lambda share: 0 < share < 1),
        "SHARE",
        help="With one class or `--allow-unknown`, the share of ordinary images that may be "
        "[`unknown`](labelling.md#unknown-images).",
        unset="0.05 with one class, or else 0.01",
    )
    where: bool = option(
        False,
        SWITCH,
        help="Add a `where` column with the box of [the spot](labelling.md#unknown-images) that "
        "decided each label.",
    )
    ray: str | None = option(
        None,
        Kind("auto or a head node's HOST:PORT", _as_ray_address, "bool | str"),
        "[ADDRESS]",
        help="Spread the work over the [Ray cluster](scale.md#ray) at `HOST:PORT`. With no "
        "address, use this machine.",
        is_recorded=False,
    )


@dataclass(frozen=True)
class ProviderOptions(ModelOptions):
    """Which prompted model is meant, and what the user said of it."""

    heading = Heading.PROVIDER

    base_url: str | None = option(
        None,
        URL,
        "URL",
        help="The address of the model's server, such as `http://localhost:8000/v1`.",
        unset="the provider's",
        is_secret=True,
    )
    price: str | Mapping[str, float] | None = option(
        None,
        read_later("str | Mapping[str, float]"),
        "RATES",
        help="The model's [price](cost.md#prices) in dollars per million tokens, as in "
        "`in=2,cached=0.1,write=2.5,out=10`.",
        unset="the published price",
    )
    detail: str | None = option(
        None,
        text(),
        "LEVEL",
        help="The provider's setting for image detail, such as `low` or `high`.",
        unset="[the cheapest](providers.md#defaults)",
    )
    effort: str | None = option(
        None,
        text(),
        "LEVEL",
        help="The provider's setting for reasoning effort, such as `none` or `low`.",
        unset="the cheapest",
    )
    timeout: float = option(
        600,
        number("a number of seconds above 0", lambda seconds: seconds > 0),
        "SECONDS",
        help="How long one whole reply may take.",
        is_recorded=False,
    )


@dataclass(frozen=True)
class CollageOptions(Hardware, SeedOptions):
    """Which grid the images go into, and how they are placed."""

    heading = Heading.COLLAGES

    collage: str | None = option(
        None,
        one_of(*GRIDS, AUTO),
        "GRID",
        help="Put the images into [grids](cost.md#collages), from `2x2` to `5x5`, or `auto`.",
    )
    arrange: str = option(
        "random",
        one_of("random", "similar", "lcp"),
        "HOW",
        help="How to [place the images](papers.md#collageprompt): `random`, `similar` or `lcp`.",
    )
    predictor: StrPath | None = option(
        None, PATH, "FILE", help="For `--arrange lcp`, a file from `manyshot collage train`."
    )
    encoder: str = option(
        "local:fast",
        text(),
        "MODEL",
        help="The local model that compares images to arrange them. With a saved labeler, "
        "`local:FOLDER` says [where its encoder is](saving.md#what-the-file-holds).",
    )


@dataclass(frozen=True)
class GridOptions(CollageOptions):
    """How grids are drawn for a prompted model, and what follows its answers to them."""

    heading = Heading.COLLAGES

    cell_numbers: bool = option(False, SWITCH, help="Draw each cell's number in its corner.")
    gutter: int = option(0, whole(0), "PIXELS", help="The white gap between cells.")
    pack_examples: str | None = option(
        None,
        one_of(*GRIDS),
        "GRID",
        help="Show each class's examples in grids, such as `5x5`, so that more fit in a prompt.",
        unset="[only if they do not fit](prompting.md#fitting-the-prompt)",
    )
    ask_again: float = option(
        0.2,
        number("from 0 to 1, such as 0.2", lambda share: 0 <= share <= 1),
        "SHARE",
        help="The largest share of the images to ask about again, singly, where the model was "
        "unsure.",
    )


@dataclass(frozen=True)
class PromptOptions(GridOptions, ExampleOptions):
    """What a request shows. None leaves a number to be sized to the model's limits."""

    heading = Heading.PROMPT

    batch_size: int | None = option(
        None,
        whole(1),
        "N",
        help="How many images to ask about in one request.",
        unset="50, or as many as fit",
    )
    image_size: int = option(
        512, whole(8), "PIXELS", help="The longest edge to send. Images are never enlarged."
    )
    style: StrPath = option(
        "compact",
        replace(PATH_OR_URL, wanted="a style's name or a path"),
        "STYLE",
        help="The prompt's [wording](prompting.md#styles): `compact`, `json`, `paper`, `paper2`, "
        "`paper3`, or a template file.",
    )
    reshuffle: bool = option(
        False,
        SWITCH,
        help="Reorder the examples for each request. This loses the provider's discount for a "
        "repeated prompt.",
    )
    context: str | None = option(
        None,
        one_of("unlabelled", "self-labelled"),
        "KIND",
        help="With no examples, first show some of your other images, "
        "[`unlabelled` or `self-labelled`](prompting.md#what-is-sent).",
    )
    context_size: int = option(49, whole(1), "N", help="How many images `--context` shows.")

    paper_collages: bool = False
    """Set by studies: collages are answered as in the CollagePrompt paper, with no confidences."""


@dataclass(frozen=True)
class CostOptions(Group):
    heading = Heading.COST

    budget: float | None = option(
        None,
        number("a number, 0 or more", lambda dollars: dollars >= 0),
        "USD",
        help="The [most dollars to spend](cost.md#budgets) on this output, over all runs.",
    )
    dry_run: bool = option(
        False, SWITCH, help="Estimate the work and its cost, and send nothing.", is_recorded=False
    )


@dataclass(frozen=True)
class SendOptions(CostOptions):
    """How requests are sent and paid for. None of it is part of a recipe."""

    heading = Heading.SENDING

    batch_api: bool = option(
        False,
        SWITCH,
        help="Pay half, through the provider's [batch API](cost.md#batch-jobs). It can take a day.",
    )
    concurrency: int = option(4, whole(1), "N", help="How many requests may be under way at once.")
    retry_failed: bool = option(
        False, SWITCH, help="Ask again about refused and unanswered images.", is_recorded=False
    )
    spot_checks: bool = option(
        True,
        SWITCH,
        help="Mix a few [images with known labels](prompting.md#spot-checks) into the requests, "
        "to catch faulty replies.",
        off="--no-spot-checks",
    )


@dataclass(frozen=True)
class HeldOutOptions(ExampleOptions, InputOptions):
    """Which images measure a model: `held_out` if given, or the examples that `shots` leaves."""

    heading = Heading.TESTING

    calibrate: bool = option(
        False,
        SWITCH,
        help="Keep some examples out of the prompt and test the model on them, so that its "
        "[confidence is a probability](prompting.md#calibration).",
    )
    held_out: Any = option(
        None,
        read_later("Any"),
        "PATH",
        help="Labelled images to test the model on, which it does not learn from.",
    )


@dataclass(frozen=True)
class TuneOptions(Group):
    heading = Heading.COST

    tune: bool = option(
        False,
        SWITCH,
        help="[Try cheaper ways to prompt](cost.md#tuning-a-job) on your examples, and label "
        "with the cheapest that is accurate enough.",
    )
    margin: float = option(
        0.05,
        number("from 0 to below 1, such as 0.05 for five points", lambda share: 0 <= share < 1),
        "SHARE",
        help="How much accuracy `--tune` may give up for a lower cost.",
    )
    target: float | None = option(
        None,
        number("above 0 and at most 1, such as 0.95", lambda score: 0 < score <= 1),
        "SCORE",
        help="An accuracy that is enough for `--tune`, such as 0.95.",
    )


@dataclass(frozen=True)
class FileOptions(Group):
    heading = Heading.OTHER

    overwrite: bool = option(
        False,
        SWITCH,
        help="Replace the output even if [something in it would be lost](output.md#running-again).",
        is_recorded=False,
    )
    store: StrPath | None = option(
        None,
        PATH,
        "DIR",
        help="The folder of [the store](formats.md#the-store), which keeps finished work so that "
        "none is done twice.",
        unset="`MANYSHOT_STORE`, or else your user data folder",
        is_recorded=False,
    )


@dataclass(frozen=True)
class OutputOptions(FileOptions):
    """What a labelling job writes besides its labels."""

    heading = Heading.OTHER

    scores: bool = option(
        False,
        SWITCH,
        help="Add a `score:<class>` column with "
        "[each class's probability](labelling.md#confidence-and-scores).",
        is_recorded=False,
    )
    save_request: StrPath | None = option(
        None,
        PATH,
        "DIR",
        help="Write a prompted model's [first request](prompting.md#what-is-sent) into this "
        "folder, and send nothing.",
        is_recorded=False,
    )


@dataclass(frozen=True)
class Options(
    OutputOptions,
    TuneOptions,
    SendOptions,
    PromptOptions,
    LocalOptions,
    TeamOptions,
    ProviderOptions,
    TrustOptions,
    FindOptions,
    HeldOutOptions,
    TaskOptions,
):
    """All the groups in one, as `label` and `eval` take them. It serves wherever a group does."""

    @classmethod
    def named(cls, given: Mapping[str, Any]) -> Self:
        """From what a user gave. None stands for the default, and a wrong value is refused."""
        return cls().changed(**given)

    def changed(self, /, **changes: Any) -> Self:
        declared = declarations_of(type(self))
        for name in changes.keys() - declared.keys():
            near = difflib.get_close_matches(name, declared, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else "."
            raise TypeError(f"There is no option {name!r}{hint}")
        plain = {name: declared[name].plain(name, value) for name, value in changes.items()}
        options = replace(self, **plain)
        options._require_agreement()
        return options if options.save_request is None else replace(options, dry_run=True)

    def given_outside(self, usable: frozenset[str]) -> list[str]:
        """The flags that were given, but for these options."""
        return self.given(*names_in(Options) - usable)

    def _require_agreement(self) -> None:
        if self.overlap and not self.tile:
            raise InputError("--overlap is for --tile.")
        if self.arrange == "lcp" and not self.predictor:
            raise InputError("--arrange lcp needs a --predictor, from manyshot collage train.")
        if self.predictor and self.arrange != "lcp":
            raise InputError("--predictor is for --arrange lcp.")
        if self.collage is None:
            if self.arrange != "random":
                raise InputError("--arrange needs a grid, such as --collage 3x3.")
            return
        cells = 1 if self.collage == AUTO else side_of(self.collage) ** 2
        if self.style != "compact":
            raise InputError("--collage has its own wording, so it cannot go with --style.")
        if (self.batch_size or 0) % cells:
            raise InputError(
                f"--batch-size counts images, so with --collage {self.collage} it must be a "
                f"multiple of {cells}."
            )


# What the other jobs take, where the command line and Python share it.
FOR_EMBEDDING = names_in(
    ImageOptions, Hardware, "tile", "overlap", "model", "encoder", "ray", "store"
)
FOR_SEARCHING = names_in(PartOptions, ImageOptions, Hardware, "model", "ray", "store")
FOR_COUNTING = names_in(FileOptions, "background", "attribute")
FOR_EXPORTING = names_in("multi_label", "attribute", "seed", "overwrite")
FOR_SCORING = names_in(InputOptions, "seed") - {"bands", "value_range"}
FOR_FITTING = names_in(
    InputOptions,
    ExampleOptions,
    Hardware,
    FileOptions,
    FindOptions,
    "model",
    "ray",
    "false_alarms",
    "where",
)
FOR_TEACHING = FOR_FITTING | names_in(
    TeamOptions, LocalOptions, TaskOptions, ProviderOptions, PromptOptions, SendOptions, "held_out"
) - {"dry_run", "context", "context_size", "ask_again", "arrange", "predictor", "encoder"}
"""Fitting with `escalate_to`."""


def grid_name(side: int) -> str:
    return f"{side}x{side}"


def side_of(grid: str) -> int:
    if grid not in GRIDS:
        raise InputError(f"A grid must be one of {', '.join(GRIDS)}, and not {grid!r}.")
    return int(grid[0])
