import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from trainable.corpus.features.backbone import Backbone
from trainable.errors import InputError
from trainable.preparation.data_config import DataConfig
from trainable.preparation.preparer import Preparer
from trainable.preparation.sources import Sources
from trainable.registry.cells import resolve
from trainable.store import Store
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.workspace.paths import FEATURES

NAME, FIRST, SECOND = "lab/net", "1" * 40, "2" * 40


def save(folder, seed, **options):
    torch.manual_seed(seed)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder, **options)
    (folder / "preprocessor_config.json").write_text('{"size": 32}')
    return folder


def identity(name, grid_side=None):
    return Backbone(Path(), str(name), grid_side).identity()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The model's folder in an empty cache of a hub that cannot be reached."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return tmp_path / "hub/models--lab--net"


def pull(cache, commit, seed):
    """Leave the cache as any program does that downloads the hub's main."""
    (cache / "refs").mkdir(parents=True, exist_ok=True)
    (cache / "refs/main").write_text(commit)
    return save(cache / "snapshots" / commit, seed)


@pytest.fixture
def features(tmp_path):
    Image.new("RGB", (40, 30), "teal").save(tmp_path / "new.png")
    return lambda backbone: next(backbone.extract([tmp_path / "new.png"])).features


def test_a_model_counts_by_its_content_and_not_by_its_name_or_commit(cache, tmp_path):
    folder = shutil.copytree(pull(cache, FIRST, 0), tmp_path / "copy")
    (folder / "README.md").write_text("A network")
    (folder / "tokenizer_config.json").write_text("{}")
    first = identity(NAME)
    assert identity(folder) == first != identity(NAME, 2)
    pull(cache, SECOND, 0)
    assert identity(NAME) == first
    pull(cache, "3" * 40, 1)
    assert identity(NAME) != first


@pytest.fixture
def sources_with(tmp_path, settled):
    """The Sources of a new command over four photographs, for a backbone's name."""
    (tmp_path / "photos").mkdir()
    for image in range(4):
        Image.new("RGB", (40, 30), (60 * image, 0, 0)).save(tmp_path / f"photos/{image}.png")
    (tmp_path / "captions.csv").write_text("".join(f"{image}.png,a dog runs\n" for image in range(4)))
    files = {"captions": tmp_path / "captions.csv", "images": tmp_path / "photos"}
    return lambda backbone: Sources(DataConfig(backbone=backbone, **files))


def test_the_datas_keys_follow_a_hub_models_cached_files_and_not_its_name(cache, sources_with):
    def keys(backbone):
        sources = sources_with(backbone)
        return {sources.features_key, sources.training_identity(None, None)[2]}

    pull(cache, FIRST, 0)
    pull(cache.with_name("models--lab--twin"), SECOND, 0)
    first = keys(NAME)
    assert keys("lab/twin") == first
    pull(cache, SECOND, 1)
    assert keys(NAME).isdisjoint(first)
    pull(cache, SECOND, 0)  # other files under the same name and commit
    assert keys(NAME) == first


@pytest.mark.parametrize("is_from_hub", [True, False])
def test_a_backbone_that_changes_during_a_command_is_refused(cache, sources_with, tmp_path, is_from_hub):
    folder = pull(cache, FIRST, 0)
    name = NAME if is_from_hub else str(folder)
    store, cell = Store(tmp_path / "workspace"), resolve({"words.min_count": 1})
    preparer = Preparer(sources_with(name), store, LocalWorkers(1))
    preparer.locate(cell, ["val"])
    save(folder, 1)
    with pytest.raises(InputError, match=f"The backbone {name} changed while this command ran"):
        preparer.prepare([cell], ["val"])
    assert store.sizes(FEATURES) == {}
    Preparer(sources_with(name), store, LocalWorkers(1)).prepare([cell], ["val"])
    assert len(store.sizes(FEATURES)) == 1


@pytest.mark.parametrize("shard_size", ["1GB", "1KB"])
def test_every_file_of_the_model_counts(tmp_path, shard_size):
    files = list(save(tmp_path, 0, max_shard_size=shard_size).iterdir())
    assert (len(files) > 4) == (shard_size == "1KB")
    seen = {identity(tmp_path)}
    for file in files:
        file.write_bytes(file.read_bytes() + b" ")
        seen.add(identity(tmp_path))
    (tmp_path / "processor_config.json").write_text('{"image_processor": {"size": 64}}')
    assert len(seen | {identity(tmp_path)}) == len(files) + 2


def test_a_description_restores_its_own_commit_after_the_hub_has_moved(cache, features):
    pull(cache, FIRST, 0)
    planned = Backbone(Path(), NAME, 2)
    description = json.loads(json.dumps(planned.description()))
    assert description == {"name": NAME, "grid_side": 2, "commit": FIRST, "identity": identity(NAME, 2)}
    original = features(Backbone(Path(), NAME, 2))
    pull(cache, SECOND, 1)
    assert not np.allclose(features(Backbone(Path(), NAME, 2)), original)
    assert np.array_equal(features(planned), original)
    assert np.array_equal(features(Backbone.restore(description)), original)
    shutil.rmtree(cache / "snapshots" / FIRST)
    with pytest.raises(InputError, match=f"{NAME} at commit {FIRST} cannot be loaded"):
        Backbone.restore(description)


def test_a_folder_that_has_changed_is_not_restored(tmp_path):
    description = Backbone(Path(), str(save(tmp_path, 0))).description()
    assert Backbone.restore(description).description() == description
    save(tmp_path, 1)
    with pytest.raises(InputError, match=r"files of the backbone .* have changed"):
        Backbone.restore(description)


@pytest.mark.parametrize("commit", [None, FIRST])
def test_a_model_is_downloaded_only_until_it_is_whole(cache, monkeypatch, commit):
    asked = []

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        return str(pull(cache, FIRST, 0))

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    first = Backbone(Path(), NAME, None, commit).identity()
    assert Backbone(Path(), NAME, None, commit).identity() == first
    assert asked == [(NAME, commit)]
    (cache / "snapshots" / FIRST / "model.safetensors").unlink()
    assert Backbone(Path(), NAME, None, commit).identity() == first
    assert len(asked) == 2


def test_a_cached_models_identity_needs_no_network_and_no_heavy_library(cache, request):
    pull(cache, FIRST, 0)
    code = (
        "import os, pathlib, sys\n"
        "network = ('socket.getaddrinfo', 'socket.connect')\n"
        "sys.addaudithook(lambda event, _: event in network and os._exit(1))\n"
        "from trainable.corpus.features.backbone import Backbone\n"
        f"print(Backbone(pathlib.Path(), '{NAME}').identity())\n"
        "print(*{'torch', 'transformers'} & set(sys.modules))"
    )
    environment = os.environ | {"HF_HUB_CACHE": str(cache.parent), "HF_HUB_OFFLINE": "0"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=request.config.rootpath, env=environment
    )
    assert printed.decode().split() == [identity(NAME)]


@pytest.mark.parametrize(
    ("name", "cause"), [(NAME, "HF_HUB_OFFLINE"), ("/no/such", "no such folder"), ("a/b/c", "a/b/c")]
)
def test_a_model_that_is_nowhere_is_named_with_the_cause(cache, name, cause):
    with pytest.raises(InputError, match=f"backbone {name} cannot be loaded.*Cause: .*{cause}"):
        identity(name)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("config.json", None),
        ("config.json", "[1"),
        ("preprocessor_config.json", None),
        ("model-00002-*", None),
        ("model.safetensors.index.json", "{}"),
    ],
)
def test_a_missing_or_broken_file_is_named(tmp_path, file, content):
    (path,) = save(tmp_path, 0, max_shard_size="1KB").glob(file)
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(InputError, match=f"Cause: .*{path}"):
        identity(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", "version 1 of a pointer to a large file", r"model\.safetensors is damaged"),
        ("config.json", "{}", "has no model_type"),
        ("config.json", '{"model_type": "detr", "is_encoder_decoder": true}', "gives no grid"),
        ("preprocessor_config.json", '{"sampling_rate": 16000}', "gives no grid"),
        ("preprocessor_config.json", "{", "holds no JSON object"),
    ],
)
def test_a_plan_refuses_a_backbone_that_cannot_serve(tmp_path, sources_with, file, content, message):
    (save(tmp_path / "model", 0) / file).write_text(content)
    with pytest.raises(InputError, match=message):
        sources_with(str(tmp_path / "model")).verify_features()


def test_a_plan_finds_a_photograph_that_was_cut_short(tmp_path, sources_with):
    name = str(save(tmp_path / "model", 0))
    sources_with(name).verify_features()
    (file := tmp_path / "photos/2.png").write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"2\.png cannot be read as a photograph"):
        sources_with(name).verify_features()


def test_a_plan_checks_and_describes_a_backbone_without_torch(tmp_path, sources_with, request):
    data = sources_with(str(save(tmp_path / "model", 0))).config.model_dump_json(exclude_defaults=True)
    code = (
        "import sys\n"
        "from trainable.preparation.sources import DataConfig, Sources, Store\n"
        f"sources = Sources(DataConfig.model_validate_json({data!r}), store=Store({str(tmp_path / 'w')!r}))\n"
        "sources.verify_features()\n"
        "print(sources.description()[1], *{'torch', 'transformers'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=request.config.rootpath)
    assert printed.decode() == f"Features: 64 regions × 8, from {tmp_path / 'model'}.\n"


def test_the_shape_of_an_unknown_family_comes_from_what_was_extracted(tmp_path, sources_with):
    config = transformers.RegNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], groups_width=8)
    transformers.RegNetModel(config).save_pretrained(tmp_path / "model")
    (tmp_path / "model/preprocessor_config.json").write_text('{"size": 32}')
    data, store = sources_with(str(tmp_path / "model")).config, Store(tmp_path / "workspace")
    assert "known once it has run" in Sources(data, store=store).description()[1]
    Preparer(Sources(data), store, LocalWorkers(1)).prepare([resolve({"words.min_count": 1})], ["val"])
    shape = Sources(data, store=store).shape
    assert (shape.regions, shape.feature_width) == (64, 16)


def test_several_folders_have_the_keys_of_one_and_one_keeps_its_stored_form(tmp_path, sources_with):
    one = sources_with(str(save(tmp_path / "model", 0)))
    key, stored = one.features_key, one.config.model_dump(mode="json", exclude_defaults=True)
    assert stored["images"] == str(tmp_path / "photos")
    assert DataConfig.model_validate(stored | {"images": [stored["images"]]}) == one.config
    (tmp_path / "more").mkdir()
    moved = (tmp_path / "photos/3.png").rename(tmp_path / "more/3.png")
    two = DataConfig.model_validate(stored | {"images": ["photos", "more"]}, context={"folder": tmp_path})
    assert Sources(two).features_key == key
    assert Sources(two).photographs(one.all_images)[3] == moved
    Image.new("RGB", (8, 8)).save(moved)
    assert Sources(two).features_key != key
