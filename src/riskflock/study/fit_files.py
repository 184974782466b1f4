"""The files that keep a model's searches, and the fits that an ensemble reuses."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from zipfile import BadZipFile

import numpy as np

from riskflock.model_selection.nested import FitResult
from riskflock.model_selection.search_log import SearchFile, format_journal, read_searches
from riskflock.models.search_space import SearchSpace
from riskflock.study.directory import StudyDirectory

FITS_FORMAT = 1


def encode_fits(fits: Sequence[FitResult], fingerprint: str) -> dict[str, np.ndarray]:
    """Return the arrays of fits.npz, in which each of `fits` is the bytes of its JSON."""
    return {
        "format": np.array(FITS_FORMAT),
        "fingerprint": np.array(fingerprint),
        **{str(index): np.frombuffer(fit.to_json(), np.uint8) for index, fit in enumerate(fits)},
    }


def read_member_fits(
    directory: StudyDirectory,
    spaces: Sequence[SearchSpace],
    fingerprints: Mapping[str, str],
    fit_count: int,
) -> dict[str, list[FitResult]]:
    """Return, by name, the stored fits of the members of the ensembles among `spaces`.

    A member is omitted if its file is absent or damaged, or has another fingerprint.
    """
    member_fits = {}
    for name in {member.name for space in spaces for member in space.members}:
        with (
            suppress(OSError, EOFError, KeyError, ValueError, BadZipFile),
            directory.get_fits_path(name).open("rb") as file,
            np.load(file) as arrays,
        ):
            if arrays["format"] == FITS_FORMAT and arrays["fingerprint"] == fingerprints[name]:
                contents = (arrays[str(index)].tobytes() for index in range(fit_count))
                member_fits[name] = list(map(FitResult.from_json, contents))
    return member_fits


def format_searches(fits: Sequence[FitResult]) -> bytes:
    """Return the content of searches.json for one model's `fits`."""
    searches = [search for fit in fits for search in fit.searches]
    return SearchFile(searches=searches).model_dump_json().encode()


def write_optuna_log(directory: StudyDirectory, models: Iterable[str]) -> None:
    """Write optuna.log, with every stored search of `models`."""
    paths = map(directory.get_searches_path, models)
    searches = [search for path in paths for search in read_searches(path)]
    directory.write_file(directory.optuna_log, format_journal(searches))
