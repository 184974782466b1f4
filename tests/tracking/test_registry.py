"""Damaged files, deletions, interruptions and merges, on real stores and Git repositories."""

import json
import os
import shutil
import sqlite3
from contextlib import chdir, closing, contextmanager
from pathlib import Path

import mlflow.artifacts
import mlflow.pyfunc
import pytest
from helpers import invoke_cli, make_cohort, open_client, run_command, search_runs, write_csv
from large_store import fill_store
from mlflow import MlflowClient
from sqlalchemy import Engine, event

from riskflock import load_model
from riskflock.errors import RiskflockError
from riskflock.tracking.events import PromotionEvent
from riskflock.tracking.registry import resolve_version, set_champion
from riskflock.tracking.relocation import _replace_root
from riskflock.tracking.store import open_store, open_store_for_writing
from riskflock.tracking.study_models import load_study_models

pytestmark = pytest.mark.slow

MODELS = ("logistic", "decision-tree", "naive-bayes")
STUDY_OPTIONS = ("--outcome", "event", "--name", "m", "--trials", 0, "--folds", 2, "--repeats", 1)


def run_study(output_directory="out", table_path="a.csv", models=MODELS):
    options = ("--models", ",".join(models), "--register", "logistic", "--out", output_directory)
    return invoke_cli("run", table_path, *STUDY_OPTIONS, *options)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """A study in `out`, registered as version 1, and one of other rows in `other`."""
    directory = tmp_path_factory.mktemp("template")
    with chdir(directory):
        run_study("other", write_csv(make_cohort(200, 1), "b.csv"), ["logistic"])
        Path("mlflow.db").rename("other.db")
        shutil.rmtree("mlruns")
    # MLflow caches a connection for each database path.
    directory = directory.rename(directory.with_name("study"))
    with chdir(directory):
        run_study("out", write_csv(make_cohort(200), "a.csv"))
    return directory


@pytest.fixture
def study(template_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(template_directory, tmp_path / "ann")
    monkeypatch.chdir(directory)
    return directory


def run_git(*arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    return run_command(Path.cwd(), "git", *identity, *map(str, arguments))


def commit_all():
    run_git("add", "--all")
    run_git("commit", "--allow-empty", "-m", "A change")


@pytest.fixture
def project(study):
    """The study's directory as a project in Git."""
    Path("dvc.yaml").write_text("stages: {}")
    Path("params.yaml").write_text("name: m")
    Path(".gitignore").write_text("*\n!/registry/\n!/registry/**\n!*.yaml\n!/.gitignore\n")
    run_git("init")
    commit_all()
    return study


def clone_project(project):
    directory = project.with_name("ben")
    run_git("clone", project, directory)
    shutil.copytree(project / "out", directory / "out")
    return directory


def register(model):
    return invoke_cli("publish", "out", "--register", model)


def promote(*options, fails=False):
    return invoke_cli("promote", "m", "--override", "--reason", "A test", *options, fails=fails)


def promote_each(models):
    for model in models:
        register(model)
        promote()


def read_history():
    return json.loads(invoke_cli("history", "m", "--json"))


def list_events():
    return [(item["version"], item["former"]) for item in read_history()["events"]]


def list_models():
    return {version["version"]: version["model"] for version in read_history()["versions"]}


def open_current_client():
    with open_store() as store:
        return store.client


def get_artifacts(number):
    with open_store() as store:
        return resolve_version(store, "m", number).artifacts


def truncate_file(path):
    os.truncate(path, Path(path).stat().st_size // 2)


def read_modification_times(pattern):
    return {path: path.stat().st_mtime_ns for path in Path("out").glob(pattern)}


def test_another_model_is_registered_with_its_evidence_and_nothing_is_rewritten(study):
    times = read_modification_times("**/*.json")
    assert 'naive-bayes as "m" version 2' in register("naive-bayes")
    assert read_modification_times("**/*.json") == times
    auc = json.loads(Path("out/metrics.json").read_text())["naive-bayes"]["auc"]
    assert f"AUC {auc:.3f}" in promote()
    assert open_client(study).get_model_version("m", "2").tags["auc"] == f"{auc:.4f}"
    settings = json.loads(invoke_cli("history", "m", "--settings", 2))
    assert settings["registered_model"] == "naive-bayes"
    with open_store() as store:
        models = load_study_models(resolve_version(store, "m", 1))
    assert set(models) == set(MODELS)
    assert models["naive-bayes"].sha256 == load_model("m").sha256


@pytest.mark.parametrize(
    "relative_path",
    [
        "cohort.json",
        "models/logistic/pipeline.json",
        "models/logistic/held_out.npz",
        "models/logistic/result.json",
    ],
)
@pytest.mark.parametrize("damage", ["replace", "truncate", "remove"])
def test_damaged_results_are_not_published(study, relative_path, damage):
    path = Path("out", relative_path)
    if damage == "replace":
        shutil.copy(Path("other", relative_path), path)
    elif damage == "truncate":
        truncate_file(path)
    else:
        path.unlink()
    assert "Run the study again" in invoke_cli("publish", "out", fails=True)


def test_a_rerun_retrains_only_the_damaged_model(study):
    path = Path("out/models/logistic/pipeline.json")
    expected = path.read_bytes()
    times = read_modification_times("models/naive-bayes/*")
    shutil.copy("other/models/logistic/pipeline.json", path)
    assert '"m" version 1,' in run_study()
    assert path.read_bytes() == expected
    assert read_modification_times("models/naive-bayes/*") == times


@pytest.mark.parametrize("name", ["evidence.json", "training.json"])
def test_an_edited_comparison_is_computed_again(study, template_directory, name):
    settings = json.loads(Path("out/settings.json").read_text())
    assert settings["table"]["path"] == str(template_directory / "a.csv")
    path = Path("out", name)
    expected = path.read_bytes()
    values = json.loads(expected)
    if name == "evidence.json":
        values["estimates"]["logistic"]["auc"]["value"] = 0.99
    else:
        values["cohort"]["rows"] = 9999
    path.write_text(json.dumps(values))
    assert '"m" version 1,' in invoke_cli("publish", "out")
    assert path.read_bytes() == expected


@pytest.mark.parametrize("name", ["model.json", "evidence.json", "settings.json"])
def test_a_damaged_artifact_is_not_promoted_until_a_publication_repairs_it(study, name):
    register("naive-bayes")
    artifacts = get_artifacts(1)
    if name == "model.json":
        other_path = Path(get_artifacts(2).model_uri, "data/model", name)
        shutil.copy(other_path, Path(artifacts.model_uri, "data/model", name))
        with pytest.raises(RiskflockError, match="not the file that was registered"):
            load_model("m", 1)
    else:
        truncate_file(Path(artifacts.report_uri, name))
    assert f"{name} is damaged" in promote("--version", 1, fails=True)
    assert list_events() == []
    assert '"m" version 1,' in register("logistic")
    promote()


def test_deleting_logged_and_registered_models_does_not_block_a_publication(study):
    expected = load_model("m", 1).sha256
    client = open_current_client()
    for model in client.search_logged_models([client.get_experiment_by_name("m").experiment_id]):
        client.delete_logged_model(model.model_id)
    client.delete_registered_model("m")
    assert '"m" version 1,' in register("logistic")
    assert load_model("m", 1).sha256 == expected


@pytest.mark.parametrize("fixture_name", ["study", "project"])
def test_history_and_rollback_survive_deleted_versions(request, fixture_name):
    request.getfixturevalue(fixture_name)
    promote_each(MODELS)
    for number in ("2", "3"):
        open_current_client().delete_model_version("m", number)
    assert list_events() == [(1, None), (2, 1), (3, 2)]
    invoke_cli("rollback", "m")
    assert load_model("m").version == 1
    assert list_events()[-1] == (1, 3)
    assert list_models() == {1: "logistic"}


@pytest.mark.parametrize(
    ("method_name", "expected_events"),
    [
        ("set_registered_model_alias", [(1, None)]),
        ("delete_registered_model_tag", [(1, None), (2, 1)]),
    ],
)
def test_an_interrupted_promotion_is_listed_only_if_the_alias_moved(
    project, method_name, expected_events
):
    promote()
    register("naive-bayes")

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MlflowClient, method_name, interrupt)
        promote(fails=True)
    assert list_events() == expected_events
    assert load_model("m").version == expected_events[-1][0]
    promote()
    assert list_events() == [(1, None), (2, 1)]
    assert len(list(Path("registry/events").iterdir())) == 2


def test_a_long_event_has_tags_that_windows_and_postgresql_accept(study):
    warnings = ["é" * 3000] * 4
    with open_store_for_writing() as store:
        promotion = PromotionEvent(
            action="promote", version=1, previous_version=None, reason="A test", warnings=warnings
        )
        set_champion(store, "m", promotion)
        tags = store.client.get_registered_model("m").tags
    assert not any(":" in key or len(value) > 5000 for key, value in tags.items())
    assert read_history()["events"][0]["warnings"] == warnings


def test_events_of_earlier_releases_are_read_without_the_interrupted_ones(project):
    register("naive-bayes")
    register("decision-tree")
    client = open_current_client()
    for second, (number, former) in enumerate([(1, None), (3, 1), (2, 1), (3, 2)]):
        time = f"2026-01-01T00:00:0{second}.000000"
        values = {"format": 1, "action": "promote", "version": number, "former": former}
        values |= {"who": "ann", "when": f"{time}+00:00", "reason": "", "criteria": [], "on": None}
        client.set_model_version_tag("m", str(number), f"history.{time}", json.dumps(values))
    client.set_registered_model_alias("m", "champion", "2")
    assert list_events() == [(1, None), (2, 1)]
    invoke_cli("rollback", "m")
    commit_all()
    with chdir(clone_project(project)):
        assert list_events() == [(1, None), (2, 1), (1, 2)]


def test_a_clone_gets_the_champion_and_the_numbers_of_unpromoted_versions(project):
    register("naive-bayes")
    promote_each(["decision-tree", "logistic"])
    commit_all()
    expected_history = read_history()
    expected_hashes = [load_model("m", number).sha256 for number in (1, 2, 3)]
    with chdir(clone_project(project)):
        assert load_model("m").sha256 == expected_hashes[0]
        assert "never promoted" in promote("--version", 2, fails=True)
        assert '"m" version 2,' in register("naive-bayes")
        assert '"m" version 1,' in register("logistic")
        assert read_history() == expected_history
        assert [load_model("m", number).sha256 for number in (1, 2, 3)] == expected_hashes
        assert run_git("status", "--porcelain") == ""


def test_two_clones_that_each_promote_a_version_2_agree_after_a_merge(project):
    promote()
    commit_all()
    clone = clone_project(project)
    promote_each(["naive-bayes"])
    commit_all()
    with chdir(clone):
        promote_each(["decision-tree"])
        expected_hash = load_model("m", 2).sha256
        commit_all()
        run_git("pull", "--no-rebase", "--no-edit")
    run_git("pull", "--no-rebase", clone)
    for directory in (project, clone):
        with chdir(directory):
            assert load_model("m").sha256 == expected_hash
            assert list_models() == {1: "logistic", 2: "naive-bayes", 3: "decision-tree"}
            assert list_events() == [(1, None), (2, 1), (3, 1)]
            assert "Not compared with version 2" in invoke_cli("history", "m")
            assert '"m" version 3,' in register("decision-tree")
            assert run_git("status", "--porcelain") == ""


def test_references_to_a_renumbered_version_follow_it_in_every_clone(project):
    promote()
    commit_all()
    clone = clone_project(project)
    promote_each(["naive-bayes"])
    commit_all()
    with chdir(clone):
        shutil.copy(project / "a.csv", clone)
        register("decision-tree")
        write_csv(make_cohort(600, 2), "c.csv")
        invoke_cli("monitor", "m", "c.csv", "--version", 2, "--out", "drift")
        invoke_cli("validate", "m", "c.csv", "--version", 2, "--recalibrate", "--out", "v")
        promote("--version", 3)
        expected_hash = load_model("m").sha256
        commit_all()
        run_git("pull", "--no-rebase", "--no-edit")
    run_git("pull", "--no-rebase", clone)
    for directory in (project, clone):
        with chdir(directory):
            assert load_model("m").sha256 == expected_hash
            versions = read_history()["versions"]
            assert versions[3]["model"] == "decision-tree"
            assert versions[2]["recalibrated_from"] == "4"
            assert run_git("status", "--porcelain") == ""
    for run_type, key in (
        ("monitoring", "monitored_version"),
        ("validation", "validated_version"),
        ("recalibration", "recalibrated_from"),
    ):
        assert [run.data.tags[key] for run in search_runs(clone, "m", run_type)] == ["4"]


def test_the_publish_stage_repairs_an_artifact_that_was_damaged_after_it_ran(study):
    arguments = ("stage", "--params", "out/settings.json", "--out", "out", "publish")
    invoke_cli(*arguments)
    assert "already has this study" in invoke_cli(*arguments)
    truncate_file(Path(get_artifacts(1).model_uri, "data/model/model.json"))
    invoke_cli(*arguments)
    assert load_model("m", 1).version == 1


def test_deleted_artifacts_of_promoted_versions_are_restored_from_the_project(project):
    promote_each(["logistic", "naive-bayes"])
    expected_hashes = [load_model("m", number).sha256 for number in (1, 2)]
    expected_settings = invoke_cli("history", "m", "--settings", 1)
    shutil.rmtree("mlruns")
    invoke_cli("rollback", "m")
    assert load_model("m").version == 1
    assert [load_model("m", number).sha256 for number in (1, 2)] == expected_hashes
    assert invoke_cli("history", "m", "--settings", 1) == expected_settings


def test_an_older_commit_keeps_the_champion_and_gets_no_untracked_files(project):
    promote()
    commit_all()
    promote_each(["naive-bayes"])
    commit_all()
    run_git("checkout", "HEAD~")
    register("logistic")
    assert load_model("m").version == 2
    assert run_git("status", "--porcelain") == ""


@pytest.mark.parametrize("pattern", ["models/*/model.json", "events/*", "versions/*"])
def test_a_damaged_registry_file_is_named_and_not_restored(project, pattern):
    promote()
    commit_all()
    with chdir(clone_project(project)):
        (path,) = Path("registry").glob(pattern)
        truncate_file(path)
        with pytest.raises(RiskflockError, match=rf"{path.name} is .*damaged"):
            load_model("m")
        run_git("restore", "registry")
        assert load_model("m").version == 1


def test_a_store_of_elsewhere_ignores_the_registry_directory(project, tmp_path, monkeypatch):
    promote()
    commit_all()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    promote_each(["naive-bayes"])
    assert list_models() == {1: "naive-bayes"}
    assert run_git("status", "--porcelain") == ""


@pytest.mark.parametrize("is_moved", [True, False])
def test_artifacts_stay_in_a_directory_with_a_percent_sign(study, monkeypatch, is_moved):
    directory = study.rename(study.with_name("a%20b 5%"))
    monkeypatch.chdir(directory)
    if not is_moved:
        Path("mlflow.db").unlink()
        shutil.rmtree("mlruns")
    promote_each(["naive-bayes"])
    assert list(directory.parent.iterdir()) == [directory]
    model = load_model("m")
    # MLflow's loader decodes a local path twice, so it needs a copy at a path with no escape.
    model_uri = get_artifacts(model.version).model_uri
    copy_path = mlflow.artifacts.download_artifacts(model_uri, dst_path=str(study))
    served_model = mlflow.pyfunc.load_model(copy_path)
    table = make_cohort(5)
    assert served_model.predict(table)["risk"].equals(model.predict(table)["risk"])


def test_artifacts_that_an_earlier_release_misdirected_are_recovered(study, monkeypatch):
    expected = load_model("m", 1).sha256
    directory = study.rename(study.with_name("a%20b"))
    decoded_directory = study.with_name("a b")
    decoded_directory.mkdir()
    (directory / "mlruns").rename(decoded_directory / "mlruns")
    with closing(sqlite3.connect(directory / "mlflow.db")) as database, database:
        _replace_root(database, str(study / "mlruns"), str(directory / "mlruns"))
    monkeypatch.chdir(directory)
    assert load_model("m", 1).sha256 == expected
    shutil.rmtree(decoded_directory)
    assert load_model("m", 1).sha256 == expected


@contextmanager
def record_queries():
    statements = []

    def record_statement(connection, cursor, statement, *_):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", record_statement)
    try:
        yield statements
    finally:
        event.remove(Engine, "before_cursor_execute", record_statement)


def test_the_number_of_queries_does_not_grow_with_the_store(project):
    def count_queries():
        counts = []
        for command in (read_history, promote, lambda: register("naive-bayes")):
            with record_queries() as statements:
                command()
            counts.append(len(statements))
        invoke_cli("rollback", "m")
        return counts

    promote()
    register("naive-bayes")
    expected = count_queries()
    fill_store("m", run_count=40, version_count=12)
    assert len(list_models()) == 12
    assert min(expected) > 0
    assert count_queries() == expected
