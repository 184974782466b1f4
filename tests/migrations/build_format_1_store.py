"""Run by release 0.2.0: fills the working directory with studies, versions and expected outputs.

It reads the studies that studies.json lists, and calls that release's own functions.
"""

import json
from pathlib import Path

import pandas as pd
from riskflock.recipes.saved import SavedModel

from riskflock.cli import main
from riskflock.tracking.registry import register_challenger, resolve
from riskflock.tracking.store import writing_store


def invoke_cli(command):
    main(command.split(), standalone_mode=False)


def register_every_model(name, later_path):
    """Register the models that did not rank first too. Return every version's outputs."""
    outputs = {}
    with writing_store() as store:
        tags = resolve(store, name, 1).tags
        shared_tags = {key: tags[key] for key in ("report_run", "riskflock.tables")}
        query = "tags.`riskflock.kind` = 'model'"
        for run in store.client.search_runs([store.experiment(name)], query):
            version = register_challenger(store, name, run.info.run_id, shared_tags)
            directory = Path(store.client.get_model_version_download_uri(name, str(version)))
            frame = SavedModel(directory / "data" / "model").predict(pd.read_csv(later_path), 1)
            outputs[version] = {"model": run.info.run_name, "columns": frame.to_dict("list")}
    return outputs


expected = {}
for name, outcome_type in json.loads(Path("studies.json").read_text()).items():
    invoke_cli(f"run --params {name}.json --out studies/{name}")
    expected[name] = register_every_model(name, f"{outcome_type}_later.csv")
    if name == outcome_type:
        invoke_cli(f"promote {name} --version 1 --override --reason First")
        invoke_cli(f"validate {name} {name}_later.csv --recalibrate --out studies/{name}_later")
        invoke_cli(f"promote {name} --override --reason Recalibrated")
        invoke_cli(f"predict {name} {name}_further.csv --out {name}_champion.csv")
Path("expected.json").write_text(json.dumps(expected))
