import io
import json
import random

import pytest
from rich.console import Console

from benchmarks.interval_coverage import against_sacrebleu
from dashboards.report.file_comparison import compare_files, render_comparison
from trainable.errors import InputError
from trainable.metrics.results_file import score_file


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two systems that copy a reference with a few mistakes, and the references."""
    folder, chance = tmp_path_factory.mktemp("files"), random.Random(0)
    words = [f"word{number}" for number in range(50)]
    truths = [chance.choices(words, k=10) for _ in range(300)]
    for name, mistakes, copies in (("first", 0.2, 1), ("second", 0.19, 1), ("references", 0.1, 3)):
        entries = [
            {
                "image_id": image,
                "caption": " ".join(
                    chance.choice(words) if chance.random() < mistakes else word for word in truth
                ),
            }
            for image, truth in enumerate(truths)
            for _ in range(copies)
        ]
        (folder / f"{name}.json").write_text(json.dumps(entries))
    return [folder / f"{name}.json" for name in ("first", "second", "references")]


@pytest.fixture(scope="module")
def scores(files):
    return [score_file(path, files[2:], ["bleu", "cider", "diversity"]) for path in files[:2]]


def assert_agreement(found):
    for system in ("first", "second"):
        assert found[system][0] == pytest.approx(found[system][1], abs=1e-6)
    ours, theirs = found["half-width of the second's interval"]
    assert ours == pytest.approx(theirs, rel=0.1)
    ours, theirs = found["p by sacreBLEU's definition"]
    assert ours == pytest.approx(theirs, abs=0.025)


def test_bleu_agrees_with_sacrebleus_paired_bootstrap(files):
    assert_agreement(against_sacrebleu(*files, resamples=2000))


def test_bleu_agrees_with_sacrebleu_on_published_captions(real_data):
    names = ("butd.best.json", "butd_pos.best.json", "references.json")
    assert_agreement(against_sacrebleu(*(real_data / "syncap/heldout_1" / name for name in names), 1000))


def test_the_difference_is_second_minus_first_and_mirrors_when_they_swap(scores):
    forward, backward = compare_files(*scores)["CIDEr"], compare_files(*scores[::-1])["CIDEr"]
    assert forward["difference"] == scores[1].values["CIDEr"] - scores[0].values["CIDEr"]
    assert (forward["low"], forward["p"]) == pytest.approx((-backward["high"], backward["p"]))
    assert forward["p_holm"] > forward["p"]


def test_a_file_does_not_differ_from_itself(scores):
    found = compare_files(scores[0], scores[0])["Bleu_4"]
    assert [found[field] for field in ("difference", "low", "high", "p", "p_holm")] == [0, 0, 0, 1, 1]


def test_a_count_of_distinct_things_has_no_interval(scores):
    found = json.loads(json.dumps(compare_files(*scores), allow_nan=False))["Types"]
    assert found == {"first": 50, "second": 50, "difference": 0} | dict.fromkeys(
        ["low", "high", "p", "p_holm"]
    )


def test_files_of_different_images_are_refused(files, scores, tmp_path):
    (tmp_path / "fewer.json").write_text(json.dumps(json.loads(files[0].read_text())[1:]))
    with pytest.raises(InputError, match=r"only one of them has 0\."):
        compare_files(scores[0], score_file(tmp_path / "fewer.json", files[2:], ["bleu"]))


def test_the_rendering_is_in_the_papers_units_and_keeps_file_names_as_text(scores):
    console, comparison = Console(file=io.StringIO(), width=80), compare_files(*scores)
    console.print(render_comparison(comparison, "[red]a.json", "b.json"))
    lines = console.file.getvalue().splitlines()
    assert lines[0] == "A: [red]a.json   B: b.json"
    row = next(line.split() for line in lines if line.startswith("BLEU-4"))
    assert row[1:3] == [f"{100 * own.values['Bleu_4']:.1f}" for own in scores]
