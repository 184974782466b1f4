"""Finding the table that a version was trained on, after its file has changed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

lazy from dvc.exceptions import DvcException
lazy from dvc.repo import Repo

from riskflock.tracking.commits import find_commits_by_md5
from riskflock.tracking.store import DATA_HASH_TAG, DATA_MD5_TAG, find_project_root
from riskflock.tracking.versions import Version
from riskflock.utils.files import hash_file


@contextmanager
def open_training_table(version: Version, sha256: str) -> Iterator[Path | None]:
    """Yield a path to the training table of `version` that has `sha256`, or None if none is found.

    The table is searched for at its original path, in DVC's cache, and in DVC's default remote if
    that is a directory. The path has the original file name, which determines the format.
    """
    root = find_project_root()
    path = root / version.training_tables[sha256]
    if _has_content(path, sha256):
        yield path
        return
    for cached_path in _list_cached_paths(root, path, version, sha256):
        if _has_content(cached_path, sha256):
            with TemporaryDirectory() as directory:
                link_path = Path(directory, path.name)
                link_path.symlink_to(cached_path.absolute())  # a copy would leave rows in /tmp
                yield link_path
            return
    yield None


def _has_content(path: Path, sha256: str) -> bool:
    return path.is_file() and hash_file(path) == sha256


def _list_cached_paths(root: Path, table_path: Path, version: Version, sha256: str) -> list[Path]:
    """Return the paths at which DVC may store the revision of `table_path` that has `sha256`."""
    if not (root / ".dvc").is_dir():
        return []
    if version.tags.get(DATA_HASH_TAG) == sha256 and DATA_MD5_TAG in version.tags:
        md5_hashes = [version.tags[DATA_MD5_TAG]]
    else:  # a table of a recalibration, or of a version from before release 0.4.0
        md5_hashes = list(find_commits_by_md5(root, [f"{table_path}.dvc"]))
    databases = []
    with suppress(DvcException), Repo(str(root)) as repository:
        databases.append(repository.cache.local)
        remote_name = repository.config["core"].get("remote")
        remote_url = repository.config["remote"].get(remote_name, {}).get("url")
        if remote_url and Path(remote_url).is_dir():
            databases.append(repository.cloud.get_remote_odb(remote_name))
    return [Path(database.oid_to_path(md5)) for database in databases for md5 in md5_hashes]
