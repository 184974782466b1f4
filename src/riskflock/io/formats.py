"""Format detection, and dispatch to each format's reader."""

from collections.abc import Iterator
from contextlib import contextmanager

from riskflock.errors import RiskflockError
from riskflock.io.arff import is_arff, read_arff
from riskflock.io.delimited import read_delimited
from riskflock.io.encodings import check_is_text_table, convert_to_utf8
from riskflock.io.labelled import read_labelled_file
from riskflock.io.parquet import read_parquet
from riskflock.io.raw_table import RawTable
from riskflock.io.settings import ReadSettings
from riskflock.io.workbooks import read_xls, read_xlsx

_FORMAT_BY_SIGNATURE = {
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xls",
    b"PAR1": "Parquet",
    b"$FL2": "SPSS",
    b"$FL3": "SPSS",
    b"<stata_dta>": "Stata",
    b"HEADER RECORD*******LIB": "SAS",
    bytes(12) + b"\xc2\xea\x81\x60": "SAS",
    b"X\n\0\0\0": "R",
    b"RDX2\n": "R",
    b"RDX3\n": "R",
    b"\x1f\x8b": "compressed",
    b"BZh91AY": "compressed",
    b"\xfd7zXZ": "compressed",
    b"\x28\xb5\x2f\xfd": "compressed",
}
_FORMAT_BY_SUFFIX = {".dta": "Stata", ".rds": "R", ".rda": "R", ".rdata": "R"}


def detect_binary_format(prefix: bytes, suffix: str) -> str | None:
    """Return the format of a file that starts with `prefix`, or None if it may be text.

    Hospital systems often name a text export .xls, so the file name's `suffix` decides only for
    Stata, whose older versions have no signature, and for R, whose files are compressed.
    """
    for signature, format_name in _FORMAT_BY_SIGNATURE.items():
        if prefix.startswith(signature) and format_name != "compressed":
            return format_name
    is_compressed = prefix.startswith(tuple(_FORMAT_BY_SIGNATURE))
    return _FORMAT_BY_SUFFIX.get(suffix.lower(), "compressed" if is_compressed else None)


def read_raw_table(content: bytes, suffix: str, settings: ReadSettings) -> RawTable:
    """Read the `content` of a file in any supported format. Its name ends with `suffix`."""
    match detect_binary_format(content, suffix):
        case None:
            return _read_text(content, settings)
        case "xlsx":
            with wrap_parser_errors("Excel"):
                return read_xlsx(content, settings)
        case "xls":
            with wrap_parser_errors("Excel"):
                return read_xls(content, settings)
        case "Parquet":
            with wrap_parser_errors("Parquet"):
                return read_parquet(content)
        case "R":
            raise RiskflockError(
                "this is R's own format (.rds or .RData). Export the data frame from R as CSV or "
                'Parquet, for example with write.csv(data, "cohort.csv", row.names = FALSE).'
            )
        case "compressed":
            raise RiskflockError(
                "this file is compressed. Decompress it; if it is R's .rds or .RData, export the "
                "data frame from R as CSV or Parquet."
            )
        case format_name:
            with wrap_parser_errors(format_name, ", or give its --encoding"):
                return read_labelled_file(content, format_name, settings.encoding)


@contextmanager
def wrap_parser_errors(format_name: str, other_remedy: str = "") -> Iterator[None]:
    """Turn any exception of a format's library into a `RiskflockError`."""
    try:
        yield
    except RiskflockError, MemoryError:
        raise
    except Exception as error:  # the libraries raise many exception types for a corrupt file
        raise RiskflockError(
            f"this {format_name} file cannot be read: it is truncated, corrupt or "
            f"password-protected ({type(error).__name__}). Save it again{other_remedy}."
        ) from error


def _read_text(content: bytes, settings: ReadSettings) -> RawTable:
    content = convert_to_utf8(content, settings.encoding)
    check_is_text_table(content)
    return read_arff(content) if is_arff(content) else read_delimited(content, settings)[0]
