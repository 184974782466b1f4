"""Loading, validating and writing a study's settings."""

import re
import runpy
import subprocess
import sys

import pytest
from helpers import ROOT, invoke_cli, make_cohort, write_csv

from riskflock.cli import main
from riskflock.cohort.settings import TableSettings
from riskflock.errors import RiskflockError
from riskflock.models.search_space import MODEL_REGISTRY
from riskflock.study.project_files import build_project_files
from riskflock.study.settings import Settings, load_settings

MINIMAL_PARAMS = "table: {path: cohort.csv, outcome: event}\n"


def load_params_text(directory, text, **overrides):
    (directory / "params.yaml").write_text(text, "utf-8")
    return load_settings(directory / "params.yaml", overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeed: 1", 'seeed: no such setting. Did you mean "seed"?'),
        ("tuning: {trails: 3}", 'tuning.trails: no such setting. Did you mean "trials"?'),
        ("validation: {folds: 1}", "validation.folds: should be greater than or equal to 2, but is 1"),
        ("threshold: 50", "threshold: should be less than 1"),
        ("seed: true", "seed: should be a valid integer"),
        ("format: 2", "format: should be 1"),
        ("name: a/b", "name: 'a/b' cannot be a name"),
        ("models: {ssa-pb: }", 'models.ssa-pb: no such model. Did you mean "ssa-bp"?'),
        ("models: {bp: {hiden_units: 4}}", 'models.bp.hiden_units: no such setting. Did you mean "hidden_units"?'),
        ("models: {bp: {hidden_units: 2.5}}", "models.bp.hidden_units: should be a valid integer"),
        ("models: {bp: {alpha: {low: 1, hihg: 2}}}", 'models.bp.alpha.hihg: no such setting. Did you mean "high"?'),
        ("models: {bp: {alpha: {low: 2, high: 1}}}", "models.bp.alpha.low: should not exceed high"),
        ("models: {bp: {alpha: {low: 0, high: 1, log: true}}}", "models.bp.alpha.low: should be above 0"),
        ("models: {ssa-bp: {scout_share: {low: 0.1, high: 2}}}", "models.ssa-bp.scout_share.high: should be less"),
        ("models: {ilso-bp: {population: [10, 2]}}", "models.ilso-bp.population: should be greater"),
        ("seed: 1\nseed: 2", "line 3: this is not valid YAML"),
    ],
)  # fmt: skip
def test_a_wrong_setting_is_refused_with_its_path(text, message, tmp_path):
    with pytest.raises(RiskflockError, match=re.escape(message)):
        load_params_text(tmp_path, MINIMAL_PARAMS + text)


def test_yaml_is_read_as_dvc_reads_it(tmp_path):
    text = "table: {path: a.csv, outcome: y, positive: no}\nmodels: {bp: {alpha: 1e-3}}"
    settings = load_params_text(tmp_path, "\ufeff" + text.replace("\n", "\r\n"))
    assert settings.table.positive == ["no"]
    assert settings.get_search_space("bp").fixed == {"alpha": 0.001}
    assert settings.table.path == str(tmp_path / "a.csv")


def test_options_win_over_the_file_and_keep_its_other_settings(tmp_path):
    text = "table: {path: a.csv, outcome: y, drop: x}\nseed: 3\nmodels: {bp: {alpha: 0.5}, knn: }"
    settings = load_params_text(
        tmp_path, text, seed=4, models=["bp", "svm"], **{"table.drop": ("z",)}
    )
    assert (settings.seed, settings.name, settings.table.drop) == (4, "a", ["x", "z"])
    assert list(settings.models) == ["bp", "svm"]
    assert settings.models["bp"]["alpha"] == 0.5


def test_written_params_read_back_the_same(tmp_path):
    table = {
        "path": "a.csv",
        "outcome": ["结局 (y/n)", "007"],
        "positive": ["no", "1"],
        "missing_values": ["<0.5", "#", "1.99."],
        "ranges": {"a: b": [0, None]},
        "filters": {"type": 2, "age": {"low": 18}},
        "bins": {"age": [40, 60.5]},
    }
    settings = Settings.parse(
        {"name": "2024", "table": table, "models": dict.fromkeys(MODEL_REGISTRY)}
    )
    text = build_project_files(settings)["params.yaml"]
    assert load_params_text(tmp_path, text, **{"table.path": "a.csv"}) == settings


def test_this_repositorys_project_files_come_from_the_templates():
    files = runpy.run_path(ROOT / "scripts" / "write_project_files.py")["build_repository_files"]()
    del files["params.yaml"]  # which users edit
    assert {name: (ROOT / name).read_text("utf-8") for name in files} == files
    assert load_settings(ROOT / "params.yaml").name


def test_the_manual_lists_every_setting():
    page = (ROOT / "docs" / "settings.md").read_text("utf-8")
    sections = [Settings, TableSettings, *MODEL_REGISTRY.values()]
    sections += [
        Settings.model_fields[name].annotation for name in ("validation", "tuning", "gate")
    ]
    names = {*MODEL_REGISTRY, *(name for section in sections for name in section.model_fields)}
    assert {name for name in names if f"`{name}`" not in page} == set()


def test_the_manual_lists_every_command_and_option():
    pages = "".join(
        (ROOT / "docs" / name).read_text("utf-8") for name in ("commands.md", "settings.md")
    )
    flags = {
        flag
        for command in main.commands.values()
        for p in command.params
        for flag in p.opts
        if flag[0] == "-"
    }
    assert [
        name for name in (*main.commands, *flags) if not re.search(rf"[` ]{name}[` ]", pages)
    ] == []


def test_a_wrong_option_stops_before_anything_is_written(working_directory):
    arguments = (
        write_csv(make_cohort(), working_directory / "a.csv"),
        "--outcome",
        "event",
        "--out",
        "out",
    )
    assert 'Did you mean "logistic"' in invoke_cli(
        "run", *arguments, "--models", "logit", fails=True
    )
    assert [path.name for path in working_directory.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["--help"], {"numpy", "pandas", "pydantic", "sklearn", "mlflow"}),
        (["check", "a.csv", "--outcome", "event"], {"mlflow", "optuna", "dvc", "matplotlib"}),
    ],
)
def test_commands_import_only_what_they_need(arguments, forbidden_modules, working_directory):
    write_csv(make_cohort(), working_directory / "a.csv")
    code = f"import sys, riskflock.cli as c; c.main({arguments}, standalone_mode=False); print(*sys.modules)"
    loaded_modules = (
        subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()
    )
    assert "click" in loaded_modules
    assert not forbidden_modules & set(loaded_modules)
