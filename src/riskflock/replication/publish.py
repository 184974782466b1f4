"""Logging of a replication to MLflow: one run for each arm, and no model to register."""

from riskflock.replication.directory import ARMS
from riskflock.replication.replicate import Replication
from riskflock.tracking.runs import RunRecord, get_or_create_run
from riskflock.tracking.store import DATA_HASH_TAG, open_store_for_writing
from riskflock.utils.hashing import hash_json


def publish_replication(replication: Replication) -> str:
    """Log each arm of `replication` unless it is already logged. Return the experiment's name."""
    experiment_name = f"replication {replication.name}"
    table = replication.table.set_index("figure")
    plan = replication.plan
    with open_store_for_writing() as store:
        experiment_id = store.get_or_create_experiment(experiment_name)
        for arm, is_leaky in ARMS.items():
            tags = {
                DATA_HASH_TAG: replication.data.sha256,
                "data": replication.data.label,
                "leaks_on_purpose": str(is_leaky).lower(),
            }
            metrics = {
                name.replace("/", "_"): value
                for name, value in table[arm].dropna().to_dict().items()
            }
            artifacts = dict.fromkeys(replication.shareable_paths[arm])
            content_hash = hash_json(arm, tags, plan, metrics)
            record = RunRecord(arm, "replication", content_hash, tags, plan, metrics, artifacts)
            get_or_create_run(store, experiment_id, record)
    return experiment_name
