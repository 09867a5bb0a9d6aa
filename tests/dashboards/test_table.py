from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulated_sweep import simulate_sweep
from dashboards.analysis.bootstrap import read_statistics
from dashboards.analysis.uncertainty import draw_weights
from dashboards.report.finding import finding
from dashboards.table import Table, trials_frame
from tests.dashboards.simulations import PLANNING, set_cider, with_pending
from trainable.metrics.registry import METRICS
from trainable.workspace.paths import statistics_path


def matches(table):
    return {arm.label: base.label for arm, base in table.baselines.items()}


def only_estimate(table, key="CIDEr"):
    (estimate,) = table.differences(key).values()
    return estimate


def test_rows_are_the_varying_axes_with_seeds_and_splits_as_replicates(simulated, results):
    plan = simulated(PLANNING | {"model": "m2", "tags": ["pos", "dep"], "seed": [0, 1], "heldout": [1, 2]})
    table = Table.of(plan, results)
    assert table.axes == ["planning", "tags"]
    assert {arm.label: arm.finished for arm in table.arms} == {
        "standard": 4,
        "interleave pos": 4,
        "interleave dep": 4,
    }


def test_splits_weigh_equally_and_the_deviation_is_over_whole_seeds(simulated, results):
    plan = simulated({"heldout": [1, 2], "seed": [0, 1, 2]})
    for row, score in zip(plan.rows, [1.0, 1.2, 1.4, 0.2, 0.4, 9], strict=True):
        set_cider(results, row, [score] * 60)
    plan = with_pending(plan, plan.rows[-1])
    row = Table.of(plan, results).frame().iloc[0]
    assert (row["CIDEr"], row["CIDEr_sd"]) == pytest.approx((75, 100 * np.std([0.6, 0.8], ddof=1)))
    assert (row["n"], row["planned"], row["state"]) == (5, 6, "1 pending")
    assert (row["parameters"], row["vocabulary_size"]) == (50_008_000, 10_004)
    assert (row["epochs"], row["device_hours"]) == (12, 2)


def test_baselines_match_on_the_axes_that_both_use(simulated, results):
    plan = simulated(PLANNING | {"vocab": ["word", 300], "segmenter": ["unigram", "bpe"], "tags": ["pos"]})
    assert matches(Table.of(plan, results)) == {
        "interleave vocab=word": "standard vocab=word",
        "interleave vocab=300 unigram": "standard vocab=300 unigram",
        "interleave vocab=300 bpe": "standard vocab=300 bpe",
    }
    plan = replace(plan, baseline={"vocab": "word"})
    assert matches(Table.of(plan, results))["interleave vocab=300 bpe"] == "interleave vocab=word"


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        (
            {"self_critical": "beam"},
            {"interleave": "standard", "interleave self_critical=beam": "standard self_critical=beam"},
        ),
        (
            {"regions.max": [10, None]},
            {f"interleave regions.max={each}": f"standard regions.max={each}" for each in (10, "none")},
        ),
    ],
)
def test_a_setting_that_is_off_matches_only_itself(simulated, results, axis, expected):
    table = Table.of(simulated(PLANNING | axis), results)
    assert (matches(table), table.warnings) == (expected, [])


def test_an_arm_without_a_baseline_of_its_model_is_named_and_not_compared(simulated, results):
    table = Table.of(simulated([PLANNING, {"model": "m2", "planning": "interleave"}]), results)
    assert matches(table) == {"butd interleave": "butd standard"}
    assert table.warnings == ["No baseline (standard) matches these arms: m2 interleave."]


def test_without_a_declared_baseline_the_first_arm_serves(simulated, results):
    table = Table.of(simulated(PLANNING | {"tags": ["pos", "dep"]}, baseline={}), results)
    assert matches(table) == {"interleave pos": "standard", "interleave dep": "standard"}
    assert table.warnings == ["The sweep declares no baseline, so its first arm serves: standard."]


def test_arms_that_differ_in_more_than_is_studied_are_warned_of(simulated, results):
    plan = simulated([{"planning": "standard"}, {"planning": "interleave", "train.batch_size": 50}])
    plan.rows[1].record.environment["precision"] = "float32"
    assert Table.of(plan, results).warnings == [
        f"Compared with the baseline, these arms also differ in {what}: interleave train.batch_size=50."
        for what in ("train.batch_size (50 against 100)", "precision (float32 against bfloat16)")
    ]


def test_a_models_own_defaults_are_no_cause_for_a_warning(simulated, results):
    table = Table.of(simulated({"model": ["butd", "ort"]}, baseline={"model": "butd"}), results)
    assert (matches(table), table.warnings) == ({"ort": "butd"}, [])
    plan = simulated([{"model": "butd"}, {"model": "ort", "decode.beam": 7}], baseline={"model": "butd"})
    assert "decode.beam (7 against 100)" in Table.of(plan, results).warnings[0]


def test_a_score_of_another_make_is_missing_with_its_reason(simulated, results):
    plan = simulated(PLANNING | {"heldout": [1, 2]}, metrics=["recall", "cider"])
    odd = plan.rows[-1]
    odd.unavailable["cider"] = "cannot be computed here"
    odd.record.scores["val"]["cider|rev:0"] = odd.record.scores["val"].pop(odd.signatures.pop("cider"))
    arm = Table.of(plan, results).arms[1]
    assert (arm.summary("Recall@5").n, arm.summary("CIDEr").n) == (2, 1)
    assert arm.missing == {"cider": "scored as cider|rev:0, but the column is cider|rev:1"}


def test_a_metric_that_cannot_be_computed_keeps_its_column(simulated, results):
    plan = replace(simulated(PLANNING), metrics=["bleu", "cider", "meteor"])
    for row in plan.rows:
        row.unavailable["meteor"] = "METEOR needs Java."
    table = Table.of(plan, results)
    assert table.columns == ["Bleu_4", "CIDEr", "METEOR"]
    assert (table.rows()[0]["METEOR"], table.rows()[0]["missing"]) == (None, "meteor: METEOR needs Java.")


def test_a_difference_uses_only_the_seeds_that_both_arms_finished(simulated, results):
    plan = simulated(PLANNING | {"seed": [0, 1, 2]})
    for row, score in zip(plan.rows, [1.0, 1.1, 5.0, 1.2, 1.4, 9], strict=True):
        set_cider(results, row, [score] * 60)
    plan = with_pending(plan, plan.rows[-1])
    found = only_estimate(Table.of(plan, results))
    assert (found.difference, found.seeds) == (pytest.approx(0.25), 2)
    assert found.high == pytest.approx(0.25 + 12.7062 * 0.05, rel=1e-4)


def test_bleu_is_recomputed_from_the_resampled_counts(simulated, results):
    plan = simulated(PLANNING)
    counts = [read_statistics(results, row, "val", "bleu") for row in plan.rows]
    differences = []
    in_text_order = [sorted(map(str, range(60))).index(str(image)) for image in range(60)]
    for drawn in draw_weights(60).astype(int)[:, in_text_order]:
        corpora = [{name: np.repeat(each, drawn, axis=0) for name, each in own.items()} for own in counts]
        before, after = (METRICS["bleu"].summarize(corpus)["Bleu_4"] for corpus in corpora)
        differences.append(after - before)
    found = only_estimate(Table.of(plan, results), "Bleu_4")
    half_width = 2.001 * np.std(differences) * np.sqrt(60 / 59)
    assert found.high - found.difference == pytest.approx(half_width, rel=1e-4)


def test_two_arms_without_a_matching_4_gram_do_not_differ_in_bleu(simulated, results):
    plan = simulated(PLANNING | {"seed": [0, 1]})
    for row, matched in zip(plan.rows, 2 * [[3, 1, 0, 0]] + 2 * [[6, 4, 2, 0]], strict=True):
        counts = read_statistics(results, row, "val", "bleu") | {"correct": np.tile(matched, (60, 1))}
        results.write_arrays(statistics_path(row.key, "val", "bleu|rev:1"), counts)
        row.record.scores["val"]["bleu|rev:1"] = METRICS["bleu"].summarize(counts)
    found = only_estimate(Table.of(plan, results), "Bleu_4")
    assert found.low < 0 < found.difference and found.p == 1


def test_images_that_two_splits_share_count_once(simulated, results):
    plan = simulated(PLANNING | {"heldout": [1, 2]}, images=200)
    gains = np.random.default_rng(0).normal(0, 1, 200)
    for row in plan.rows:
        set_cider(results, row, gains * ("tags" in row.settings))
        row.splits["val"] = path = f"prepared/same-{row.settings['heldout']}.json"
        results.write_json(path, {"ids": [*map(str, range(200))], "captions": []})
    found = only_estimate(Table.of(plan, results))
    assert found.high - found.difference == pytest.approx(1.97 * gains.std() / np.sqrt(200), rel=0.06)


def test_main_effects_and_the_interaction_recover_what_was_put_in(simulated, results):
    plan = simulated(PLANNING | {"tags": ["pos", "dep"], "vocab": [300, "word"]})
    for row in plan.rows:
        is_planned, is_pieces = "tags" in row.settings, row.settings["vocab"] == 300
        score = 0.1 * is_planned + 0.2 * is_pieces + 0.06 * is_planned * is_pieces
        set_cider(results, row, [score + 0.02 * (row.settings.get("tags") == "dep")] * 60)
    table = Table.of(plan, results)
    found = {
        contrast.names: (round(estimate.difference, 6), estimate.terms)
        for kind in ("main", "interaction")
        for contrast, estimate in table.effect_sizes(kind, "CIDEr").items()
    }
    assert found == {
        ("planning", "interleave", "standard"): (0.14, 4),
        ("tags", "dep", "pos"): (0.02, 2),
        ("vocab", "300", "word"): (0.24, 3),
        ("interleave - standard", "300 - word"): (0.06, 2),
    }


def test_a_remembered_estimate_is_reused_until_a_score_changes(simulated, results):
    plan = simulated(PLANNING)
    first = only_estimate(Table.of(plan, results))
    results.delete(statistics_path(plan.rows[1].key, "val", "cider|rev:1"))
    assert only_estimate(Table.of(plan, results)) == first
    plan.rows[1].record.scores["val"]["cider|rev:1"]["CIDEr"] += 1
    changed = only_estimate(Table.of(plan, results))
    assert (changed.difference, changed.low) == (pytest.approx(first.difference + 1), None)


def test_the_finding_names_a_real_gain_and_no_other(simulated, results):
    grid = {"planning": ["standard", "sequential", "interleave"], "seed": [0, 1, 2, 3, 4]}
    plan = simulated(grid, effect=lambda settings: 0.5 * (settings["planning"] == "interleave"))
    sentences = finding(Table.of(plan, results))
    assert sentences[0] == "1 of 2 arms differs significantly from the baseline in CIDEr: 1 higher."
    assert sentences[1].startswith("Largest rise: interleave against standard, +")
    assert "one seed" not in " ".join(sentences)


def test_the_trials_frame_is_on_pycocoevalcaps_scale(simulated, results):
    plan = simulated(PLANNING)
    set_cider(results, plan.rows[0], [1.25] * 60)
    plan = with_pending(plan, plan.rows[1])
    frame = trials_frame(plan)
    assert frame[["state", "planning"]].to_numpy().tolist() == [
        ["finished", "standard"],
        ["pending", "interleave"],
    ]
    assert frame.loc[0, ["key", "CIDEr", "epochs", "train.lr"]].tolist() == [plan.rows[0].key, 1.25, 12, 1e-4]
    assert frame.loc[1, ["CIDEr", "parameters"]].isna().all()


@pytest.mark.parametrize("change", [None, "size", "images", "photographs", "preset", "splits"])
def test_published_values_need_the_papers_own_data(results, change):
    sizes = [(79_847, 2_936), (79_823, 2_960), (79_922, 2_861), (79_627, 3_156)]
    plan = simulate_sweep(
        results,
        PLANNING | {"heldout": [1, 2, 3] if change == "splits" else [1, 2, 3, 4]},
        preset=None if change == "preset" else "syncap-table1",
        base={"size": "small" if change == "size" else "paper"},
        data={"images" if change == "photographs" else "features": "coco"},
    )
    for row in plan.rows:
        for split, size in zip(("train", "val"), sizes[int(row.settings["heldout"][-1]) - 1], strict=True):
            row.splits[split] = path = f"prepared/{size}.json"
            results.write_json(path, {"ids": [""] * (size - (change == "images")), "captions": []})
    published = {arm.label: own["CIDEr"] for arm, own in Table.of(plan, results).published.items()}
    assert published == ({} if change else {"standard": 92.7, "interleave": 94.4})
