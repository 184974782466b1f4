"""Reading a params.yaml file, within limits on its size and its nesting."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError

from riskflock.errors import RiskflockError, get_first_line

MAX_FILE_BYTES = 1_000_000
MAX_NESTING_DEPTH = 20
MAX_VALUE_COUNT = 200_000  # with every alias expanded


class _ParamsConstructor(SafeConstructor):
    """Constructs a scalar that resembles a date as text, since no setting has a date type."""


_ParamsConstructor.add_constructor(
    "tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str
)


@dataclass
class _NodeSize:
    """The size of a YAML node, with its aliases expanded."""

    anchor: str | None = None
    value_count: int = 1
    depth: int = 0


def read_params(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML 1.2 file at `path`.

    DVC also reads YAML 1.2. In YAML 1.1, 1e-3 is a string and "no" is false.
    """
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise RiskflockError(f"{path.name}: a settings file has at most {MAX_FILE_BYTES:,} bytes.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _ParamsConstructor
    try:
        _check_expanded_size(YAML(typ="safe", pure=True).parse(content), path.name)
        values = yaml.load(content)
    except RiskflockError:
        raise
    except MarkedYAMLError as error:
        location = f"{path.name}, line {error.problem_mark.line + 1}"
        raise RiskflockError(f"{location}: this is not valid YAML: {error.problem}.") from None
    except YAMLError:
        raise RiskflockError(f"{path.name}: this is not UTF-8 text, or not valid YAML.") from None
    except (ValueError, LookupError, TypeError, AssertionError, OverflowError) as error:
        # ruamel.yaml does not wrap the error of a directive or a tagged scalar, such as `!!int x`.
        problem = get_first_line(error)
        raise RiskflockError(f"{path.name}: this is not valid YAML: {problem}.") from None
    if not isinstance(values, dict | None):
        raise RiskflockError(f"{path.name}: expected a mapping of settings, such as seed: 0.")
    return values or {}


def _check_expanded_size(yaml_events: Iterable[events.Event], file_name: str) -> None:
    """Raise if the document of `yaml_events` exceeds a limit once its aliases are expanded."""
    open_nodes = [_NodeSize()]
    sizes_by_anchor: dict[str | None, _NodeSize] = {}
    for event in yaml_events:
        location = f"{file_name}, line {event.start_mark.line + 1}"
        match event:
            case events.CollectionStartEvent():
                open_nodes.append(_NodeSize(event.anchor))
                node = _NodeSize(value_count=0)
            case events.CollectionEndEvent():
                node = open_nodes.pop()
                sizes_by_anchor[node.anchor] = node
            case events.AliasEvent():
                if any(parent.anchor == event.anchor for parent in open_nodes):
                    raise RiskflockError(f"{location}: the alias *{event.anchor} contains itself.")
                node = sizes_by_anchor.get(event.anchor, _NodeSize())
            case events.ScalarEvent():
                node = _NodeSize()
            case _:
                continue
        parent = open_nodes[-1]
        parent.value_count += node.value_count
        parent.depth = max(parent.depth, node.depth + 1)
        if len(open_nodes) - 1 + node.depth > MAX_NESTING_DEPTH:
            raise RiskflockError(
                f"{location}: the settings are nested more than {MAX_NESTING_DEPTH} levels deep."
            )
        if parent.value_count > MAX_VALUE_COUNT:
            raise RiskflockError(
                f"{location}: with their aliases expanded, the settings have more than "
                f"{MAX_VALUE_COUNT:,} values."
            )
