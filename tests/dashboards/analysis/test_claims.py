"""What a report may claim: nothing from one seed, a flawed arm, or the seed on which a search chose."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.simulated_sweep import with_study
from dashboards.report.caption_browser import browse
from dashboards.report.exports import export
from dashboards.report.figures import comparisons
from dashboards.report.finding import finding
from dashboards.report.sheets import all_sheets, differences_sheet, scores_sheet
from dashboards.table import Table
from search_spaces.manifests import read_manifests, write_manifest
from search_spaces.plan.trials import Study
from tests.dashboards.simulations import PLANNING, printed, set_cider, with_pending
from trainable.workspace.paths import captions_path

SEEDS = {"seed": [0, 1, 2]}
RISING = [0, 0, 5, 8, 19, 38, 54, 61, 65, 67]  # BLEU-4 of a tiny interleaved BUTD on the demo corpus


def gain(settings):
    return 0.8 * ("tags" in settings) + 0.8 * (settings["vocab"] != "word")


def rows_with(plan, **wanted):
    return [row for row in plan.rows if wanted.items() <= row.settings.items()]


def rewrite(store, row, **fields):
    path = captions_path(row.key, "val")
    store.write_json(path, store.read_json(path) | fields)


def set_curve(row, scores, stage="train", limit=None):
    """A self-critical stage starts at epoch 0."""
    numbered = enumerate(scores, start=stage == "train")
    row.record.history[stage] = history = [
        {"epoch": int(epoch), "seconds": 1, "Bleu_4": score / 100, "score": score / 100}
        for epoch, score in numbered
    ]
    row.settings[f"{stage}.max_epochs"] = limit or history[-1]["epoch"]


def say_a(store, row):
    rewrite(store, row, captions=[["a"]] * 60)


def cut_off(store, row):
    set_curve(row, RISING)


@pytest.mark.parametrize("splits", [{}, {"heldout": [1, 2, 3, 4]}])
def test_one_seed_earns_no_claim_in_any_view(simulated, results, splits):
    table = Table.of(simulated(PLANNING | {"vocab": ["word", 300]} | splits, effect=gain), results)
    page = export(table, "html").partition("<main>")[2].partition('<section id="captions"')[0]
    for text in (printed(table), export(table, "markdown"), export(table, "latex"), page):
        assert re.findall(r"significan|Holm|\]\\?\*|rlap|textbf|\*\*| strong", text) == []
        assert "--set seed=0,1,2" in text.replace("-{}-", "--")
    frame = table.frame()
    assert frame.filter(regex="_p$|_p_holm$").isna().to_numpy().tolist() == [[True] * 4] * 4
    assert (frame["CIDEr_low"].dropna() > 50).tolist() == [True, True]
    legend = comparisons.differences(table).figure.legends[0]
    assert [text.get_text() for text in legend.texts] == [
        "not tested",
        "95% interval (one seed: images only)",
    ]


def test_one_seed_takes_no_place_in_holms_family(simulated, results):
    plan = simulated([PLANNING | SEEDS, {"planning": "sequential"}], effect=gain)
    table = Table.of(plan, results)
    _, several, single = table.rows()
    assert several["CIDEr_p_holm"] == several["CIDEr_p"] < 0.05
    assert single["CIDEr_p"] is single["CIDEr_p_holm"] is None
    assert finding(table)[0].startswith("1 of 1 tested arm differs significantly")


def test_seeds_that_are_planned_are_not_asked_for_again(simulated, results):
    plan = simulated(PLANNING | SEEDS, effect=gain)
    plan = with_pending(plan, *plan.rows[4:])
    assert finding(Table.of(plan, results))[0].endswith("let the other seeds finish.")


def test_a_claim_needs_several_seeds_on_every_split(simulated, results):
    plan = simulated([PLANNING | SEEDS | {"heldout": 1}, PLANNING | {"heldout": 2}], effect=gain)
    row = Table.of(plan, results).rows()[1]
    assert (row["CIDEr_seeds"], row["CIDEr_p"]) == (1, None)


@pytest.mark.parametrize(
    ("spoil", "headline", "remedy"),
    [(say_a, "1 collapsed", "train.lr"), (cut_off, "1 stopped while still improving", "train.max_epochs=30")],
)
@pytest.mark.parametrize("planning", ["standard", "interleave"])
def test_nothing_is_claimed_from_an_arm_with_one_flawed_trial(
    simulated, results, spoil, headline, remedy, planning
):
    plan = simulated(PLANNING | SEEDS | {"vocab": ["word", 300]}, effect=gain)
    spoil(results, rows_with(plan, planning=planning, vocab=300)[1])
    table, label = Table.of(plan, results), f"{planning} vocab=300"
    assert [row["CIDEr_p"] is not None for row in table.rows()] == [False, False, True, False]
    assert table.rows()[2]["CIDEr_p_holm"] == table.rows()[2]["CIDEr_p"]
    assert (table.rows()[3]["CIDEr_low"], table.rows()[3]["CIDEr_difference"] > 50) == (None, True)
    assert [estimate.terms for estimate in table.effect_sizes("main", "CIDEr").values()] == [1, 1]
    assert table.effect_sizes("interaction", "CIDEr") == {}

    first, second, *others = finding(table)
    assert first == f"Of 4 arms, {headline}, so nothing is claimed from it."
    assert label in second and remedy in second
    assert label not in " ".join(others)
    assert [bool(row["flaws"]) for row in table.rows()] == [arm.label == label for arm in table.arms]
    for row in scores_sheet(table).rows:
        is_marked = row[2].text in ("collapsed", "cut off")
        assert is_marked == (row[0].text == planning and row[1].text == "300")
        assert not (is_marked and any(cell.is_strong for cell in row))
    assert differences_sheet(table).rows[1][2].text.startswith("baseline") == (planning == "standard")
    assert len(comparisons.differences(table).figure.axes[0].get_yticks()) == 1


def test_a_sweep_that_was_cut_off_everywhere_claims_nothing(simulated, results):
    grid = PLANNING | {"vocab": ["word", 300], "seed": [0, 1], "heldout": [1, 2]}
    plan = simulated(grid, effect=gain, metrics=["recall", "cider"])
    for row in plan.rows:
        cut_off(results, row)
    table = Table.of(plan, results)
    assert finding(table)[0] == "Of 4 arms, 4 stopped while still improving, so nothing is claimed from them."
    page = export(table, "html").partition("<main>")[2].partition('<section id="captions"')[0]
    assert re.findall("ignifican|highest|Main effects", page) == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"captions": [[""]] * 31 + [[f"dog number {each}"] for each in range(29)]}, "empty or one word"),
        ({"captions": [[f"word{each}"] for each in range(60)]}, "empty or one word"),
        ({"captions": [["a dog runs"]] * 55 + [[f"cat number {each}"] for each in range(5)]}, "same few"),
        ({"captions": [["a dog runs"], ["a man stands"]] * 30}, "same few"),
        ({"captions": [["a dog runs"]] * 20 + [[f"cat number {each}"] for each in range(40)]}, None),
        ({"image_ranks": [[each] * 5 for each in range(60)]}, "chance"),
        ({"image_ranks": [[0, 1, 2, 9, 50]] * 60}, None),
    ],
)
def test_collapse_is_seen_in_the_outputs_whatever_the_metrics(simulated, results, fields, cause):
    plan = simulated({}, metrics=["rouge"])
    rewrite(results, plan.rows[0], **fields)
    table = Table.of(plan, results)
    assert ("collapsed" in finding(table)[0]) == bool(cause)
    assert cause in finding(table)[1] if cause else table.rows()[0]["flaws"] is None


def test_a_score_still_at_zero_is_a_collapse(simulated, results):
    plan = simulated({})
    set_curve(plan.rows[0], [1e-7] * 6, limit=30)
    assert "the validation score is still zero" in " ".join(finding(Table.of(plan, results)))


@pytest.mark.parametrize(
    ("stage", "scores", "limit", "is_cut_off"),
    [
        ("train", RISING, 10, True),
        ("train", [20], 1, True),
        ("train", [0, 0, 0, 7, 27, 29, 39, 44, 46, 51], 10, True),
        ("train", [*np.linspace(5, 30, 30)], 30, True),
        ("train", [0, 20, 36, 52, 61, 71, 65, 68, 69, 66, 71, 74], 12, False),  # the last is best by luck
        ("train", [10, 20, 25, 28, *[30, 29.5, 30.5, 29, 30.2] * 5, 31], 30, False),
        ("train", [*np.linspace(5, 20, 22), 25, *[24] * 7], 30, False),  # patience had run out too
        ("self_critical", [63, 66, 70], 2, True),
        ("self_critical", [63.2, 66.1, 64.0], 2, False),
        ("self_critical", [63.2, 63.1, 59.8], 2, False),
    ],
)
def test_only_a_curve_that_still_rises_at_its_limit_is_cut_off(
    simulated, results, stage, scores, limit, is_cut_off
):
    plan = simulated({"self_critical": "beam"})
    set_curve(plan.rows[1], scores, stage, limit)
    assert (
        f"still rising at {stage}.max_epochs={limit}" in finding(Table.of(plan, results))[:2][-1]
    ) == is_cut_off


@pytest.mark.parametrize("content", [None, b'{"captions": [["a'])
def test_captions_that_cannot_be_checked_are_named(simulated, results, content):
    plan = simulated(PLANNING | SEEDS, effect=gain)
    path = captions_path(plan.rows[3].key, "val")
    results.delete(path) if content is None else results.write_bytes(path, content)
    table = Table.of(plan, results)
    assert f"{path} is missing or damaged" in finding(table)[1]
    assert table.rows()[1]["CIDEr_p"] is None
    assert [len(image["captions"]) for image in browse(table)["images"]] == [1] * 60


def test_captions_are_read_once_until_they_change(simulated, results, monkeypatch):
    monkeypatch.setattr("trainable.workspace.cache._SETTLING_NS", -(10**12))
    plan, read = simulated(PLANNING), []
    monkeypatch.setattr(results, "read_bytes", partial(_noting, read, results.read_bytes))
    for _ in range(2):
        assert [arm.health for arm in Table.of(plan, results).arms] == [None, None]
    assert read == [captions_path(row.key, "val") for row in plan.rows]
    say_a(results, plan.rows[1])
    assert [arm.health for arm in Table.of(plan, results).arms] == [None, "collapsed"]


def _noting(paths, read, path):
    paths.append(path)
    return read(path)


@pytest.fixture
def searched(simulated, results):
    """BUTD scores 100 with every seed. So does BUTR, except with the seed that its search chose on."""

    def make(grid, **sections):
        plan = simulated(grid, **{"baseline": {"model": "butd"}} | sections)
        for row in plan.rows:
            is_tuned = row.settings["model"] == "butr" and row.settings["seed"] == grid["seed"][0]
            set_cider(results, row, [1.3 if is_tuned else 1.0] * 60)
            if is_tuned and "self_critical" not in row.settings:
                plan = with_study(plan, row, [1.5, 2.5, 4.0])
            elif row.settings["model"] == "butr":
                plan = plan.with_trials(replace(row, search=plan.studies[-1].key))
            row.record.write(results)
        write_manifest(results, plan)
        return read_manifests(results)[-1]

    return make


def differences(table):
    return {
        arm.label: (round(estimate.difference, 6), estimate.seeds)
        for arm, estimate in table.differences("CIDEr").items()
    }


def test_the_tuning_seed_is_left_out_against_arms_without_a_search(searched, results):
    table = Table.of(
        searched({"model": ["butd", "butr"], "self_critical": "beam", "seed": [7, 1, 2]}), results
    )
    assert differences(table) == {"butr": (0, 2), "butr self_critical=beam": (0, 2)}
    effects = {
        contrast.names[0]: (estimate.difference, estimate.seeds)
        for contrast, estimate in table.effect_sizes("main", "CIDEr").items()
    }
    assert effects == {"model": (0, 2), "self_critical": (0, 3)}  # a child and its parent share the search
    assert [(row["CIDEr"], row["CIDEr_n"], row["tuning_seed"]) for row in table.rows()] == [
        *[(100, 3, None)] * 2,
        *[(100, 2, 7)] * 2,
    ]
    for sheet in all_sheets(table)[:3]:
        assert "on which a search chose" in " ".join(sheet.notes)


def test_the_tuning_seed_counts_on_the_test_split(searched, results):
    plan = searched({"model": ["butd", "butr"]} | SEEDS)
    for row in plan.rows:
        row.evaluations["test"], row.splits["test"] = "val", row.splits["val"]
    assert differences(Table.of(plan, results, "test")) == {"butr": (0.1, 3)}


def test_an_arm_with_only_its_tuning_seed_is_neither_compared_nor_the_highest(searched, results):
    table = Table.of(searched({"model": ["butd", "m2", "butr"], "seed": [0]}), results)
    assert differences(table) == {"m2": (0, 1)}
    assert scores_sheet(table).rows[2][-1].text == "130.0 (tuned)"
    assert "--test" in finding(table)[1] and "is 100.0, of butd" in finding(table)[2]


def test_like_searches_cancel_and_a_further_one_does_not(searched, results):
    grid = {"model": "butr", "self_critical": "beam"} | SEEDS
    plan = searched(grid, baseline={"self_critical": "none"})
    assert differences(Table.of(plan, results)) == {"self_critical=beam": (0, 3)}
    assert [row["CIDEr"] for row in Table.of(plan, results).rows()] == pytest.approx([110, 110])
    child = rows_with(plan, self_critical="beam")[0]
    later = Study("later", "self_critical", child.settings, {"self_critical.lr": {}}, 4)
    plan = replace(plan, studies=(*plan.studies, later))
    assert differences(Table.of(plan, results)) == {"self_critical=beam": (0, 2)}
