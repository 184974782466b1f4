"""`run`, `validate` and `replicate` replace and remove only the files that they wrote."""

import os
import shutil
import stat
import time
from contextlib import chdir

import openpyxl
import pandas as pd
import pytest
from helpers import invoke_cli, make_cohort, run_command, run_quick_study, write_csv

from riskflock import RiskflockError
from riskflock.study.directory import StudyDirectory
from riskflock.utils.ownership import MANIFEST_FILE_NAME

STUDY_OPTIONS = ("--models", "logistic", "--trials", 0, "--repeats", 1)
COMMANDS = {
    "run": ("run", "a.csv", "--outcome", "event", *STUDY_OPTIONS),
    "validate": ("validate", "a", "later.csv", "--version", 1),
    "replicate": ("replicate", "parkinson", "--seeds", 1),
}


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ownership")
    write_csv(make_cohort(), directory / "a.csv")
    write_csv(make_cohort(seed=1), directory / "later.csv")
    with chdir(directory):
        run_quick_study()
    return directory


@pytest.fixture
def project(trained_directory, monkeypatch):
    monkeypatch.chdir(trained_directory)
    return trained_directory


def write_user_file(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run", "report.html"),
        ("run", "settings.json"),
        ("run", "models/logistic/result.json"),
        ("run", "plots/drift.png"),
        ("run", ".progress/logistic/notes"),
        ("run", ".lock"),
        ("validate", "tables.xlsx"),
        ("validate", "metrics.json"),
        ("replicate", "replication.csv"),
    ],
)
def test_a_users_file_at_an_output_path_stops_the_command(command, name, project, tmp_path):
    path = write_user_file(tmp_path / name)
    output = invoke_cli(*COMMANDS[command], "--out", tmp_path, fails=True)
    assert f"has {name.partition('/logistic/notes')[0]}, which riskflock {command}" in output
    assert path.read_text() == "mine"
    assert not (tmp_path / MANIFEST_FILE_NAME).exists()


@pytest.mark.parametrize("command", ["run", "validate"])
def test_a_rerun_keeps_other_files_and_modes_and_git_ignores_patients(command, project, tmp_path):
    run_command(tmp_path, "git", "init", "--quiet")
    names = ["models/bp/result.json", "figures/bp.png", "plots/mine.png", ".notes.draft"]
    user_paths = [write_user_file(tmp_path / name) for name in names]
    write_user_file(tmp_path / ".gitignore", "*.log")
    invoke_cli(*COMMANDS[command], "--out", tmp_path)
    private_paths = [tmp_path / "predictions.csv", *tmp_path.rglob("*.npz")]
    for path in private_paths:
        path.chmod(0o600)
    temporary_path = write_user_file(tmp_path / ".predictions.csv.4242.draft")
    invoke_cli(*COMMANDS[command], *(["--seed", 1] if command == "run" else []), "--out", tmp_path)

    assert {path.read_text() for path in user_paths} == {"mine"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in private_paths} == {0o600}
    assert not temporary_path.exists()
    assert (tmp_path / ".gitignore").read_text().startswith("*.log\n")
    untracked = run_command(tmp_path, "git", "status", "--porcelain", "--untracked-files")
    assert "report.html" in untracked
    assert not any(path.name in untracked for path in private_paths)

    write_user_file(tmp_path / "report.html", "annotated")
    assert "has report.html" in invoke_cli(*COMMANDS[command], "--out", tmp_path, fails=True)
    other_command = "validate" if command == "run" else "run"
    (tmp_path / "report.html").unlink()
    assert "--out" in invoke_cli(*COMMANDS[other_command], "--out", tmp_path, fails=True)


def copy_without_manifest(target_directory, copy_function=shutil.copy2):
    """Copy the study's results as release 0.2.0 left them. `shutil.copy2` keeps their times."""
    ignored_names = shutil.ignore_patterns(MANIFEST_FILE_NAME)
    shutil.copytree("out", target_directory, ignore=ignored_names, copy_function=copy_function)
    return StudyDirectory(target_directory)


def set_modification_time(path, timestamp):
    os.utime(path, (timestamp, timestamp))


def append_note(path):
    path.write_bytes(path.read_bytes() + b"<p>A note</p>")


def write_user_workbook(path):
    pd.DataFrame({"a": [1]}).to_excel(path, engine="xlsxwriter")


def edit_workbook(path):
    workbook = openpyxl.load_workbook(path)
    workbook.active["A1"] = "A note"
    workbook.save(path)


@pytest.mark.parametrize("copy_function", [shutil.copy2, shutil.copyfile])
def test_unedited_results_without_a_manifest_are_replaced(copy_function, project, tmp_path):
    directory = copy_without_manifest(tmp_path / "out", copy_function)
    previous_predictions = directory.predictions.read_bytes()
    invoke_cli(*COMMANDS["run"], "--out", directory.root)
    assert directory.predictions.read_bytes() != previous_predictions


@pytest.mark.parametrize(
    ("name", "edit_file"),
    [
        ("report.html", append_note),
        ("tables.xlsx", write_user_file),
        ("tables.xlsx", write_user_workbook),
        ("tables.xlsx", edit_workbook),
        ("predictions.csv", write_user_file),
        ("figures/logistic.png", write_user_file),
        ("svg/drift.svg", write_user_file),
    ],
)
def test_without_a_manifest_an_edit_is_detected_by_content(name, edit_file, project, tmp_path):
    directory = copy_without_manifest(tmp_path / "out")
    path = directory.root / name
    edit_file(path)
    set_modification_time(path, 0)
    expected = path.read_bytes()
    assert f"has {name}," in invoke_cli(*COMMANDS["run"], "--out", directory.root, fails=True)
    assert path.read_bytes() == expected


@pytest.mark.parametrize(
    ("copy_function", "delay_seconds"), [(shutil.copy2, 0.1), (shutil.copyfile, 60)]
)
def test_without_a_manifest_an_edit_is_detected_by_time(
    copy_function, delay_seconds, project, tmp_path
):
    directory = copy_without_manifest(tmp_path / "out", copy_function)
    content = directory.report.read_bytes().replace(b"</h1>", b" (revised)</h1>")
    directory.report.write_bytes(content)
    set_modification_time(directory.report, directory.evidence.stat().st_mtime + delay_seconds)
    directory.prepare([directory.cohort])  # as DVC's first stage does; it writes a manifest
    assert "has report.html," in invoke_cli(*COMMANDS["run"], "--out", directory.root, fails=True)
    assert directory.report.read_bytes() == content


def test_a_file_that_dvc_checked_out_later_is_not_treated_as_edited(project, tmp_path):
    directory = copy_without_manifest(tmp_path / "out")
    set_modification_time(directory.report, time.time() + 3600)
    with pytest.raises(RiskflockError, match=r"has report\.html,"):
        directory.check_ownership(directory.list_reserved_paths())
    run_command(tmp_path, "dvc", "init", "--no-scm")
    run_command(tmp_path, "dvc", "add", "out/report.html")
    set_modification_time(directory.report, time.time() + 3600)
    directory.check_ownership(directory.list_reserved_paths())
