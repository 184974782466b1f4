"""Only outcomes/ and migrations/ may depend on the name of an outcome type."""

import ast
from pathlib import Path

import pytest

import riskflock
from riskflock.outcomes import OUTCOME_REGISTRY

PACKAGE_DIRECTORY = Path(riskflock.__file__).parent
EXEMPT_PACKAGES = ("outcomes", "migrations")


def find_type_name_lines(source):
    """Return the line of each string literal in `source` that equals a type's name.

    Every such literal counts, because a comparison or a lookup can use it through a variable.
    """
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and node.value in OUTCOME_REGISTRY
    ]


def test_no_other_package_contains_the_name_of_an_outcome_type():
    paths = [path.relative_to(PACKAGE_DIRECTORY) for path in PACKAGE_DIRECTORY.rglob("*.py")]
    checked_paths = sorted(path for path in paths if path.parts[0] not in EXEMPT_PACKAGES)
    assert Path("report", "figures.py") in checked_paths
    violations = [
        f"{path}:{line}"
        for path in checked_paths
        for line in find_type_name_lines((PACKAGE_DIRECTORY / path).read_text("utf-8"))
    ]
    assert violations == [], "Use a flag or a method of the outcome's class."


@pytest.mark.parametrize(
    "source",
    [
        'outcome.kind == "binary"',
        'kind not in ("multiclass", "other")',
        'REGISTRY["regression"]',
        '{"multilabel": 1}.get(kind)',
        'match kind:\n    case "binary": pass',
        'SUPPORTED_TYPES = ["binary"]',
    ],
)
def test_comparisons_and_lookups_are_detected(source):
    assert len(find_type_name_lines(source)) == 1


def test_a_name_within_a_sentence_is_allowed():
    assert find_type_name_lines('message = "ridge regression"  # not binary') == []
