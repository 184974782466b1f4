"""report.docx, and its ownership in a study's output directory."""

import shutil
from contextlib import chdir
from io import BytesIO
from pathlib import Path

import docx
import pytest
from docx.enum.section import WD_ORIENT
from helpers import (
    invoke_cli,
    make_cohort,
    open_client,
    run_quick_study,
    search_runs,
    write_csv,
)

from riskflock.report.document import (
    Chart,
    CodeBlock,
    Conclusion,
    ConclusionList,
    Document,
    Paragraph,
    ReportTable,
    Section,
)
from riskflock.report.panels import build_range_panel
from riskflock.report.word import render_word_document
from riskflock.study.directory import ValidationDirectory
from riskflock.study.outputs import write_report
from riskflock.utils.edit_detection import has_output_signature
from riskflock.utils.ownership import MANIFEST_FILE_NAME

NAME = '</w:t><b>血糖</b> &amp; "$x$"\x07\x1b'
SHOWN_NAME = '</w:t><b>血糖</b> &amp; "$x$"\ufffd\ufffd'
TABLE = ReportTable("A", NAME, [NAME, "AUC"], [[NAME, "0.7 (0.6 to 0.8)"], ["    b", ""]], NAME)


def build_document(*blocks):
    return Document(NAME, NAME, [Section("a", NAME, blocks)])


@pytest.fixture(scope="module")
def written_directory(tmp_path_factory):
    directory = ValidationDirectory(tmp_path_factory.mktemp("word"))
    document = build_document(
        NAME,
        Paragraph(NAME, NAME),
        ConclusionList([Conclusion(NAME, NAME)]),
        CodeBlock(f"{NAME}\n  x"),
        Chart("drift", NAME, [build_range_panel("", NAME, [NAME], [0.1])]),
        TABLE,
        TABLE,
    )
    write_report(directory, document, jobs=1)
    return directory


def test_every_block_is_styled_text_even_with_markup_and_control_characters(written_directory):
    file = docx.Document(written_directory.word_document)
    actual = [(p.style.name, "".join(p._p.xpath(".//w:t/text()"))) for p in file.paragraphs[:-1]]
    assert [(style, text.replace(SHOWN_NAME, "N")) for style, text in actual] == [
        ("Title", "N"),
        ("Subtitle", "N"),
        ("Heading 1", "N"),
        ("Body Text", "N"),
        ("Body Text", "N. N"),
        ("List Bullet", "N N"),
        ("Code", "N  x"),
        ("Figure", ""),
        ("Caption", "Figure 1. N"),
        ("Caption", "Table 1. N"),
        ("Note", "N"),
        ("Caption", "Table 2. N"),
        ("Note", "N"),
    ]
    cells = [[cell.text for cell in row.cells] for row in file.tables[0].rows]
    assert cells == [[SHOWN_NAME, "AUC"], [SHOWN_NAME, "0.7 (0.6 to 0.8)"], ["b", ""]]
    assert file.tables[0].cell(2, 0).paragraphs[0].style.paragraph_format.left_indent > 0
    (image,) = file.part.package.image_parts
    assert image.blob == written_directory.get_chart_paths("drift")[0].read_bytes()


def test_equal_documents_give_equal_bytes_without_an_author_or_a_date():
    content = render_word_document(build_document(TABLE), {}, b"")
    assert content == render_word_document(build_document(TABLE), {}, b"")
    properties = docx.Document(BytesIO(content)).core_properties
    assert (properties.author, properties.created, properties.modified) == ("", None, None)


def test_a_wide_table_gets_a_landscape_page_and_fits_it():
    table = ReportTable("A", "", ["Predicted"] * 30, [["1"] * 30])
    file = docx.Document(BytesIO(render_word_document(build_document(table, TABLE), {}, b"")))
    orientations = [section.orientation for section in file.sections]
    assert orientations == [WD_ORIENT.PORTRAIT, WD_ORIENT.LANDSCAPE, WD_ORIENT.PORTRAIT]
    for word_table, section in zip(file.tables, file.sections[1:], strict=True):
        text_width = section.page_width - section.left_margin - section.right_margin
        assert sum(column.width for column in word_table.columns) <= text_width


def save_again(directory):
    docx.Document(directory.word_document).save(directory.word_document)


@pytest.mark.parametrize(
    ("change_directory", "is_riskflocks"),
    [
        (save_again, False),
        (lambda directory: directory.word_document.write_text("mine"), False),
        (lambda directory: directory.word_document.unlink(), False),
        (lambda directory: directory.report.write_text("another revision"), True),
    ],
)
def test_only_the_reports_own_word_file_is_shared(
    change_directory, is_riskflocks, written_directory, tmp_path
):
    directory = ValidationDirectory(shutil.copytree(written_directory.root, tmp_path / "copy"))
    assert directory.word_document in directory.find_shareable_files()
    change_directory(directory)
    assert directory.word_document not in directory.find_shareable_files()
    assert has_output_signature(directory.word_document) == is_riskflocks


@pytest.mark.slow
def test_a_study_and_a_validation_log_the_file_and_never_replace_an_edited_one(tmp_path):
    development = make_cohort()
    write_csv(development, tmp_path / "a.csv")
    write_csv(make_cohort(200, seed=1), tmp_path / "later.csv")
    with chdir(tmp_path):
        run_quick_study()
        invoke_cli("validate", "a", "later.csv", "--version", 1, "--out", "v", "--jobs", 1)
        for run_type in ("report", "validation"):
            (run,) = search_runs(tmp_path, "a", run_type)
            artifacts = open_client(tmp_path).list_artifacts(run.info.run_id)
            assert "report.docx" in [artifact.path for artifact in artifacts]
        header, counts, outcome, *_ = docx.Document("v/report.docx").tables[0].rows
        assert [cell.text for cell in header.cells[1:]] == ["Development", "Validation", "SMD"]
        assert [cell.text for cell in counts.cells[1:3]] == ["160", "200"]
        assert outcome.cells[1].text.startswith(f"{development['event'].sum()} (")

        path = Path("out/report.docx")
        docx.Document(path).save(path)
        edited_content = path.read_bytes()
        assert "has report.docx," in run_quick_study(fails=True)
        Path("out", MANIFEST_FILE_NAME).unlink()
        assert "has report.docx," in run_quick_study(fails=True)
        assert path.read_bytes() == edited_content

        path.unlink()  # as in the results of earlier releases
        invoke_cli("publish", "out")
        assert not path.exists()
