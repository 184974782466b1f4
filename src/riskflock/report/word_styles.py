"""The styles of report.docx."""

from typing import NamedTuple

from docx.document import Document as WordDocument
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH as Alignment
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Pt, RGBColor

FONT_NAME = "Arial"
TABLE_FONT_SIZE = 8
CELL_PADDING = 3  # in points, on each side
TWIPS_PER_POINT = 20


class ParagraphStyle(NamedTuple):
    """The format of a paragraph style. `font_size` and the spacings are in points."""

    font_size: float
    space_before: float
    space_after: float
    alignment: Alignment = Alignment.LEFT
    is_bold: bool = False
    font_name: str = FONT_NAME


PARAGRAPH_STYLES = {
    "Normal": ParagraphStyle(10, 0, 6),
    "Body Text": ParagraphStyle(10, 6, 6),
    "List Bullet": ParagraphStyle(10, 0, 4),
    "Title": ParagraphStyle(20, 0, 6, is_bold=True),
    "Subtitle": ParagraphStyle(11, 0, 6),
    "Heading 1": ParagraphStyle(14, 18, 6, is_bold=True),
    "Caption": ParagraphStyle(9, 12, 4),
    "Footer": ParagraphStyle(8, 0, 0, Alignment.CENTER),
    "Figure": ParagraphStyle(10, 12, 0, Alignment.CENTER),
    "Note": ParagraphStyle(8, 4, 6),
    "Code": ParagraphStyle(8, 6, 6, font_name="Courier New"),
    "Table Text": ParagraphStyle(TABLE_FONT_SIZE, 1.5, 1.5),
    "Table Level": ParagraphStyle(TABLE_FONT_SIZE, 1.5, 1.5),
    "Table Number": ParagraphStyle(TABLE_FONT_SIZE, 1.5, 1.5, Alignment.RIGHT),
}
LEVEL_INDENT = Pt(9)
OTHER_STYLE_NAMES = ("Strong", "Report Table")
# A journal's three rules: above and below the table, and below its header.
TABLE_STYLE_XML = f"""
<w:style {nsdecls("w")} w:type="table" w:customStyle="1" w:styleId="ReportTable">
  <w:name w:val="Report Table"/>
  <w:basedOn w:val="TableNormal"/>
  <w:tblPr>
    <w:tblBorders>
      <w:top w:val="single" w:sz="8"/>
      <w:bottom w:val="single" w:sz="8"/>
    </w:tblBorders>
    <w:tblCellMar>
      <w:left w:w="{CELL_PADDING * TWIPS_PER_POINT}" w:type="dxa"/>
      <w:right w:w="{CELL_PADDING * TWIPS_PER_POINT}" w:type="dxa"/>
    </w:tblCellMar>
  </w:tblPr>
  <w:tblStylePr w:type="firstRow">
    <w:rPr><w:b/></w:rPr>
    <w:tcPr>
      <w:tcBorders><w:bottom w:val="single" w:sz="4"/></w:tcBorders>
      <w:vAlign w:val="bottom"/>
    </w:tcPr>
  </w:tblStylePr>
</w:style>
"""


def define_styles(file: WordDocument) -> dict[str, str]:
    """Define the report's styles in the new document `file`, and return their IDs by name."""
    styles = file.styles
    # The template's hundred table styles are most of its size, and slow every lookup.
    for element in styles.element.xpath("w:style[@w:type='table' and not(@w:default)]"):
        styles.element.remove(element)
    styles.element.append(parse_xml(TABLE_STYLE_XML))
    for name, definition in PARAGRAPH_STYLES.items():
        if name not in styles:
            styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = styles["Normal"]
        style = styles[name]
        style.element._remove_rPr()  # the template's theme fonts would override `font.name`
        style.font.name = definition.font_name
        style.font.size = Pt(definition.font_size)
        style.font.bold = definition.is_bold or None
        style.font.color.rgb = RGBColor(0, 0, 0)
        style.paragraph_format.space_before = Pt(definition.space_before)
        style.paragraph_format.space_after = Pt(definition.space_after)
        style.paragraph_format.line_spacing = 1
        style.paragraph_format.alignment = definition.alignment
    styles["Figure"].paragraph_format.keep_with_next = True
    styles["Caption"].paragraph_format.keep_together = True
    styles["Table Level"].paragraph_format.left_indent = LEVEL_INDENT
    # The template's settings select Word 2010's compatibility mode, and Japanese fonts.
    settings = file.settings.element
    settings.xpath(".//w:compatSetting[@w:name='compatibilityMode']")[0].set(qn("w:val"), "15")
    settings.find(qn("w:themeFontLang")).set(qn("w:eastAsia"), "zh-CN")
    return {name: styles[name].style_id for name in (*PARAGRAPH_STYLES, *OTHER_STYLE_NAMES)}
