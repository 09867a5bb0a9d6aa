import json
import re

import pytest

from trainable.corpus.fields import RECOGNISED, Fields
from trainable.errors import InputError
from trainable.metrics.results import read_results
from trainable.metrics.results_file import score_file

RESULTS = [{"image_id": 42, "caption": "a cat"}, {"image_id": 7, "caption": ""}]
EXPECTED = {"42": ["a cat"], "7": [""]}
REFERENCES = {"42.jpg": "A cat.", "7.jpg": "A bus.", "100.jpg": "A dog.", "5.jpg": None}


@pytest.fixture
def read(tmp_path, notes):
    def read(results, references=REFERENCES, fields=RECOGNISED, result_fields=RECOGNISED):
        for name, content in {"results": results, "references": references}.items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return read_results(tmp_path / "results", [tmp_path / "references"], fields, result_fields, notes)[0]

    return read


@pytest.mark.parametrize(
    "results",
    [
        RESULTS,
        {"images": [{"id": 42}], "annotations": RESULTS},
        {"42": "a cat", "7": ""},
        {"42.jpg": ["a cat"], "7.jpg": []},
        {"42": [{"caption": "a cat"}], "7": [{"caption": ""}]},
        "\n".join(map(json.dumps, RESULTS)),
        "image,prediction\n42.jpg,a cat\n7.jpg,\n",
        [{"image_id": 42, "caption": "<s> a cat </s><pad>"}, {"image_id": 7, "caption": "<end>"}],
        {
            row: {"image": f"{each['image_id']}.jpg", "text": each["caption"]}
            for row, each in enumerate(RESULTS)
        },
        [{"caption1": "x y"} | each for each in RESULTS],
        [each | {"pred": [4, 5], "result": 0.5, "output": each["caption"]} for each in RESULTS],
        [each | {"references": ["A cat."], "answer_id": "x"} for each in RESULTS],
        [*RESULTS, {"image_id": "42.jpg", "caption": "a cat"}],
        [*RESULTS, {"image_id": 5, "caption": "its only reference is empty"}],
    ],
)
def test_every_form_gives_the_same_results(read, results):
    assert read(results) == EXPECTED


def test_a_dropped_repeat_is_noted(read, notes):
    read(RESULTS + RESULTS[:1])
    assert "dropped 1 exact repeat" in notes.notes[-1]


@pytest.mark.parametrize("entry", [{"caption": ["", "b c"]}, {"caption": "", "captions": ["", "b c"]}])
def test_several_captions_keep_their_ranks(read, entry):
    assert read([{"image_id": 7} | entry]) == {"7": ["", "b c"]}


def test_results_and_references_have_their_own_fields(read):
    results, fields = [{"image": 7, "caption": "truth", "pred": "a bus"}], Fields(image=2, caption=1)
    assert read(results, "A bus\t7.jpg", fields, Fields(caption="pred")) == {"7": ["a bus"]}


@pytest.mark.parametrize(
    "name",
    ["output", "response", "answer", "generated", "result", "predicted", "pred_caption", "model_output"],
)
def test_a_caption_beside_a_models_output_is_not_guessed(read, name):
    results = [{"image_id": 7, "caption": "A bus.", name: "a van"}]
    with pytest.raises(InputError, match=f"both caption and {name}"):
        read(results)
    assert read(results, result_fields=Fields(caption=name)) == {"7": ["a van"]}


@pytest.mark.parametrize(("second", "is_noted"), [("A bus.", True), ("A van.", False)])
def test_results_that_nearly_all_equal_a_reference_are_noted(read, notes, second, is_noted):
    read({42: "a cat.", 7: second})
    assert ("equal a reference word for word" in notes.notes[-1]) == is_noted


def karpathy(*splits):
    """The file of the image with imgid n is n + 1."""
    images = [{"imgid": n, "filename": f"{n + 1}.tif", "split": split} for n, split in enumerate(splits)]
    return {"images": [image | {"sentences": [{"raw": "A field."}]} for image in images]}


@pytest.mark.parametrize(
    ("names", "ids"),
    [([1, 2], ["2", "3"]), ([2, 3], ["2", "3"]), ([0], ["1"]), ([4], ["4"]), (["2.tif"], ["2"])],
)
def test_numbers_are_imgids_where_only_that_reading_fits(read, notes, names, ids):
    assert list(read(dict.fromkeys(names, "a"), karpathy("train", "test", "test", "train"))) == ids
    assert bool(notes.notes) == (str(names[0])[0] != ids[0])


def test_numbers_that_fit_both_ways_are_refused_until_the_field_is_named(read):
    references = karpathy("test", "test", "test")
    with pytest.raises(InputError, match=r"two ways, so 1 may be 1\.tif or 2\.tif"):
        read({1: "a"}, references)
    assert list(read({1: "a"}, references, Fields(image="filename"))) == ["1"]
    assert list(read({"2.tif": "a"}, references, Fields(image="imgid"))) == ["1"]
    assert list(read({0: "a"}, references, Fields(image="imgid"))) == ["0"]


def test_numbers_are_file_names_where_only_that_reading_fits(read):
    references = "imgid,filename,split,raw\n0,1.tif,test,A cat\n1,2.tif,train,A dog\n2,3.tif,train,A bus\n"
    assert list(read({1: "a"}, references)) == ["0"]


def test_a_file_name_means_the_file_where_its_stem_is_another_id(read):
    assert list(read({"1.jpg": "a"}, "img_id,filename,raw\n0,1.jpg,A cat\n1,2.jpg,A dog\n")) == ["0"]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ("", "is empty"),
        ([], "is empty"),
        ('[{"image_id": 42,\n', "not valid JSON.*line 2"),
        ({8: "", 42: "", 9: ""}, "no references: 8, 9"),
        ({5: "a"}, "none of its images has a reference"),
        ([*RESULTS, {"image_id": "7.jpg", "caption": "b"}], "entry 3: image 7 has more than one entry"),
        ([RESULTS[0], {"caption": "a"}], "entry 2: no field names the image"),
        ([{"image_id": None, "caption": "a"}], "entry 1: None does not name an image"),
        (["a cat"], "entry 1: no field holds a caption"),
        ([*RESULTS, {"image_id": 100, "caption": None}], "entry 3 needs text"),
        ([{"image_id": 7, "caption": ["a", "red", "bus"]}], "single words"),
        ([{"image_id": 7, "caption": "a", "captions": ["b"]}], "start with"),
        ([{"image_id": 7, "caption": "a", "captions": ["a", 1]}], "must be texts"),
        ([{"image_id": 7, "caption": "a", "prediction": "b"}], "both caption and prediction"),
        ([{"image_id": 7, "references": ["A bus."], "output": "b"}], "both references and output"),
        ([{"image_id": 7, "references": ["A bus."], "mine": "b"}], "references, which are not results"),
        ([{"image_id": 7, "caption": "a " * 2001}], "2,001 words"),
    ],
)
def test_bad_results_are_refused_with_the_place_and_the_cause(read, results, message):
    with pytest.raises(InputError, match=f"results.*{message}"):
        read(results)


@pytest.mark.parametrize(
    ("folder", "results", "references", "cider", "note"),
    [
        ("list-in-csv-cell", "results.json", "refs.csv", 3.7322, ""),
        ("list-in-csv-cell", "results.json", "refs-pandas.csv", 3.7322, ""),
        ("karpathy-imgid", "results.json", "refs.json", 3.7322, '"imgid"'),
        ("vizwiz-flags", "results.json", "refs.json", 1.8661, "3 row.*rejected"),
        ("start-end-markers", "results.json", "refs.tsv", 3.7322, "<start>"),
        ("start-end-markers", "results-marked.json", "refs-plain.csv", 3.7322, "<pad>"),
        ("markdown-runs", "results.json", "refs.csv", 1.4424, ""),
        ("json-lines", "results.jsonl", "refs.csv", 3.7322, ""),
        ("json-lines", "results.json", "metadata.jsonl", 3.7322, ""),
        ("json-lines", "results.json", "metadata-lists.jsonl", 3.7322, ""),
        ("id-to-captions-dict", "results.json", "refs.json", 3.7322, ""),
        ("id-to-captions-dict", "results-lists.json", "refs.csv", 3.7322, ""),
        ("id-to-captions-dict", "results-strings.json", "refs.csv", 3.7322, ""),
        ("over-250-words", "results.json", "refs.csv", 2.7686, ""),
        ("over-250-words", "results-short.json", "refs-long.csv", 3.7322, ""),
        ("token-file-language-tag", "results.json", "refs.txt", 3.7322, ""),
        ("token-file-language-tag", "results.json", "refs-spaces.txt", 3.7322, ""),
        ("one-empty-caption", "results.json", "refs.tsv", 3.7322, "empty.*line 13"),
        ("one-empty-caption", "results.json", "refs-pipes.csv", None, "line 7: there are 2 columns, not 3"),
        ("repeated-identical-result", "results.json", "refs.csv", 3.7322, "repeat"),
        ("sidecar-txt", "results.json", "photos", 4.6973, ""),
        ("conceptual-captions", "results.json", "refs.tsv", 4.6973, ""),
    ],
)
def test_ordinary_files_get_their_known_scores(real_data, notes, folder, results, references, cider, note):
    fields = Fields(image=2, caption=1) if folder == "conceptual-captions" else RECOGNISED
    results, references = (real_data / "ordinary-files" / folder / name for name in (results, references))
    scores = score_file(results, [references], ["cider"], progress=notes, fields=fields)
    assert len(scores.image_ids) == 4
    assert cider is None or scores.values["CIDEr"] == pytest.approx(cider, abs=5e-5)
    assert re.search(note, " ".join(notes.notes))
