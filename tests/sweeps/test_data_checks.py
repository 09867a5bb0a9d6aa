import numpy as np
from PIL import Image

import sweeps
from dashboards.report.pictures import pictures_of


def test_plan_finds_a_fault_in_the_last_of_the_features(tmp_path):
    (tmp_path / "c.csv").write_text("".join(f"{image}.jpg,a dog\n" for image in range(60)))
    (tmp_path / "ids.txt").write_text("".join(f"{image}\n" for image in range(60)))
    (sweep := tmp_path / "s.yaml").write_text(
        "data: {captions: c.csv, features: f.npy, feature_ids: ids.txt}\nbase: {size: tiny}\nmetrics: bleu\n"
    )
    features, problems = np.ones((60, 2, 4)), []
    for last in (1, np.nan):
        features[-1] = last
        np.save(tmp_path / "f.npy", features)
        problems.append(sweeps.plan(sweep, workspace=tmp_path / "w").attrs["problems"])
    assert problems[0] == []
    assert "(image 59): the features hold NaN" in problems[1][0]


def test_a_report_has_pictures_from_several_folders(tmp_path):
    (tmp_path / "c.csv").write_text("a.jpg,a dog\nb.jpg,a cat\n")
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.new("RGB", (8, 8)).save(tmp_path / name / f"{name}.jpg")
    data = {"captions": [str(tmp_path / "c.csv")], "images": [str(tmp_path / name) for name in "ab"]}
    assert list(pictures_of(data, ["a", "b"])) == ["a", "b"]
