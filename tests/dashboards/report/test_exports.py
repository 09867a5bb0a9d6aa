import csv
import io
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from dashboards.report.exports import export
from dashboards.report.latex import escaped
from dashboards.report.sheets import differences_sheet, published_sheet, scores_sheet
from dashboards.table import Table
from tests.dashboards.simulations import PLANNING, printed, with_failure
from trainable.errors import InputError


@pytest.mark.parametrize("width", [80, 100, 120, 250])
def test_the_terminal_shows_every_number_whole_at_any_width(full_table, awkward, width):
    text = printed(full_table, width)
    assert max(map(len, text.splitlines())) <= width
    sheets = [scores_sheet(full_table), differences_sheet(full_table, is_compact=width < 250)]
    assert [
        cell.text for sheet in sheets for row in sheet.rows for cell in row[:-1] if cell.text not in text
    ] == []
    assert awkward in " ".join(text.split())


def test_unfinished_cells_stay_visible(full_table):
    rows = [[cell.text for cell in row] for row in scores_sheet(full_table).rows]
    assert rows[4] == ["butd", "sequential", "pos", "300", "0/3", "pending", "-", "-", "-", "-", "-"]
    assert rows[5][4:6] == ["2/3", "1 failed"]
    assert "44 of 48 cells have finished (1 failed, 3 pending)." in printed(full_table, 120)


def test_one_seed_is_labelled_in_every_format(simulated, results):
    table = Table.of(simulated(PLANNING), results)
    for text in (printed(table, 200), *(export(table, each) for each in ("markdown", "latex", "html"))):
        assert "covers the choice of images only" in text
    assert table.rows()[1]["CIDEr_seeds"] == 1


def test_a_failures_text_cannot_command_the_terminal(simulated, results):
    plan = simulated({})
    plan = with_failure(plan, plan.rows[0], "bad \x1b[2J\nline")
    assert "bad \ufffd[2J line" in printed(Table.of(plan, results), 120)


def test_a_published_value_stands_beside_ours(simulated, results):
    table = Table.of(simulated({}), results)
    table.published = {table.arms[0]: {"CIDEr": 92.7}}
    assert published_sheet(table).rows[0][-1].text == f"{table.rows()[0]['CIDEr']:.1f} (92.7)"
    assert table.rows()[0]["CIDEr_published"] == 92.7


def test_markdown_renders_back_to_the_same_text(full_table, awkward):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(export(full_table, "markdown"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {
        "text",
        "strong_open",
        "strong_close",
    }
    texts = ["".join(child.content for child in children) for children in inline]
    assert texts[0] == awkward
    for sheet in (scores_sheet(full_table), differences_sheet(full_table)):
        cells = [cell.text.strip() for row in (sheet.header, *sheet.rows) for cell in row]
        start = texts.index(sheet.title) + 1
        assert texts[start : start + len(cells)] == cells


def test_csv_holds_the_frame_and_no_formula(simulated, results):
    plan = simulated(PLANNING | {"tags": "pos"}, effect=lambda own: -("tags" in own) / 2)
    table = Table.of(plan, results)
    table.arms[0].values["planning"] = "=1+1"
    first, second = csv.DictReader(io.StringIO(export(table, "csv")))
    assert (first["planning"], second["baseline"], first["CIDEr_difference"]) == ("'=1+1", "'=1+1", "")
    assert list(first) == list(table.frame().columns)
    difference = float(second["CIDEr_difference"])
    assert difference == pytest.approx(float(second["CIDEr"]) - float(first["CIDEr"]))
    assert float(second["CIDEr_low"]) < difference < float(second["CIDEr_high"]) < 0


def test_latex_escapes_what_tex_would_read():
    assert (
        escaped(r"S[dcl]\NP a_b|--- 猫") == r"S{[}dcl{]}\textbackslash{}NP a\_b\textbar{}-{}-{}- {[}U+732B{]}"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_in_one_pass_and_fits_the_page(full_table, tmp_path):
    every_letter = escaped(" ".join(map(chr, [*range(0x250), *range(0x2010, 0x2030)])))
    source = export(full_table, "latex").replace(
        r"\end{document}", rf"\sloppy {every_letter}\end{{document}}"
    )
    (tmp_path / "tables.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "tables.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout and "too large" not in done.stdout
    assert r"\toprule" in source and (tmp_path / "tables.pdf").stat().st_size > 10_000


def test_an_unknown_format_is_refused(full_table):
    with pytest.raises(InputError, match="no format 'pdf'"):
        export(full_table, "pdf")
