"""Nothing is compared, ranked or drawn across different images or references."""

from dataclasses import replace

import pytest

from dashboards.report.caption_browser import browse
from dashboards.report.figures.gallery import draw_figures
from dashboards.report.finding import finding
from dashboards.report.sheets import scores_sheet
from dashboards.table import Table


@pytest.fixture
def table(simulated, results):
    """Two corpora, of which `hard` has fewer images and far lower scores; and two shares of each."""

    def make(baseline):
        rows = []
        for number, (corpus, share) in enumerate((c, s) for c in ("easy", "hard") for s in (0.5, 1.0)):
            gain = share + 2 * (corpus == "easy")
            plan = simulated(
                {"seed": [0, 1, 2]},
                images=60 if corpus == "easy" else 40,
                effect=lambda _, gain=gain: gain,
                base={"decode.n_best": 1 + number},  # for keys of its own
            )
            data = {"data.captions": corpus, "data.train_share": share, "decode.n_best": 5}
            rows += [replace(row, settings=row.settings | data) for row in plan.rows]
        axes = ["data.captions", "data.train_share", "seed"]
        return Table.of(replace(plan, axes=axes, baseline=baseline, rows=rows, trials=rows), results)

    return make


def test_an_arm_whose_baseline_had_other_images_has_no_difference_and_the_report_says_why(table):
    found = table({"data.captions": "easy"})
    assert not found.differences("CIDEr")
    assert [contrast.names[0] for contrast in found.effects["main"]] == ["data.train_share"]
    (warning,) = found.warnings
    assert "scored on other images or references: data.captions=hard data.train_share=0.5, " in warning
    frame = found.frame()
    assert frame.scored_on.tolist() == list("AABB")
    assert frame.CIDEr_difference.isna().all()


@pytest.mark.parametrize("baseline", [{}, {"data.train_share": 0.5}])
def test_each_group_has_its_own_baseline_best_arm_figures_and_captions(table, baseline):
    found = table(baseline)
    assert found.baseline_label == "data.train_share=0.5"
    assert [each.difference for each in found.differences("CIDEr").values()] == pytest.approx(
        [0.5] * 2, abs=0.1
    )
    assert [row[-1].is_strong for row in scores_sheet(found).rows] == [False, True, False, True]
    best = [sentence for sentence in finding(found) if sentence.startswith("The highest")]
    assert [("images A" in each, "=easy" in each) for each in best] == [(True, True), (False, False)]
    figures = {drawing.name: drawing.figure for drawing in draw_figures(found, formats=())}
    assert figures.keys() == {
        f"{n}-{g}" for n in ("differences", "train-share", "learning-curves") for g in "ab"
    }
    curve = figures["train-share-b"].axes[0].lines[0]
    assert list(curve.get_xdata()) == [0.5, 1.0]
    assert list(curve.get_ydata()) == pytest.approx(found.frame().CIDEr[2:].tolist())
    assert {tuple(own[0] for own in image["captions"]) for image in browse(found)["images"]} == {
        (0, 1),
        (2, 3),
    }
