"""Whatever happens between runs, a photograph goes through the network once, and gets the same features."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import sweeps
from tests.processes import s3_server
from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.backbone import Backbone
from trainable.corpus.features.extraction import Extraction
from trainable.corpus.features.grid_encoder import GridEncoder
from trainable.errors import InputError
from trainable.progress import SILENT
from trainable.store import Store
from trainable.workspace.paths import EXTRACTED

IMAGES = [CaptionedImage(str(n), f"{n}.png", ("a",), None, None) for n in range(20)]


def save_model(folder, seed=0):
    torch.manual_seed(seed)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetModel(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 32}')


def paint(path, seed):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (20, 30, 3), np.uint8)).save(path)


class Lab:
    def __init__(self, folder, encoded):
        self.folder, self.photos, self.store = folder, folder / "photos", Store(folder / "workspace")
        self.encoded = encoded
        self.photos.mkdir()
        save_model(folder / "model")
        for number, image in enumerate(IMAGES):
            paint(self.photos / image.file, number)

    def backbone(self, grid_side=None):
        return Backbone(self.photos, str(self.folder / "model"), grid_side)

    def run(self, images=IMAGES, grid_side=None, other_sides=(), progress=SILENT):
        """How many photographs a new command encodes. Its features must be those of each one alone."""
        backbone = self.backbone(grid_side)
        self.encoded.clear()
        found = list(Extraction(backbone, self.store, other_sides).read(images, progress))
        count = sum(self.encoded)
        assert sorted(regions.id for regions in found) == sorted(image.id for image in images)
        for regions in found:
            (alone,) = backbone.extract([self.photos / f"{regions.id}.png"])
            assert np.array_equal(regions.features, alone.features.astype(np.float16))
            assert np.array_equal(regions.boxes, alone.boxes)
        return count

    def files(self, suffix):
        return sorted((self.folder / "workspace" / EXTRACTED).glob(f"*/*{suffix}"))


@pytest.fixture
def lab(tmp_path, monkeypatch):
    encoded, encode = [], GridEncoder.encode

    def counted(self, images, sides):
        encoded.append(len(images))
        return encode(self, images, sides)

    monkeypatch.setattr(GridEncoder, "encode", counted)
    monkeypatch.setattr("trainable.corpus.features.grid_encoder._GPU_BATCH", 8)  # as on a CPU
    return Lab(tmp_path, encoded)


def test_a_new_list_extracts_only_what_is_new(lab, notes):
    assert [lab.run(images, progress=notes) for images in (IMAGES[:11], IMAGES[5:], IMAGES)] == [11, 9, 0]
    assert notes.notes[1].endswith("9 photographs to extract, 6 already extracted.")


def test_a_photograph_counts_by_its_content(lab):
    shutil.copyfile(lab.photos / "0.png", lab.photos / "1.png")
    assert lab.run() == 19
    lab.photos = lab.photos.rename(lab.folder / "moved")
    shutil.copyfile(lab.photos / "2.png", lab.photos / "3.png")
    paint(lab.photos / "4.png", 99)
    assert lab.run() == 1


def test_other_weights_extract_again(lab):
    lab.run()
    save_model(lab.folder / "model", 1)
    assert lab.run() == 20


def test_one_pass_serves_the_grid_sides_of_a_sweep(lab):
    assert lab.run(grid_side=2, other_sides=[None, 2, 3]) == 20
    assert [lab.run(grid_side=side) for side in (None, 3, 1)] == [0, 0, 20]


def test_broken_photographs_are_named_together_and_the_others_are_kept(lab):
    broken = [0, *range(8, 16)]  # among them a whole batch
    for number in broken:
        (lab.photos / f"{number}.png").write_text(f"<html>{number} not found</html>")
    with pytest.raises(InputError, match=r"(?s)9 photographs cannot be read.*/0\.png.*/15\.png"):
        lab.run()
    for number in broken:
        paint(lab.photos / f"{number}.png", number)
    assert lab.run() == 9


def test_a_killed_process_leaves_what_it_had_extracted(lab, request):
    code = f"""
import os, pathlib, signal
from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features import backbone, extraction, grid_encoder
from trainable.progress import Progress
from trainable.store import Store

class Killing(Progress):
    def track(self, items, label, total):
        for number, item in enumerate(items):
            if label == "Extracting features" and number == 16:
                os.kill(os.getpid(), signal.SIGKILL)
            yield item

grid_encoder._GPU_BATCH = 8
model = backbone.Backbone(pathlib.Path({str(lab.photos)!r}), {lab.backbone().name!r})
list(extraction.Extraction(model, Store({lab.store.location!r})).read({IMAGES!r}, Killing()))
"""
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath).returncode
        == -signal.SIGKILL
    )
    assert lab.run() == 4


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(("suffix", "again"), [(".npz", 8), (".json", 0)])
@pytest.mark.parametrize("damage", [flip, lambda file: file.write_bytes(b""), lambda file: file.unlink()])
def test_damage_costs_at_most_the_damaged_shard(lab, suffix, again, damage):
    lab.run()
    damage(max(lab.files(suffix), key=lambda file: file.stat().st_size))
    assert [lab.run(), lab.run()] == [again, 0]


@pytest.mark.parametrize("edited", ["photograph", "backbone"])
def test_an_edit_during_extraction_leaves_no_wrong_features_for_later(lab, notes, edited):
    def edit(seed):
        paint(lab.photos / "0.png", seed) if edited == "photograph" else save_model(
            lab.folder / "model", seed
        )

    notes.note = lambda _: edit(99)  # after the digests, before the network
    with pytest.raises(InputError, match=f"The {edited} .* changed while this command ran"):
        lab.run(progress=notes)
    edit(0)
    assert lab.run() == 20


def test_another_machine_finds_what_was_extracted_to_s3(lab, tmp_path, monkeypatch):
    with s3_server() as s3:
        lab.store = Store(s3("workspace"))
        assert lab.run(IMAGES[:12]) == 12
        monkeypatch.setenv("CAPSWEEP_CACHE", str(tmp_path / "another machine"))
        lab.store = Store(s3("workspace"))
        assert lab.run() == 8


def test_clean_keeps_what_a_sweeps_backbone_extracted(lab):
    (lab.folder / "captions.csv").write_text("".join(f"{image.file},a dog runs\n" for image in IMAGES))
    (sweep := lab.folder / "sweep.yaml").write_text(
        "data: {captions: captions.csv, images: photos, backbone: ./model}\n"
        "base: {size: tiny, train.max_epochs: 1}\nmetrics: [bleu]\n"
    )
    workspace = lab.store.location
    assert sweeps.train(sweep, workspace=workspace).state.tolist() == ["finished"]
    lab.run(grid_side=2)
    listed = sweeps.clean(workspace=workspace, delete=True).path.tolist()
    assert listed == [f"{EXTRACTED}/{lab.backbone(2).identity()}"]
    assert lab.run() == 0
    sweeps.clean(workspace=workspace, forget=["sweep"], delete=True)
    assert lab.files("") == []
