"""Data axes and further evaluation sets, trained in this process."""

import json
import os
from pathlib import Path

import pytest
from PIL import Image

import sweeps
from dashboards.report.exports import export
from dashboards.table import Table
from sweeps.request import Request
from tests.processes import mlflow_runs
from tests.trainable.corpus.features.test_extraction import paint, save_model
from trainable.corpus.demo import write_demo
from trainable.corpus.features.grid_encoder import GridEncoder
from trainable.errors import InputError

WORKSPACE = Path("capsweep-workspace")
OTHER = {"captions": "other/captions.json", "features": "other/features.h5"}
METRIC = """
@capsweep.metric("Red", needs_photographs=True)
def red(split):
    return [float(photograph.getpixel((0, 0))[0]) for photograph in split.photographs]
"""


def stamps(pattern):
    return {file: file.stat().st_mtime_ns for file in WORKSPACE.glob(pattern)}


def test_sets_are_added_scored_repaired_and_cleaned_without_training(sweep_file, tmp_path, notes):
    (tmp_path / "other").mkdir()
    write_demo(tmp_path / "other", 20, 1)
    (tmp_path / "ids.txt").write_text("3\n1\n")

    def train(test=False, **sets):
        data = {"demo": {"images": 40}, "evaluations": sets}
        sweep_file(name=tmp_path.name, data=data, base={"model": "butr", "planning": "interleave"})
        (row,) = sweeps.train("sweep.yaml", test=test, progress=notes).to_dict("records")
        assert row["state"] == "finished", row["failure"]
        return row

    train()
    kept = stamps("models/*/weights.npz") | stamps("trials/*/val/*")
    sets = {
        "other": OTHER,
        "server": {"list": "ids.txt", "features": "other/features.h5"},
        "closed": OTHER | {"split": "test", "test": True},
    }
    row = train(**sets)
    assert "Evaluation set server: 2 images (no captions, so no scores)." in notes.notes
    assert not [name for name in row if name.startswith("closed/") or name == "server/CIDEr"]
    assert (len(stamps("trials/*/set-*")), len(stamps("trials/*/test-*"))) == (2, 0)

    scored = sweeps.score(WORKSPACE / row["other/captions"], "other/captions.json", metrics=["cider"])
    assert row["other/CIDEr"] == pytest.approx(scored.CIDEr.iloc[0])
    results = WORKSPACE / row["server/captions"]
    whole = {each["image_id"]: each for each in json.loads((WORKSPACE / row["other/captions"]).read_text())}
    assert json.loads(results.read_text()) == [whole[1], whole[3]]
    assert sweeps.report(tmp_path.name)["other/CIDEr"][0] == pytest.approx(100 * row["other/CIDEr"])
    request = Request("sweep.yaml", WORKSPACE)
    text = export(Table.of(request.results(), request.store), "markdown")
    assert "## Scores on the set other" in text
    assert row["server/captions"] in text
    (run,) = mlflow_runs(os.environ["MLFLOW_TRACKING_URI"], tmp_path.name)[1]["trial"]
    assert run.data.metrics["other/CIDEr"] == pytest.approx(row["other/CIDEr"])
    assert run.data.tags["capsweep.set.server.captions"] == row["server/captions"]
    assert sweeps.clean().empty

    before = results.read_text()
    results.write_text("[")
    statistics = next((WORKSPACE / row["other/captions"]).parent.glob("cider-*.npz"))
    statistics.unlink()
    assert "closed/CIDEr" in train(test=True, **sets)
    assert (results.read_text(), statistics.exists()) == (before, True)
    assert kept == stamps("models/*/weights.npz") | stamps("trials/*/val/*")

    train()
    assert sum(path.startswith("prepared/features/") for path in sweeps.clean().path) == 3
    sweeps.clean(forget=[tmp_path.name], delete=True)
    assert not stamps("trials/*")


def test_each_photograph_is_extracted_once_for_each_backbone(sweep_file, tmp_path, monkeypatch, plugin):
    encoded, encode = [], GridEncoder.encode
    monkeypatch.setattr(
        GridEncoder,
        "encode",
        lambda self, images, sides: encoded.extend(images) or encode(self, images, sides),
    )
    for seed, (folder, count) in enumerate({"photos": 12, "new": 3}.items()):
        (tmp_path / folder).mkdir()
        save_model(tmp_path / f"models/net{seed}", seed)
        for number in range(count):
            paint(tmp_path / f"{folder}/{number}.png", 100 * seed + number)
        captions = {f"{number}.png": [f"a dog number {number}"] for number in range(count)}
        (tmp_path / f"{folder}.json").write_text(json.dumps(captions))
    plugin(METRIC)
    sets = {"new": {"captions": "new.json", "images": "new"}, "bare": {"images": "new"}}
    sweep_file(
        name=tmp_path.name,
        plugins=["mine.py"],
        metrics=["bleu", "Red"],
        data={"captions": "photos.json", "images": "photos", "evaluations": sets},
        base={"train.max_epochs": 1},
        grid=[
            {"data.backbone": "models/net0", "data.grid_side": [1, 2], "data.train_share": [0.5, 1]},
            {"data.backbone": "models/net1", "data.grid_side": 2},
        ],
    )
    axes = ["data.backbone", "data.grid_side", "data.train_share"]
    with pytest.raises(InputError, match=f"Add --only for: {', '.join(axes)}"):
        sweeps.train("sweep.yaml")
    for cell in sweeps.plan("sweep.yaml")[axes].to_dict("records"):
        assert sweeps.train("sweep.yaml", only=cell).state.tolist() == ["finished"]
    assert len(encoded) == 2 * (12 + 3)

    frame = sweeps.report("sweep.yaml", folder="report")
    assert frame["data.backbone"].tolist() == ["net0"] * 4 + ["net1"]
    assert frame.Bleu_4_difference[1:].notna().all()
    reds = [Image.open(file).getpixel((0, 0))[0] for file in (tmp_path / "new").iterdir()]
    assert frame["new/Red"].tolist() == pytest.approx([sum(reds) / 3] * 5)
    names = {
        run.info.run_name for run in mlflow_runs(os.environ["MLFLOW_TRACKING_URI"], tmp_path.name)[1]["trial"]
    }
    assert len(names) == 5
    assert "data.backbone=net1 data.grid_side=2 data.train_share=1" in names
    assert sweeps.clean().empty
