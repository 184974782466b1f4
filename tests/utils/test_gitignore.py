"""An appended pattern takes effect, whatever the .gitignore held."""

import pytest
from helpers import run_command

from riskflock.utils.gitignore import append_ignore_patterns, ignore_file_in_repository


@pytest.mark.parametrize(
    "ignore_file",
    [lambda path: append_ignore_patterns(path.parent, ["/risks.csv"]), ignore_file_in_repository],
)
@pytest.mark.parametrize(
    "content", ["", "/risks.csv", "/risks.csv\n!*.csv", "/risks.csv\r\n!risks.csv\r\n", "!*.csv\n"]
)
def test_the_file_is_ignored_and_a_second_call_appends_nothing(ignore_file, content, tmp_path):
    run_command(tmp_path, "git", "init", "--quiet")
    gitignore_path = tmp_path / ".gitignore"
    gitignore_path.write_bytes(content.encode())
    (tmp_path / "risks.csv").touch()
    ignore_file(tmp_path / "risks.csv")
    expected = gitignore_path.read_bytes()
    assert expected.startswith(content.encode())
    assert run_command(tmp_path, "git", "status", "--porcelain") == "?? .gitignore\n"
    ignore_file(tmp_path / "risks.csv")
    assert gitignore_path.read_bytes() == expected
