"""A stored file that is cut short, overwritten or deleted gives no traceback and no wrong number."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import sweeps
from trainable.errors import InputError
from trainable.preparation import prepared

SWEEP = {
    "data": {"demo": {"images": 40}},
    "base": {"size": "tiny", "train.max_epochs": 2, "planning": "interleave", "net.width": 16},
    "search": {"train.lr": {"low": 0.01, "high": 0.05, "trials": 2}},
    "metrics": ["bleu", "cider"],
    "tracking_uri": "http://127.0.0.1:1",
}
FILES = [
    "models/*/weights.npz",
    "models/*/done.json",
    "trials/*/record.json",
    "trials/*/val/captions.json",
    "trials/*/test-*/captions.json",
    "trials/*/val/cider-*.npz",
    "studies/*.json",
    "sweeps/*.json",
    "prepared/features/*.h5",
    "prepared/splits/*.json",
    "prepared/text/*/layout.json",
]
INPUTS = [*FILES[-3:], "prepared/text/*/*.npz", "prepared/vocabularies/*", "prepared/annotations/*/*"]


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def zero(file):
    """Its size stays, and so does its beginning."""
    content = bytearray(file.read_bytes())
    start = 2**16 + 100 if file.suffix == ".h5" else len(content) // 3
    length = min(8000, len(content) // 3)
    content[start : start + length] = bytes(length)
    file.write_bytes(content)


HARMS = {"cut": cut, "zeros": zero, "deleted": Path.unlink}


def results(workspace):
    weights = {
        file.parent.name: [a.tobytes() for a in np.load(file).values()] for file in workspace.glob(FILES[0])
    }
    return weights, {
        file.relative_to(workspace): file.read_text() for file in workspace.rglob("captions.json")
    }


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    (folder / "sweep.yaml").write_text(json.dumps(SWEEP))
    frame = sweeps.train(folder / "sweep.yaml", workspace=folder / "workspace", test=True)
    return folder / "sweep.yaml", folder / "workspace", frame


def harm(workspace, pattern, how):
    files = list(workspace.glob(pattern))
    assert files
    for file in files:
        HARMS[how](file)
    for reader in (prepared.read_split, prepared.read_layout, prepared.read_sequences):
        reader.cache_clear()  # as in a new process
    return files


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("pattern", FILES)
def test_the_next_run_rebuilds_the_same_results(original, tmp_path, pattern, how):
    sweep, whole, frame = original
    workspace, key = shutil.copytree(whole, tmp_path / "workspace"), frame.key[frame.is_row].item()
    files, expected = harm(workspace, pattern, how), sweeps.caption(key, "2", workspace=whole)
    readers = [
        lambda: sweeps.status(workspace=workspace),
        lambda: sweeps.report(sweep, workspace=workspace, test=True),
        lambda: (
            sweeps.report("sweep", workspace=workspace)
            if "sweeps" not in pattern or how != "deleted"
            else None
        ),
        lambda: sweeps.caption(key, "2", workspace=workspace),
    ]
    for read in readers:
        try:
            read()
        except InputError as error:
            assert any(str(file) in str(error) for file in files)
    assert sweeps.train(sweep, workspace=workspace, test=True).CIDEr.equals(frame.CIDEr)
    assert results(workspace) == results(whole)
    assert sweeps.caption(key, "2", workspace=workspace).equals(expected)
    assert all(file.exists() for file in files)
    if "weights" not in pattern:
        assert len({file.stat().st_mtime_ns for w in (whole, workspace) for file in w.glob(FILES[0])}) == 2


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("pattern", INPUTS)
def test_nothing_is_trained_on_damaged_data(original, tmp_path, pattern, how):
    sweep, whole, _ = original
    workspace = shutil.copytree(whole, tmp_path / "workspace")
    harm(workspace, pattern, how)
    is_early = "vocabularies" in pattern or "annotations" in pattern
    for folder in ("models", "trials", *["prepared/text"] * is_early):
        shutil.rmtree(workspace / folder)
    sweeps.train(sweep, workspace=workspace, test=True)
    assert results(workspace) == results(whole)


@pytest.mark.parametrize("how", ["cut", "zeros"])
def test_a_damaged_cache_costs_only_time(original, tmp_path, monkeypatch, settled, how):
    sweep, whole, _ = original
    monkeypatch.setenv("CAPSWEEP_CACHE", str(tmp_path / "cache"))
    sweeps.plan(sweep)
    for pattern in ("*/*.json", "*/*/*.h5", "*/*/*.conllu"):
        harm(tmp_path / "cache", pattern, how)
    sweeps.train(sweep, workspace=tmp_path / "workspace", test=True)
    assert results(tmp_path / "workspace") == results(whole)


def test_clean_deletes_nothing_while_a_manifest_is_damaged(original, tmp_path):
    workspace = shutil.copytree(original[1], tmp_path / "workspace")
    (file,) = harm(workspace, "sweeps/*.json", "cut")
    with pytest.raises(InputError, match=f"{file} is damaged"):
        sweeps.clean(workspace=workspace, delete=True)
    assert results(workspace) == results(original[1])


def test_a_damaged_marker_is_named_and_its_remedy_works(original, tmp_path):
    workspace = shutil.copytree(original[1], tmp_path / "workspace")
    (file,) = harm(workspace, "store.json", "cut")
    with pytest.raises(InputError, match=f"{file} is damaged.*Delete it"):
        sweeps.status(workspace=workspace)
    file.unlink()
    assert sweeps.train(original[0], workspace=workspace, test=True).equals(original[2])


def test_a_first_test_run_is_not_taken_for_damage(sweep_file, notes):
    sweeps.train(sweep_file())
    assert sweeps.train("sweep.yaml", test=True, progress=notes).CIDEr.notna().all()
    assert not any("Rebuilding" in note for note in notes.notes)


@pytest.mark.parametrize("lost", [[], ["trials/*/record.json"]])
def test_captions_follow_weights_that_come_out_differently_the_second_time(sweep_file, monkeypatch, lost):
    base = {"train.lr": 0.03, "train.batch_size": 10, "train.max_epochs": 4}
    files = [sweep_file(f"{beam}.yaml", base=base | {"decode.beam": beam}) for beam in (1, 5)]
    before = [sweeps.train(file).CIDEr[0] for file in files]
    for pattern in (FILES[0], *lost):
        harm(Path("capsweep-workspace"), pattern, "deleted")
    monkeypatch.setattr("trainable.training.stages.seed_of", lambda *parts: 7)  # stands for a GPU's rounding
    sweeps.train(files[0])
    sweeps.train(files[1], test=True)
    again = [sweeps.status(file).CIDEr[0] for file in files]
    assert before != again == [sweeps.train(file, workspace="fresh").CIDEr[0] for file in files]
