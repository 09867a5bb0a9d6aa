"""Keys over real data, as 0.1.0 gave them. A change here orphans the results that users have stored."""

import base64
import json

import numpy as np
import pytest

import capsweep

FEATURES, BOXES = np.float32([[0, 1, 2], [3, 4, 5]]), np.float32([[0, 0, 50, 40], [10, 20, 90, 80]])
SPLITS = ["train", "train", "train", "val", "test"]
NOUNS = ["dog", "cat", "horse", "bird", "cow"]
FILES = "captions: captions.json, annotations: parses.conllu"
TSV = f"data: {{{FILES}, features: features.tsv}}"
PINNED = {
    "data: demo": "11246967dbf2936b",
    "data: demo\nbase: {planning: interleave, tags: dep, vocab: 80}": "86ea05a7678fa14e",
    TSV: "5b08e78c1998f054",
    f"{TSV}\nbase: {{model: m2}}": "4d67323c8b11d9c8",
    f"{TSV}\nbase: {{planning: multitask, tags: pos}}": "ba503508c8fff4e8",
    f"data: {{{FILES}, features: arrays, boxes: boxes}}\nbase: {{model: ort}}": "24a049f9cc3db1f6",
    f"data: {{{FILES}, features: arrays, splits: {{val: val.txt}}}}": "ca2202ff938c1369",
}


def write_data(folder):
    """HDF5 is left out, because its bytes vary with the library that writes it."""
    images, annotations, rows, parses = [], [], [], []
    for number, (split, noun) in enumerate(zip(SPLITS, NOUNS, strict=True)):
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 99, "height": 88, "split": split})
        annotations.append({"image_id": number, "caption": f"A {noun}."})
        arrays = {"boxes": BOXES, "arrays": FEATURES + number}
        encoded = [base64.b64encode(array.tobytes()).decode() for array in arrays.values()]
        rows.append("\t".join([str(number), "99", "88", "2", *encoded]) + "\n")
        words = ["1\ta\ta\tDET\t_\t_\t2\tdet\t_\t_", f"2\t{noun}\t{noun}\tNOUN\t_\t_\t0\troot\t_\t_"]
        parses.append("\n".join([f"# text = a {noun}", *words, "", ""]))
        for name, array in arrays.items():
            (folder / name).mkdir(exist_ok=True)
            np.save(folder / name / f"{number}.npy", array)
    (folder / "captions.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    (folder / "features.tsv").write_text("".join(rows))
    (folder / "parses.conllu").write_text("".join(parses))
    (folder / "val.txt").write_text("1\n3\n")


@pytest.mark.parametrize("sweep", PINNED)
def test_a_trial_has_the_key_under_which_users_stored_it(tmp_path, sweep):
    write_data(tmp_path)
    (tmp_path / "sweep.yaml").write_text(f"{sweep}\nmetrics: bleu\n")
    planned = capsweep.plan(tmp_path / "sweep.yaml", workspace=tmp_path / "workspace")
    assert not planned.attrs["problems"]
    assert list(planned["key"]) == [PINNED[sweep]]
