"""MLflow's searches return one page of results at a time."""

from collections.abc import Callable, Iterator
from typing import Any

lazy from mlflow.store.entities import PagedList


def iterate_pages[T](
    search: Callable[..., PagedList[T]], *arguments: Any, **options: Any
) -> Iterator[T]:
    """Yield the results on every page of `search(*arguments, **options)`.

    A page token is an offset, so collect the results before changing what the search matches.
    """
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, **options, page_token=page.token)
        yield from page
