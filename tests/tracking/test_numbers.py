"""The version numbers on which clones agree."""

import pytest

from riskflock.tracking.project_registry import VersionRecord, assign_numbers


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ("a1 b3", {"a": 1, "b": 3}),
        ("a1 b2 b4 c4", {"a": 1, "b": 2, "c": 4}),
        ("a1 b1 c2", {"a": 1, "b": 3, "c": 2}),
        ("a1 b1 c2 d4", {"a": 1, "b": 3, "c": 2, "d": 4}),
        ("a2 b2 c2", {"a": 2, "b": 3, "c": 4}),
    ],
)
def test_only_a_version_whose_number_is_taken_gets_another(claims, expected):
    records = [
        VersionRecord(name="m", id=version_id, number=int(number), registered=0, tags={})
        for version_id, number in claims.split()
    ]
    assert assign_numbers(records) == expected
