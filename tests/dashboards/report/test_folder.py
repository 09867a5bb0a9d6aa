import base64
import io
import json
import subprocess
import sys

import pytest
from PIL import Image

from dashboards.report.caption_browser import browse, disagreement
from dashboards.report.figures import comparisons, training
from dashboards.report.figures.canvas import style_of
from dashboards.report.folder import write_report
from dashboards.table import Table
from search_spaces.manifests import write_manifest
from tests.dashboards.simulations import PLANNING, with_pending
from trainable.errors import InputError
from trainable.workspace.paths import captions_path


def test_the_folder_holds_every_table_and_figure(full_report):
    folder = full_report.parent
    figures = ["differences", "planning-tags", "vocabulary", "recall-category", "recall-importance"]
    figures += ["learning-curves", "search-gradnorm.alpha", "gradnorm"]
    assert {file.name for file in folder.glob("*.*")} == {
        "report.html",
        "tables.md",
        "tables.csv",
        "tables.tex",
    }
    assert len(list(folder.glob("figures/*"))) == 2 * len(figures)
    for name in figures:
        assert (folder / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        with Image.open(folder / f"figures/{name}.png") as picture:
            assert picture.width == 1400


def test_the_figures_draw_the_tables_numbers(full_table):
    rows = [row for row in full_table.rows() if row["Recall@5_difference"] is not None]
    bars, dots = comparisons.differences(full_table).figure.axes[0].collections
    assert dots.get_offsets()[:, 0].tolist() == pytest.approx([row["Recall@5_difference"] for row in rows])
    assert [bar[1, 0] for bar in bars.get_segments()] == pytest.approx([row["Recall@5_high"] for row in rows])

    own = [
        row["Recall@5_difference"] for row in rows if (row["planning"], row["tags"]) == ("interleave", "ccg")
    ]
    assert (
        comparisons.planning_by_tags(full_table).figure.axes[0].texts[3].get_text() == f"{sum(own) / 3:+.1f}"
    )

    standard = {row["vocab"]: row["Recall@5"] for row in full_table.rows()[:3]}
    line = comparisons.vocabulary(full_table).figure.axes[0].lines[0]
    assert list(line.get_ydata()) == pytest.approx([standard[size] for size in (300, 3000, "word")])

    finished, pruned = training.search(full_table, "gradnorm.alpha").figure.axes[0].lines
    assert finished.get_xydata().ravel().tolist() == pytest.approx([1.5, 28, 2.5, 30, 4, 27])
    assert (list(pruned.get_xdata()), pruned.get_markerfacecolor()) == ([0.7], "white")


def test_alpha_as_an_axis_of_the_grid_has_its_figure(simulated, results):
    table = Table.of(simulated({"model": "butr", "gradnorm.alpha": [2.0, 1.0]}), results)
    (line,) = training.alpha_axis(table).figure.axes[0].lines
    assert list(line.get_ydata()) == pytest.approx([row["CIDEr"] for row in reversed(table.rows())])


def test_series_differ_without_their_colours():
    assert len({(style_of(number)["marker"], style_of(number)["linestyle"]) for number in range(16)}) == 16


def test_an_unchanged_report_is_kept_without_importing_a_heavy_library(simulated, results, tmp_path):
    write_manifest(results, simulated(PLANNING))
    program = f"""
import sys, pathlib, rich
from dashboards.report.folder import write_report
from dashboards.table import Table
from dashboards.report.terminal import render_terminal
from search_spaces.manifests import read_manifests
from trainable.store import Store
store = Store({results.location!r})
table = Table.of(read_manifests(store)[0], store)
write_report(table, pathlib.Path({str(tmp_path / "report")!r}))
render_terminal(table, 80)
print(sorted(sys.modules.keys() & {{"matplotlib", "pandas", "scipy", "torch"}}))
"""
    runs = [subprocess.check_output([sys.executable, "-c", program], text=True).strip() for _ in range(2)]
    assert runs == ["['matplotlib']", "[]"]


def test_a_changed_or_damaged_report_is_written_again_and_only_its_own_files_go(simulated, results, tmp_path):
    plan, folder = simulated(PLANNING), tmp_path / "report"
    write_report(Table.of(plan, results), folder)
    assert (folder / "figures/differences.png").exists()
    (folder / "figures/mine.png").write_text("mine")
    plan = with_pending(plan, *plan.rows)
    page = write_report(Table.of(plan, results), folder)
    assert "No scores yet." in page.read_text(encoding="utf-8")
    assert [file.name for file in folder.glob("figures/*")] == ["mine.png"]
    page.unlink()
    assert write_report(Table.of(plan, results), folder).exists()


def test_a_stale_figure_goes_on_a_machine_that_has_never_seen_the_report(
    simulated, results, tmp_path, monkeypatch
):
    plan, folder = simulated(PLANNING), tmp_path / "report"
    write_report(Table.of(plan, results), folder)
    (folder / "figures/vocabulary.png").write_text("mine, though another sweep's figure has this name")
    monkeypatch.setenv("CAPSWEEP_CACHE", str(tmp_path / "another machine"))
    write_report(Table.of(with_pending(plan, plan.rows[1]), results), folder)
    assert {file.name for file in folder.glob("figures/*")} == {
        "learning-curves.png",
        "learning-curves.pdf",
        "vocabulary.png",
    }


def test_a_split_that_was_never_scored_says_so(simulated, results, tmp_path):
    page = write_report(Table.of(simulated(PLANNING), results, "test"), tmp_path)
    assert "No test scores yet." in page.read_text(encoding="utf-8")
    assert "<pre>capsweep run simulated.yaml --test</pre>" in page.read_text(encoding="utf-8")


def test_a_folder_that_cannot_be_written_is_named(simulated, results, tmp_path):
    plan = simulated({})
    plan = with_pending(plan, *plan.rows)
    (tmp_path / "taken").write_text("")
    with pytest.raises(InputError, match=r"cannot be written to .*taken"):
        write_report(Table.of(plan, results), tmp_path / "taken")


@pytest.mark.parametrize(
    ("captions", "expected"),
    [
        (["a dog", "a dog"], 0),
        (["a dog", "a cat"], 0.5),
        (["a dog", "the cat", ""], 1),
        (["a"], 0),
        (["", ""], 0),
    ],
)
def test_disagreement_is_the_share_of_words_that_another_arm_lacks(captions, expected):
    assert disagreement(captions) == expected


def test_the_browser_starts_where_the_arms_disagree_most(simulated, results):
    plan = simulated(PLANNING, images=3)
    for row, texts in zip(
        plan.rows, (["a dog", "a cat", "a bus"], ["a dog", "two men", "a car"]), strict=True
    ):
        tags = [["DET", "NOUN"]] * 3 if "tags" in row.settings else None
        results.write_json(
            captions_path(row.key, "val"), {"captions": [[text] for text in texts], "plans": tags}
        )
    images = browse(Table.of(plan, results))["images"]
    assert [(image["id"], image["disagreement"]) for image in images] == [("1", 1), ("2", 0.5), ("0", 0)]
    assert [caption[:3] for caption in images[0]["captions"]] == [
        [0, "a cat", None],
        [1, "two men", "DET NOUN"],
    ]
    assert images[0]["references"] == results.read_json("prepared/None-3.json")["captions"][1]


def test_photographs_keep_their_shape_and_those_that_are_gone_cost_only_themselves(
    simulated, results, tmp_path
):
    captions = tmp_path / "captions.json"
    listed = [{"id": image, "file_name": f"photo{image}.jpg"} for image in range(3)]
    described = [{"image_id": image, "caption": "a dog"} for image in range(3)]
    captions.write_text(json.dumps({"images": listed, "annotations": described}))
    Image.new("RGB", (800, 400), "red").save(tmp_path / "photo0.jpg")
    (tmp_path / "photo1.jpg").write_text("not a photograph")
    table = Table.of(simulated(PLANNING, images=3, data={"captions": captions, "images": tmp_path}), results)
    pictures = {image["id"]: image["picture"] for image in browse(table)["images"]}
    assert (pictures["1"], pictures["2"]) == (None, None)
    assert Image.open(io.BytesIO(base64.b64decode(pictures["0"].partition(",")[2]))).size == (240, 120)
    captions.unlink()
    assert [image["picture"] for image in browse(table)["images"]] == [None] * 3
