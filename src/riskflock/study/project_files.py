"""The files of the DVC project that `riskflock init` creates."""

from io import StringIO
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from riskflock.study.settings import Settings

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
# By its path in a project, the name of each file that is copied from `TEMPLATE_DIRECTORY`.
TEMPLATE_NAMES = {
    "dvc.yaml": "dvc.yaml.in",
    "MLproject": "MLproject.in",
    ".dvc/config": "dvc-config",
    ".dvc/plots.html": "plots.html",
    ".dvc/plots/by-model.json": "by-model.json",
}
_FIRST_SETTINGS = ("format", "path", "outcome")
_COMMENT_COLUMN = 24
_MODELS_COMMENT = """\
The models to compare. Each setting is a fixed value, a list of choices, or a range to search.
One that is left out takes the default below; docs/settings.md in riskflock lists them all."""


def build_project_files(settings: Settings) -> dict[str, str]:
    """Return the text of each file of a project with `settings`, by its relative path."""
    templates = {
        path: (TEMPLATE_DIRECTORY / name).read_text("utf-8")
        for path, name in TEMPLATE_NAMES.items()
    }
    return {
        "params.yaml": _format_params(settings),
        **templates,
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        ".dvcignore": "__pycache__\n",
    }


def _format_params(settings: Settings) -> str:
    document = _build_commented_section(settings)
    document["models"] = {
        model: {name: _convert_to_flow_style(value) for name, value in (section or {}).items()}
        for model, section in settings.models.items()
    }
    for section_name in ("table", "steps", "validation", "tuning", "gate"):
        document.yaml_set_comment_before_after_key(section_name, before="\n")
    document.yaml_set_comment_before_after_key("models", before=f"\n{_MODELS_COMMENT}")
    yaml = YAML()
    yaml.width = 1000  # so that no line is wrapped
    yaml.representer.add_representer(
        type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    stream = StringIO()
    yaml.dump(document, stream)
    return stream.getvalue()


def _build_commented_section(section: BaseModel) -> CommentedMap:
    """Return every setting of `section`, with its description as a comment.

    Defaults are included, because `dvc exp run -S` refuses a setting that the file lacks.
    """
    fields = type(section).model_fields
    values = section.model_dump()
    document = CommentedMap()
    for name in sorted(fields, key=lambda name: name not in _FIRST_SETTINGS):
        value = getattr(section, name)
        if isinstance(value, BaseModel) and isinstance(section, Settings):
            document[name] = _build_commented_section(value)
        else:
            document[name] = _convert_to_flow_style(values[name])
        if description := fields[name].description:
            document.yaml_add_eol_comment(description, name, column=_COMMENT_COLUMN)
    return document


def _convert_to_flow_style(value: Any) -> Any:
    """Return `value` so that it is written on one line, with integers unquoted."""
    if isinstance(value, str) and value.isdecimal() and str(int(value)) == value:
        return int(value)
    if isinstance(value, dict):
        value = CommentedMap((key, _convert_to_flow_style(item)) for key, item in value.items())
    elif isinstance(value, list | tuple):
        value = CommentedSeq(map(_convert_to_flow_style, value))
    else:
        return value
    value.fa.set_flow_style()
    return value
