"""Each hash of the source covers the statements of its own code, and nothing else."""

import pytest

from riskflock.utils import hashing


@pytest.mark.parametrize("relative_path", hashing.NON_TRAINING_PATHS)
def test_every_excluded_path_exists(relative_path):
    assert (hashing.PACKAGE_DIRECTORY / relative_path).exists()


MODULE = '''"""A module."""

def double(value):
    """Return twice the value."""
    if value:  # a comment
        value = "#" + value
    return 2 * value
'''


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "PACKAGE_DIRECTORY", tmp_path)
    return tmp_path


def compute_hashes():
    return {
        "training": hashing.hash_source_code.__wrapped__(),  # without the cache
        "report": hashing.hash_report_code(),
    }


def find_changed_hashes(path, edited_text):
    """Return the names of the hashes that change when `edited_text` replaces `MODULE` in `path`."""
    assert edited_text != MODULE
    path.parent.mkdir(exist_ok=True)
    path.write_text(MODULE)
    original_hashes = compute_hashes()
    path.write_text(edited_text)
    return {name for name, _ in compute_hashes().items() - original_hashes.items()}


@pytest.mark.parametrize(
    ("relative_path", "expected"),
    [
        ("swarm/sparrow.py", {"training"}),
        ("study/evaluate.py", {"training"}),
        ("preprocessing/new_step.py", {"training"}),
        ("reporting/new_module.py", {"training"}),
        ("report/figures.py", {"report"}),
        ("report/page.html", {"report"}),
        ("stats/curves.py", {"report"}),
        ("study/publish.py", set()),
    ],
)
def test_an_edit_changes_only_the_hash_of_its_stage(relative_path, expected, package_directory):
    edited_text = MODULE.replace("2 *", "3 *")
    assert find_changed_hashes(package_directory / relative_path, edited_text) == expected


@pytest.mark.parametrize(
    ("old_text", "new_text", "is_significant"),
    [
        ("a comment", "another comment", False),
        ("def ", "# A new line.\n\n\ndef ", False),
        ("Return twice", "Double", False),
        ('"""A module."""', "", False),
        ("(value):", "(\n    value\n):", False),
        ('"#"', '"# "', True),
        ("    return", "        return", True),
    ],
)
def test_comments_docstrings_and_line_breaks_change_no_hash(
    old_text, new_text, is_significant, package_directory
):
    edited_text = MODULE.replace(old_text, new_text)
    changed_hashes = find_changed_hashes(package_directory / "newton.py", edited_text)
    assert bool(changed_hashes) == is_significant
