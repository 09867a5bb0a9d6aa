import csv
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.corpus.captions import MAX_CAPTION_WORDS, CaptionedImage, read_captions
from trainable.errors import InputError

ROWS = [("b.jpg", 'A café, with "chairs"; outside | in'), ("a.jpg", "一只狗 бежит"), ("b.jpg", "A dog .")]
EXPECTED = [
    CaptionedImage("a", "a.jpg", (ROWS[1][1],), None, None),
    CaptionedImage("b", "b.jpg", (ROWS[0][1], ROWS[2][1]), None, None),
]
TOKENS = "".join(f"{name}#{number}\t{caption}\n" for number, (name, caption) in enumerate(ROWS))


def table(rows=ROWS, header=("image", "caption"), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def coco(images, captions):
    annotations = [{"image_id": name, "caption": caption} for name, caption in captions]
    return json.dumps({"images": images, "annotations": annotations})


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")

    def read(*contents):
        paths = [folder / f"captions{number}.txt" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_captions(paths)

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
    assert len(read("a.jpg#0\t" + "dog " * MAX_CAPTION_WORDS)[0].captions[0].split()) == MAX_CAPTION_WORDS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no captions"),
        ("image,caption\n", "holds no captions"),
        ("name,words\na,b\n", "line 1: no header"),
        ("image,caption\na.jpg,ok\n\nb.jpg,\n", "line 4: the caption is empty"),
        ("image,caption\n,A dog\n", "line 2: '' does not name an image"),
        ("image,caption\na.jpg,A dog, a cat\n", "line 2: there are 3 columns, not 2"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat\n', "line 2: this row cannot be read"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat"\n', "line 2: a quote is left open"),
        ("image,caption\ncats/1.jpg,A cat\ndogs/1.jpg,A dog\n", "line 3: cats/1.jpg and dogs/1.jpg are diff"),
        ("image,caption\n1.jpg,A cat\n01.jpg,A dog\n", "1.jpg and 01.jpg are different"),
        ("image,split,caption\na,train,x\na,val,y\n", "line 3: image a is in both train and val"),
        ("image,split,caption\na,trian,x\n", 'line 2: the split "trian" is unknown'),
        ("a.jpg#0\tA dog\nA cat\n", "line 2: expected"),
        ("a.jpg\tA dog\na.jpg#1\tA cat\n", "line 1: expected"),
        ("a.jpg#0\tA dog\tchecked\n", "line 1: expected"),
        ("a.jpg#0\t" + "dog " * 251, "line 1: the caption has 251 words"),
        ("a.jpg#0\t" + "狗" * 5001, "5,001 characters"),
        ("image,caption\na.jpg,café".encode("cp1252"), "line 2: this is not UTF-8"),
        (table().encode("utf-16"), "line 1: this is not UTF-8"),
        ('{"images": [\n', "line 2, column 1: this is not valid JSON"),
        ("[" * 100_000, "JSON cannot be read"),
        ('{"a": 1}', 'neither "annotations"'),
        ('{"annotations": [1]}', "not a list of objects"),
        ('{"images": [{"id": 1}]}', 'has no "sentences"'),
        ('{"images": [{"cocoid": "n/a", "sentences": ["x"]}]}', "Give a number"),
        (coco([], [(1, "ok"), (7, None)]), r'entry 2 of "annotations" \(image 7\): the caption is None'),
        (coco([], [(float("nan"), "ok")]), "nan does not name an image"),
        (coco([{"id": 1, "file_name": f"{n}.jpg"} for n in "ab"], []), "a.jpg and b.jpg are different"),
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
