"""Options that several commands share. A study's have the names of `run_study`'s arguments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from riskflock.study.options import build_overrides
lazy from riskflock.io.settings import ReadSettings
lazy from riskflock.study.settings import Settings, load_settings

type Decorator = Callable[[Any], Any]

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PORT = click.IntRange(1, 65535)
DIRECTORY = click.Path(file_okay=False, path_type=Path)


def _combine_decorators(*decorators: Decorator) -> Decorator:
    def apply_decorators(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def _make_option(flag: str, metavar: str, help_text: str, value_type: type = str) -> Decorator:
    return click.option(flag, metavar=metavar, help=help_text, type=value_type)


def _make_repeatable_option(flag: str, metavar: str, help_text: str) -> Decorator:
    return click.option(flag, metavar=metavar, help=f"{help_text} Repeatable.", multiple=True)


reading_options = _combine_decorators(
    _make_option("--sheet", "NAME", "A workbook's sheet, by name or number."),
    _make_option("--header", "LINE", "The header's line number; 0 for none.", int),
    _make_option("--hidden-rows", "ACTION", "For a workbook's hidden rows: include or exclude."),
    _make_option("--encoding", "NAME", "A text file's encoding, such as gbk or cp1252."),
    _make_option("--separator", "CHAR", 'A text file\'s separator; "tab" for a tab.'),
    _make_option("--decimal", "CHAR", "The decimal mark: . or ,"),
    _make_repeatable_option("--missing", "TEXT", "A cell value that means missing."),
)

register_option = _make_option(
    "--register", "MODEL", "Register this model.  [default: the best that can be stored]"
)

study_options = _combine_decorators(
    click.argument("table", metavar="[TABLE]", required=False),
    _make_repeatable_option("--outcome", "COL", "The column to predict."),
    _make_repeatable_option("--positive", "VALUE", "The outcome's value that is the event."),
    _make_option("--kind", "KIND", "binary, multiclass, multilabel or regression."),
    _make_repeatable_option("--drop", "COL", "Exclude this column."),
    _make_repeatable_option("--keep", "COL", "Use this column despite the audit's finding."),
    _make_repeatable_option("--category", "COL", "Read this column as categories."),
    _make_repeatable_option("--verified", "COL", "This column's extreme values are correct."),
    _make_option("--group", "COL", "The patient identifier. A patient's rows share a fold."),
    _make_option("--site", "COL", "Validate by leaving out each site in turn."),
    _make_option("--time", "COL", "Validate on the latest rows."),
    _make_option("--date-format", "FORMAT", "The format of --time, such as %d/%m/%Y."),
    _make_option("--folds", "K", "The number of outer folds.  [default: 5]", int),
    _make_option("--repeats", "R", "Cross-validation repeats.  [default: up to 4]", int),
    _make_option("--holdout", "FRACTION", "Use one split, with this test fraction.", float),
    _make_option("--models", "A,B", "The models to compare, such as ssa-bp,logistic."),
    _make_repeatable_option("--reference-score", "COL", "Compare with this existing score."),
    _make_repeatable_option("--reference-risk", "COL", "Compare with this existing risk, 0 to 1."),
    _make_option("--max-predictors", "K", "Select at most K of the table's columns.", int),
    _make_repeatable_option("--required-predictor", "COL", "Every selection keeps this column."),
    _make_option("--trials", "N", "Tuning trials; 0 for none.  [default: up to 20]", int),
    _make_option("--threshold", "RISK", "The label's threshold.  [default: the prevalence]", float),
    _make_option("--sensitivity", "FRACTION", "Choose the threshold for this sensitivity.", float),
    _make_option("--specificity", "FRACTION", "Choose the threshold for this specificity.", float),
    _make_repeatable_option("--subgroup", "COL", "Report performance in this column's groups."),
    _make_option("--bootstrap", "N", "Bootstrap refits for the optimism correction.", int),
    _make_option("--minutes", "M", "A time budget for tuning.", float),
    _make_option("--seed", "S", "The random seed of folds, trials and fits.  [default: 0]", int),
    _make_option("--name", "NAME", "The study's and model's name.  [default: the file's stem]"),
    register_option,
    click.option("--params", type=EXISTING_FILE, help="A params.yaml file. Options override it."),
    reading_options,
)

jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    envvar="RISKFLOCK_JOBS",
    help="Worker processes. Results do not depend on it.  [default: all cores]",
)

resource_options = _combine_decorators(
    jobs_option,
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        envvar="RISKFLOCK_SCHEDULER",
        help="Train on this Dask scheduler's workers.",
    ),
    click.option(
        "--optuna-storage",
        "storage",
        metavar="URL",
        envvar="RISKFLOCK_OPTUNA_STORAGE",
        help="Store finished trials in this database.",
    ),
)

group_option = click.option("--group", metavar="COL", help="The table's patient identifier.")


def _parse_renames(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    """Return the new name of each column, from `texts` of the form OLD=NEW."""
    renames: dict[str, str] = {}
    for text in texts:
        old_name, _, new_name = (part.strip() for part in text.rpartition("="))
        if not old_name or not new_name:
            raise click.BadParameter(f"{text!r} is not of the form OLD=NEW.")
        if renames.setdefault(old_name, new_name) != new_name:
            raise click.BadParameter(f"column {old_name!r} is given two names.")
    return renames


rename_option = click.option(
    "--rename",
    "renames",
    metavar="OLD=NEW",
    multiple=True,
    callback=_parse_renames,
    help="The table's column OLD is the study's NEW. Repeatable.",
)


def make_version_option(default: str) -> Decorator:
    """Return the --version option of a command that otherwise uses the alias `default`."""
    help_text = f"Use this version, not the {default}."
    return click.option(
        "--version", "version_number", type=click.IntRange(min=1), metavar="N", help=help_text
    )


def parse_read_settings(cli_options: dict[str, Any]) -> ReadSettings:
    """Return the settings that the values of the reading options define."""
    overrides = build_overrides(cli_options)
    return ReadSettings.parse(
        {path.removeprefix("table."): value for path, value in overrides.items()}
    )


def load_study_settings(params: Path | None, **cli_options: Any) -> Settings:
    """Return the settings of the file `params`, overridden by the values of a study's options."""
    if params is None and not (cli_options["table"] and cli_options["outcome"]):
        raise click.UsageError("Give a TABLE and its --outcome, or --params.")
    return load_settings(params, build_overrides(cli_options))
