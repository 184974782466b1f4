"""Any input gives a table or a `RiskflockError`, within limits on time and memory."""

import io
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import make_cohort

from riskflock import RiskflockError
from riskflock.io.formats import read_raw_table
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import infer_typed_table

MAX_CPU_SECONDS = 10
MAX_DATA_BYTES = 1_500_000_000
TABLE = make_cohort(14)
FRAGMENTS = [
    *",;\t\"'\n\r\\/%<>-.{}? \0",
    *["", "NA", "inf", "1e999", "nan", "<0.5", "7.2 H", "2 L", "120/80", "55%", "0117", "1,234"],
    *[
        "1.234",
        "9" * 30,
        "10⁹",
        "5 kg",
        "3月",
        "٣",
        "Total",
        "2020-13-45",
        "@data",
        "sep=;",
        "\ufeff",
    ],
]
CAPPED_READER = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, ({MAX_CPU_SECONDS}, {MAX_CPU_SECONDS}))
resource.setrlimit(resource.RLIMIT_DATA, ({MAX_DATA_BYTES}, {MAX_DATA_BYTES}))
from riskflock import RiskflockError, read_table
try:
    print(read_table(sys.argv[1]).shape)
except RiskflockError as error:
    print(error)
"""


def generate_table(rng):
    """Return a table in which each column draws from a few random concatenations of fragments."""
    row_count = rng.integers(1, 25)
    columns = {}
    for index in range(rng.integers(1, 4)):
        prefix, suffix = rng.choice(["", "", "", *FRAGMENTS[: rng.integers(1, 20)]], 2)
        cells = [f"{prefix}{number}{suffix}" for number in range(rng.integers(0, 20))]
        cells += ["".join(rng.choice(FRAGMENTS, rng.integers(1, 3))) for _ in range(3)]
        columns[f"{rng.choice(FRAGMENTS)}{index}"] = rng.choice(cells, row_count)
    return pd.DataFrame(columns)


def mutate_text(text, rng):
    for _ in range(rng.integers(1, 5)):
        start = rng.integers(len(text) + 1)
        text = text[:start] + rng.choice(FRAGMENTS) + text[start + rng.choice([0, 1, 40]) :]
    return text


def edit_workbook(table, edit_xml):
    """Return `table` as a workbook, after `edit_xml` has changed the XML of its sheet."""
    original = io.BytesIO()
    table.to_excel(original, index=False, engine="xlsxwriter")
    edited = io.BytesIO()
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            text = source.read(name).decode()
            text = edit_xml(text) if name.endswith("sheet1.xml") else text
            target.writestr(name, text, zipfile.ZIP_DEFLATED)
    return edited.getvalue()


def generate_file(format_name, rng):
    def mutate_numbers(xml):
        return re.sub(r"\d+", lambda match: mutate_number(match[0]), xml)

    def mutate_number(text):
        return str(rng.choice(["0", "-1", "99999", "1e999"])) if rng.random() < 0.003 else text

    match format_name:
        case "cells":
            return generate_table(rng).to_csv(index=False, sep=str(rng.choice([*",;\t"]))).encode()
        case "csv":
            return mutate_text(TABLE.to_csv(index=False), rng).encode()
        case "arff":
            header = "@relation a\n@attribute age real\n@attribute 'sex' {female,'male'}\n@data\n"
            rows = TABLE[["age", "sex"]][:3].to_csv(index=False, header=False)
            return mutate_text(header + rows, rng).encode()
        case "xlsx":
            return edit_workbook(generate_table(rng), mutate_numbers)
    return generate_table(rng).to_parquet()


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
@pytest.mark.parametrize("format_name", ["cells", "csv", "arff", "xlsx", "parquet"])
def test_any_file_gives_a_table_or_a_riskflock_error(format_name, seed):
    rng = np.random.default_rng(seed)
    settings = ReadSettings()
    table_count = 0
    for _ in range(25):
        content = generate_file(format_name, rng)
        try:
            table = infer_typed_table(read_raw_table(content, "", settings), settings, {}, None)
        except RiskflockError:
            continue
        assert list(table.frame) == list(table.types)
        table_count += 1
    assert table_count > 0


def write_sheet_with_far_cells(path, cell_content):
    rows = "".join(
        f'<row r="{line}"><c r="XFD{line}" s="0">{cell_content}</c></row>'
        for line in range(20, 100_020)
    )
    path.write_bytes(
        edit_workbook(TABLE, lambda xml: xml.replace("</sheetData>", f"{rows}</sheetData>"))
    )


def write_sheet_with_huge_merges(path):
    merges = "<mergeCells>" + '<mergeCell ref="A15:XFD1048576"/>' * 50_000 + "</mergeCells>"
    path.write_bytes(
        edit_workbook(TABLE, lambda xml: xml.replace("</sheetData>", f"</sheetData>{merges}"))
    )


def write_expanding_parquet(path, store_schema):
    notes = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])
    pq.write_table(pa.table({"note": notes}), path, store_schema=store_schema)


EXPANDING_FILES = {
    "empty styled cells": (lambda path: write_sheet_with_far_cells(path, ""), "(14, 6)"),
    "filled cells": (lambda path: write_sheet_with_far_cells(path, "<v>1</v>"), "exceeds the limit"),
    "merged cells": (write_sheet_with_huge_merges, "(14, 6)"),
    "dictionary": (lambda path: write_expanding_parquet(path, True), "exceeds the limit"),
    "dictionary as strings": (lambda path: write_expanding_parquet(path, False), "exceeds the limit"),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux's resource limits")
@pytest.mark.parametrize("case", EXPANDING_FILES)
def test_a_small_file_that_expands_is_read_or_refused_within_the_caps(case, tmp_path):
    write_file, expected = EXPANDING_FILES[case]
    write_file(tmp_path / "table")
    assert (tmp_path / "table").stat().st_size < 1_000_000
    # Each thread's stack counts towards the memory cap.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED_READER, tmp_path / "table"]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert expected in process.stdout, process.stderr
