import csv
import io
import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.corpus.captions import CaptionedImage, read_captions, read_images
from trainable.corpus.entries import MAX_WORDS
from trainable.corpus.fields import RECOGNISED, Fields
from trainable.errors import InputError
from trainable.progress import SILENT

ROWS = [("b.jpg", 'A café, with "chairs"; outside | in'), ("a.jpg", "一只狗 бежит"), ("b.jpg", "A dog .")]
EXPECTED = [
    CaptionedImage("a", "a.jpg", (ROWS[1][1],), None, None),
    CaptionedImage("b", "b.jpg", (ROWS[0][1], ROWS[2][1]), None, None),
]
GROUPED = {image.file: list(image.captions) for image in EXPECTED}
RECORDS = [{"file_name": name, "text": text} for name, text in ROWS]
TOKENS = "".join(f"{name}#{number}\t{caption}\n" for number, (name, caption) in enumerate(ROWS))


def table(rows=ROWS, header=("image", "caption"), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def coco(images, captions):
    annotations = [{"image_id": name, "caption": caption} for name, caption in captions]
    return json.dumps({"images": images, "annotations": annotations})


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")

    def read(*contents, fields=RECOGNISED, progress=SILENT):
        paths = [folder / f"captions{number}.txt" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_captions(paths, fields, progress)

    return read


FORMS = {
    "commas": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "title": "[draft] Captions, by image\nImages\n,\n" + table(),
    "other header": table([(text, 1, name) for name, text in ROWS], ("Caption", "ID", " File Name ")),
    "pandas index": table([(7, *row) for row in ROWS], ("", "image", "caption")),
    "no header": table(header=None),
    "joined tables": table(ROWS[:1]) + table(ROWS[1:]),
    "empty columns": table().replace("\n", ",,\n"),
    "quoted newline": table().replace("café, with", "café,\n  with"),
    "padded with NUL": table().replace("dog .", "dog .\0\0"),
    "a column a caption": table([("b.jpg", ROWS[0][1], "A dog ."), ROWS[1]], ("img", "text_1", "text_2")),
    "flickr30k": "image_name| comment_number| comment\n" + f'b.jpg| 0| {table([ROWS[0][1:]], None)}'
    "a.jpg| 0| 一只狗 бежит\nb.jpg| 1| A dog .\n",
    "tokens": TOKENS,
    "tokens with a title": "Flickr captions\n" + TOKENS,
    "tokens with spaces": TOKENS.replace("\t", " "),
    "tokens from a spreadsheet": table([(f"{name}#0", text) for name, text in ROWS], None, delimiter="\t"),
    "tokens as CSV": table([(f"{name}#0", text) for name, text in ROWS], None, quoting=csv.QUOTE_ALL),
    "list of records": json.dumps([{"image_id": name, "caption": text} for name, text in ROWS], indent=1),
    "tokens with a language": TOKENS.replace("#", "#enc#").replace("\t", " "),
    "a name and a space": "".join(f"{name} {text}\n" for name, text in ROWS),
    "a repeated header name": table([("b.jpg", *GROUPED["b.jpg"]), ROWS[1]], ("image", "caption", "caption")),
    "JSON lists in cells": table([(name, json.dumps(texts)) for name, texts in GROUPED.items()]),
    "Python lists in cells": table(GROUPED.items()),
    "NumPy arrays in cells": table([(n, "[" + "\n ".join(map(repr, t)) + "]") for n, t in GROUPED.items()]),
    "JSON Lines": lines(RECORDS),
    "JSON Lines with lists": lines({"image": name, "captions": texts} for name, texts in GROUPED.items()),
    "LAVIS": json.dumps([{"id": 1, "image": name, "caption": texts} for name, texts in GROUPED.items()]),
    "one record a line": '{"data": [' + ",\n".join(map(json.dumps, RECORDS)) + '], "version": 1}',
    "dictionary": json.dumps(GROUPED),
    "dictionary of records": json.dumps({name: {"captions": texts} for name, texts in GROUPED.items()}),
    "pycocoevalcap's": json.dumps({n: [{"id": 3, "caption": t} for t in ts] for n, ts in GROUPED.items()}),
    "pandas's columns": json.dumps({n: dict(enumerate(row[n] for row in RECORDS)) for n in RECORDS[0]}),
    "pandas's index": json.dumps(dict(enumerate(RECORDS))),
    "pandas's split": json.dumps({"columns": ["image", "caption"], "index": [0, 1, 2], "data": ROWS}),
    "dictionary with one list of records": json.dumps(GROUPED | {"a.jpg": [{"id": 3, "text": ROWS[1][1]}]}),
    "dictionary with captions' ids": json.dumps({n: {"id": 3, "text": ts} for n, ts in GROUPED.items()}),
    "tuples in cells": table([(name, tuple(texts)) for name, texts in GROUPED.items()]),
    "sets in cells": table([(name, "{" + repr(texts)[1:-1] + "}") for name, texts in GROUPED.items()]),
    "arrays in cells": table([(name, repr(np.array(texts))) for name, texts in GROUPED.items()]),
    "object arrays in cells": table([(n, repr(np.array(texts, object))) for n, texts in GROUPED.items()]),
    "NumPy's texts in cells": table([(name, list(np.array(texts))) for name, texts in GROUPED.items()]),
    "chat markers": table([(name, f"{text}<|im_end|><|eot_id|> <end_of_turn>") for name, text in ROWS]),
    "markers": table([(name, f"<start> {text} <END> <pad>") for name, text in ROWS]),
    "colour codes": table([(name, f"\x1b[32m{text}\x1b[0m") for name, text in ROWS]),
    "Keras's markers": table([(name, f"startseq {text} endseq") for name, text in ROWS]),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_corpus(read, form):
    assert read(FORMS[form]) == EXPECTED
    assert read("\ufeff\r\n" + FORMS[form].replace("\n", "\r\n\r\n")) == EXPECTED


@given(
    st.lists(st.text('ab ,;|\t\n"é#\u2028', min_size=1).filter(str.strip), min_size=1, max_size=7),
    st.sampled_from(",;|\t"),
)
def test_whatever_a_csv_writer_wrote_comes_back(read, captions, separator):
    (image,) = read(table([("1.jpg", caption) for caption in captions], delimiter=separator))
    assert image.captions == tuple(" ".join(caption.split()) for caption in captions)


@given(
    st.lists(st.text("ab ,[]'\"\\é😀").map("a {}b".format), min_size=1, max_size=4),
    st.sampled_from([json.dumps, repr, lambda texts: repr(tuple(texts))]),
)
def test_whatever_list_was_written_into_a_cell_comes_back(read, captions, write):
    (image,) = read(table([("1.jpg", write(captions))]))
    assert image.captions == tuple(" ".join(caption.split()) for caption in captions)


@pytest.mark.parametrize(
    "caption",
    [
        "[sic] a dog",
        '["Stop"] says the sign',
        "a <unk> dog",
        "a <b>dog</b>",
        '("Stop")',
        '("Stop" sign) at (night)',
        "{a} dog",
    ],
)
def test_brackets_in_a_caption_are_text(read, caption):
    assert read(table([("1.jpg", caption)]))[0].captions == (caption,)


@pytest.mark.parametrize("start", ["image\tcaption\na.jpg\t", "a.jpg#0\t"])
def test_quotes_are_text_in_files_without_quoting(read, start):
    assert read(start + '"Stop" says the sign\n')[0].captions == ('"Stop" says the sign',)


def test_coco_files_merge_without_doubling_captions(read):
    first = {"id": 42, "file_name": "COCO_val2014_000000000042.jpg", "width": 640, "height": 480}
    train = coco([first, {"id": 5}], [(42, " A  dog.\n"), ("42", "A dog.")])
    val = coco([{"id": 100, "file_name": "bus.png"}], [(100, "A bus"), (42, "A dog."), (42, "A puppy")])
    assert read(train, val) == [
        CaptionedImage("100", "bus.png", ("A bus",), None, None),
        CaptionedImage("42", first["file_name"], ("A dog.", "A dog.", "A puppy"), None, (640, 480)),
    ]


def test_karpathy_files_keep_raw_text_and_count_restval_as_train(read):
    images = [
        {"cocoid": 9, "filepath": "val2014", "filename": "x.jpg", "split": "restval",
         "sentences": [{"raw": "A Dog. ", "tokens": ["a", "dog"]}]},
        {"imgid": 1, "filename": "y.jpg", "split": "test", "sentences": [{"tokens": ["a", "bus"]}]},
    ]  # fmt: skip
    assert read(json.dumps({"images": images})) == [
        CaptionedImage("9", "val2014/x.jpg", ("A Dog.",), "train", None),
        CaptionedImage("y", "y.jpg", ("a bus",), "test", None),
    ]


def test_a_table_can_give_ids_files_and_splits(read):
    text = "split,file_name,image_id,caption\nDev,x.jpg,42.0,A dog\n"
    assert read(text) == [CaptionedImage("42", "x.jpg", ("A dog",), "val", None)]


def test_a_caption_at_the_limit_is_kept_whole(read):
    assert len(read("a.jpg#0\t" + "dog " * MAX_WORDS)[0].captions[0].split()) == MAX_WORDS


def test_blips_records_keep_their_id_and_their_file(read):
    record = {"caption": "A dog", "image": "val2014/COCO_val2014_000000000042.jpg", "image_id": "coco_42"}
    assert read(json.dumps([record])) == [CaptionedImage("coco_42", record["image"], ("A dog",), None, None)]
    assert read(json.dumps(record)) == read(json.dumps([record]))


def test_lists_under_the_names_of_splits_are_those_splits(read):
    content = json.dumps({"train": RECORDS[:1], "validation": RECORDS[1:2]})
    assert [(image.id, image.split) for image in read(content)] == [("a", "val"), ("b", "train")]


def test_the_names_of_splits_may_have_capitals_and_years(read):
    content = {key: [{"image": n, "text": "A dog"}] for n, key in enumerate(["train", "val2014", "Test"])}
    assert [image.split for image in read(json.dumps(content))] == ["train", "val", "test"]


def test_a_records_own_id_outranks_the_index_of_pandas(read):
    content = json.dumps({0: {"id": 1, "caption": "A dog"}, 1: {"id": 0, "caption": "A cat"}})
    assert [(image.id, *image.captions) for image in read(content)] == [("0", "A cat"), ("1", "A dog")]


@pytest.mark.parametrize(
    "extra",
    [
        {"caption2": "Ein Hund"},
        {"image": "http://x/y.jpg", "path": "/x/1.npy"},
        {"split": "val2014"},
        {"split": "minival"},
    ],
)
@pytest.mark.parametrize("file", ["a.jpg", None])
def test_extra_fields_of_coco_annotations_change_nothing(read, notes, extra, file):
    annotations = [extra | {"image_id": 1, "caption": "A dog"}]
    content = {"images": [{"id": 1, "file_name": file}], "annotations": annotations} if file else annotations
    assert read(json.dumps(content), progress=notes) == [CaptionedImage("1", file, ("A dog",), None, None)]
    assert len(notes.notes) == ("split" in extra)


@pytest.mark.parametrize("name", ["caption", "sentence"])
def test_karpathys_raw_text_outranks_other_fields(read, name):
    image = {"filename": "a.jpg", "caption1": "x y", "sentences": [{name: "Ein Hund", "raw": "A dog"}]}
    assert read(json.dumps({"images": [image]}))[0].captions == ("A dog",)


def test_text_files_take_their_split_from_their_folder(tmp_path):
    files = dict.fromkeys(["train/1.txt", "val2014/2.txt", "Test/3.txt", "train.txt"], "A dog")
    assert [image.split for image in read_captions(write(tmp_path, files))] == ["train", "val", "test", None]


def test_a_licence_is_no_image_but_a_licence_plate_is(tmp_path):
    files = {"LICENSE.txt": "Free to use", "license-plate.txt": "A car"}
    assert [image.id for image in read_captions(write(tmp_path, files))] == ["license-plate"]


def test_a_folder_of_annotation_files_is_not_read_as_images(tmp_path):
    files = {"LICENSE.txt": "Free to use", "README.txt": "Mine", "captions.json": json.dumps(GROUPED)}
    with pytest.raises(InputError, match="holds no captions"):
        read_captions(write(tmp_path, files))
    with pytest.raises(InputError, match=r"tokens\.txt lists images"):
        read_captions(write(tmp_path, {"tokens.txt": TOKENS}))


def test_plain_words_are_ids_where_they_repeat(read):
    assert read("dog A dog\ndog Two dogs\ncat A cat\n")[1].captions == ("A dog", "Two dogs")


def test_parquet_gives_the_same_corpus(tmp_path):
    nested = [
        {"image": {"bytes": b"\xff", "path": name}, "caption": texts} for name, texts in GROUPED.items()
    ]
    for records in (RECORDS, nested):
        pq.write_table(pa.Table.from_pylist(records), tmp_path / "captions.parquet")
        assert read_captions([tmp_path / "captions.parquet"]) == EXPECTED
    with pytest.raises(InputError, match=r"no caption field alt\. It has image, caption"):
        read_captions([tmp_path / "captions.parquet"], Fields(caption="alt"))
    (tmp_path / "captions.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read_captions([tmp_path / "captions.parquet"])


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return [folder]


def test_a_hugging_face_folder_gives_files_and_splits(tmp_path):
    files = {"train/metadata.jsonl": lines(RECORDS[::2]), "test/metadata.csv": table(ROWS[1:2])}
    pq.write_table(pa.table({"image": ["c.jpg"], "text": ["A cat"]}), tmp_path / "validation-00000.parquet")
    found = [
        (image.file, image.split, len(image.captions)) for image in read_captions(write(tmp_path, files))
    ]
    assert found == [("test/a.jpg", "test", 1), ("train/b.jpg", "train", 2), ("c.jpg", "val", 1)]


def test_text_files_beside_photographs_are_their_captions(tmp_path, notes):
    files = {"a.jpg": "", "a.jpg.TXT": ROWS[1][1], "b.jpg": "", "b.txt": "\n".join(GROUPED["b.jpg"]) + "\n"}
    files |= {"c.png": "", "README.txt": "Mine", "._b.txt": "\0"}
    assert read_captions(write(tmp_path, files), progress=notes) == EXPECTED
    assert "README.txt: no photograph" in notes.notes[0]
    assert notes.notes[-1] == "Left out 1 image(s) without a caption: c."


def test_text_files_need_no_photographs_and_paragraphs_are_one_caption(tmp_path):
    (image,) = read_captions(write(tmp_path, {"7.txt": "A dog\nruns.\n\nIt is wet.\n"}))
    assert (image.id, image.captions) == ("7", ("A dog runs. It is wet.",))


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (table([row[::-1] for row in ROWS], None, delimiter="\t"), Fields(image=2, caption=1)),
        (
            table([(*row, "x") for row in ROWS], ("URL", "Alt text", "text")),
            Fields.parse("image=url,caption=alt_text"),
        ),
        (lines({"image": name, "caption": "x", "de": text} for name, text in ROWS), Fields(caption="de")),
        (
            table([("b.jpg", *GROUPED["b.jpg"]), ROWS[1]], ("image", "x", "y")),
            Fields.parse("caption=x, caption=y"),
        ),
    ],
    ids=["numbers", "headers", "keys", "two"],
)
def test_named_fields_replace_the_recognised_ones(read, content, fields):
    assert read(content, fields=fields) == EXPECTED


@pytest.mark.parametrize("role", Fields.model_fields)
@pytest.mark.parametrize(
    "content", [table(header=("file_name", "text")), lines(RECORDS)], ids=["csv", "jsonl"]
)
def test_a_misspelt_field_is_refused_with_those_that_were_found(read, content, role):
    with pytest.raises(InputError, match=r"file_name'?, '?text"):
        read(content, fields=Fields(**{role: "txet"}))


@pytest.mark.parametrize("text", ["url", "picture=url", "image="])
def test_fields_that_make_no_sense_are_refused(text):
    with pytest.raises(InputError, match="Write image="):
        Fields.parse(text)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (table() + "\nb.jpg,\n", "empty: .*line 6"),
        (table() + ",A dog\n", "line 5: '' does not name an image"),
        (table() + "a.jpg,A dog, a cat\n", "line 5: there are 3 columns, not 2"),
        (FORMS["flickr30k"] + "a.jpg| 2   A cat\n", r"line 5: there are 2 columns, not 3; a '\|' is missing"),
        (table().replace("\n", '\na.jpg,"A dog\n', 1), "line 2: a quote is left open"),
        (table() + "a.jpg,\"['A dog', 'A c\"\n", "line 5: .* not a whole list"),
        (table() + "a.jpg,\"['a', 'wet', 'dog']\"\n", "line 5: caption lists single words"),
        ("b.jpg,\n" + table(header=None), "empty: .*line 1"),
        (TOKENS + "A cat\n", "line 4: expected"),
        ("a.jpg\tA dog\n" + TOKENS, "line 1: expected"),
        (TOKENS + "a.jpg#0\tA dog\tchecked\n", "line 4: expected"),
        (lines(RECORDS) + '{"file_name": "a.j', "line 4: this is not valid JSON"),
        (lines([*RECORDS, {"file_name": "a.jpg"}]), "line 4: no field holds a caption"),
        (coco([], [*ROWS, ("a.jpg", None)]), 'empty: .*"annotations", entry 4'),
        (coco([], [*ROWS, ("a.jpg", float("nan"))]), "empty: .*entry 4"),
        (coco([], [*ROWS, ("a.jpg", 7)]), "entry 4: the caption is 7"),
        (lines([*RECORDS, RECORDS[0] | {"is_rejected": True}]), "rejected or precanned: .*line 4"),
        (
            table([*((*row, False) for row in ROWS), (*ROWS[0], True)], ("image", "text", "is_precanned")),
            "line 5",
        ),
        (FORMS["markers"], "removed the markers '<start>', '<END>', '<pad>'"),
    ],
    ids=lambda value: value[-25:],
)
def test_what_is_left_out_gets_one_note_with_its_place_and_cause(read, notes, content, note):
    assert read(content, progress=notes) == EXPECTED
    assert len(notes.notes) == 1
    assert re.search(note, notes.notes[0])


def test_a_file_with_many_broken_rows_is_refused(read):
    good, broken = "a.jpg,A dog\n" * 198, "a.jpg,A dog, a cat\n"
    assert len(read(good + broken * 2)[0].captions) == 198
    with pytest.raises(InputError, match=r"line 199: there are 3 columns.* Of 201 rows, 3 cannot be read"):
        read(good + broken * 3)


@pytest.mark.parametrize(
    "files",
    [
        {"list": "# photographs\nb.jpg\na.jpg\n"},
        {"list": table()},
        {"list": TOKENS},
        {"list": json.dumps(GROUPED)},
        {"list": lines({"file_name": name} for name in GROUPED)},
        {"list": coco([{"id": name[0], "file_name": name} for name in GROUPED], [])},
        {"list/a.jpg": "", "list/b.jpg": "", "list/notes.txt": ""},
    ],
)
def test_images_are_read_without_captions(tmp_path, files):
    write(tmp_path, files)
    assert read_images([tmp_path / "list"]) == [replace(image, captions=()) for image in EXPECTED]


def test_cocos_list_of_test_images_keeps_its_ids_and_sizes(tmp_path):
    images = [{"id": 7, "file_name": "x.jpg", "width": 640, "height": 480}]
    write(tmp_path, {"info.json": json.dumps({"images": images, "licenses": [{"id": 1}]})})
    assert read_images([tmp_path / "info.json"]) == [CaptionedImage("7", "x.jpg", (), None, (640, 480))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no captions"),
        ("image,caption\n", "holds no captions"),
        ("image,caption\na.jpg,\n", "holds no captions"),
        ("name,words\na,b\n", "line 1: no header.*'name', 'words'.*data.fields"),
        ("A dog runs\nA cat sits\n", "line 1: no header"),
        ("Two dogs run\nTwo cats sit\nMan rides horse\n", "line 1: no header"),
        ("two dogs run\ntwo cats sit\n", "line 1: no header"),
        ("image,caption\na.jpg,\"('A dog', 'A c\"\n", "not a whole list"),
        (json.dumps({"train": RECORDS[:1], "extra": RECORDS[1:2]}), 'the split "extra" is unknown'),
        ("# Exported today\n# By me\na.jpg\tA dog\n", "line 1: no header"),
        ("1.jpg\t0\tA dog\n", "line 1: no header"),
        (
            '[{"url": "a.jpg", "alt": "A dog"}]',
            "entry 1: no field holds a caption among url, alt.*data.fields",
        ),
        ('[{"url": "a.jpg", "text": "A dog"}]', "entry 1: no field names the image among url, text"),
        ('{"image": ["a.jpg"], "text": ["A dog"]}', "does not name an image"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat"x,y\n', "line 2: a quote is left open"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat, wet"\n', "line 2: a quote is left open"),
        ("image,caption\ncats/1.jpg,A cat\ndogs/1.jpg,A dog\n", "line 3: cats/1.jpg and dogs/1.jpg are diff"),
        ("image,caption\n1.jpg,A cat\n01.jpg,A dog\n", "1.jpg and 01.jpg are different"),
        ("image,split,caption\na,train,x\na,val,y\n", "line 3: image a is in both train and val"),
        ("image,split,caption\na,trian,x\n", 'line 2: the split "trian" is unknown'),
        ("a.jpg#0\t" + "dog " * 2001, "line 1: a caption has 2,001 words"),
        ("a.jpg#0\t" + "狗" * 20_001, "20,001 characters"),
        ("image,caption\na.jpg,café".encode("cp1252"), "line 2: this is not UTF-8"),
        (table().encode("utf-16"), "line 1: this is not UTF-8"),
        ('{"images": [\n', "not valid JSON .*line 2 column 1"),
        ("[" * 100_000, "not valid JSON"),
        ('{"a": 1}', "key a: the caption is 1"),
        ('{"images": [{"id": 1}]}', "no field holds a caption"),
        ('{"images": [{"cocoid": "n/a", "sentences": ["x"]}]}', "not a number"),
        (coco([], [(float("nan"), "ok")]), "nan does not name an image"),
        (
            coco([{"id": 1, "file_name": f"{n}.jpg"} for n in "ab"], [(1, "x")]),
            "a.jpg and b.jpg are different",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=rf"captions0\.txt.*{message}"):
        read(content)


def test_two_files_cannot_give_one_id_to_different_photographs(read):
    with pytest.raises(InputError, match=r"captions1\.txt: a\.jpg and b\.jpg are different"):
        read(*(coco([{"id": 1, "file_name": file}], [(1, "A dog")]) for file in ("a.jpg", "b.jpg")))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        read_captions([tmp_path / "gone.csv"])


def test_describing_data_imports_no_heavy_library(request):
    code = (
        "import sys, pathlib\n"
        "from trainable.corpus import splits\n"
        "from trainable.corpus.features import backbone, feature_store, importing\n"
        "backbone.Backbone(pathlib.Path('docs'), 'microsoft/resnet-50').files([])\n"
        "print({'torch', 'pandas', 'transformers', 'PIL', 'pybase64'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=request.config.rootpath) == b"set()\n"
