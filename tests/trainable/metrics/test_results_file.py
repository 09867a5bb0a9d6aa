import json

import pytest

from trainable.errors import InputError
from trainable.metrics.java import java_version
from trainable.metrics.results_file import score_file

REFERENCES = {42: "A black cat near a dog.", 7: "A red bus near a dog.", 100: "A white dog."}
PERFECT = [{"image_id": image, "caption": caption} for image, caption in REFERENCES.items()]


@pytest.fixture
def scored(tmp_path):
    references, results = tmp_path / "references.json", tmp_path / "results.json"
    images = [{"id": image, "file_name": f"photo{image}.jpg"} for image in REFERENCES]
    references.write_text(json.dumps({"images": images, "annotations": PERFECT}))

    def run(content, metrics=("rouge",), **options):
        results.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return score_file(results, [references], metrics, **options)

    return run


def test_scores_come_with_signatures_and_sorted_statistics(scored):
    scores = scored([*PERFECT[:2], {"image_id": 100, "caption": ""}], ["rouge", "faults"])
    assert scores.values == pytest.approx({"ROUGE_L": 2 / 3, "Empty": 1 / 3, "Dangling": 0})
    assert scores.image_ids == ["100", "42", "7"]
    assert scores.statistics["rouge"]["ROUGE_L"] == pytest.approx([0, 1, 1])
    assert (list(scores.signatures), scores.missing, scores.subset_of) == (["rouge", "faults"], {}, None)


@pytest.mark.parametrize("name", ["42", 42.0, " 042", "COCO_val2014_000000000042.jpg", "val/photo42.jpg"])
def test_an_id_may_be_spelled_in_any_way(scored, name):
    assert scored([PERFECT[0] | {"image_id": name}, *PERFECT[1:]]).values == {"ROUGE_L": 1}


def test_a_file_saved_on_windows_scores_the_same(scored):
    content = json.dumps(PERFECT, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert scored(content).values == {"ROUGE_L": 1}


def test_a_subset_is_scored_as_one_and_says_so(scored, notes):
    scores = scored(PERFECT[:1], ["rouge", "cider"], progress=notes)
    assert (scores.values, scores.subset_of) == ({"ROUGE_L": 1, "CIDEr": 0}, 3)
    assert "1 of the 3 images" in notes.notes[0]
    assert "one image scores 0" in notes.notes[1]


def test_the_first_of_several_captions_is_scored_and_all_feed_recall(scored, tiny_parser, notes):
    entries = [{"image_id": 42, "captions": [REFERENCES[42]]}, {"image_id": 7, "captions": ["", "a red bus"]}]
    values = scored(entries, pairs=["heldout_1"], parser=tiny_parser, progress=notes).values
    assert (values["ROUGE_L"], values["Recall@1"], values["Recall@5"]) == (0.5, 0.5, 1)
    assert "no image has more than 2" in notes.notes[-1]


def test_training_captions_add_novelty(scored, tmp_path, tiny_parser):
    training = tmp_path / "training.json"
    training.write_text(json.dumps({"annotations": [{"image_id": 1, "caption": "a white dog"}]}))
    assert scored(PERFECT, ["diversity"], training=[training], parser=tiny_parser).values["Novel"] == 2 / 3


def test_a_metric_that_cannot_run_is_missing_and_costs_no_other(scored, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    scores = scored(PERFECT, None, pairs=["black cat"], parser=tmp_path)
    assert list(scores.missing) == ["meteor", "spice", "recall"]
    assert list(scores.signatures) == ["bleu", "rouge", "cider", "diversity", "faults"]
    assert scores.values["Bleu_4"] == pytest.approx(1)
    assert not {"METEOR", "SPICE", "Recall@5"} & scores.values.keys()


def test_recall_of_pairs_that_no_reference_holds_is_missing(scored, tiny_parser):
    assert list(scored(PERFECT, ["recall"], pairs=["blue_bus"], parser=tiny_parser).missing) == ["recall"]


def test_metrics_may_be_named_by_their_keys(scored):
    assert list(scored(PERFECT, ["CIDEr", " Bleu_4", "bleu", "ROUGE_L"]).signatures) == [
        "cider",
        "bleu",
        "rouge",
    ]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["blue"], "no metric 'blue'.*bleu"),
        (["recall"], "--pairs"),
        (["retrieval"], "ranks"),
        ([""], "No metric"),
    ],
)
def test_metrics_that_make_no_sense_are_refused(scored, metrics, message):
    with pytest.raises(InputError, match=message):
        scored(PERFECT, metrics)


@pytest.mark.parametrize("system", ["butd", "butd_pos"])
@pytest.mark.parametrize("split", [1, 2, 3, 4])
def test_published_outputs_get_their_published_scores(real_data, split, system, tmp_path):
    folder = real_data / f"syncap/heldout_{split}"
    keys = ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
    if split == 1 and java_version():
        keys.append("METEOR")
    results, references = folder / f"{system}.top5.json", folder / "references.json"
    values = score_file(results, [references], [*keys, "diversity"], parser=tmp_path).values
    expected = json.loads((folder / f"{system}.expected.json").read_bytes())
    assert [values[key] for key in keys] == pytest.approx([expected[key] for key in keys], abs=2e-4)
    assert values["Length"] == pytest.approx(expected["diversity"]["average_sentence_length"], rel=0.02)
    assert values["Types"] == pytest.approx(expected["diversity"]["num_types"], rel=0.02)
