"""The loop on a small stored corpus. Needs only the core libraries, so that it runs on a bare GPU machine."""

from dataclasses import asdict
from itertools import product

import numpy as np
import pytest
import torch

from tests.toys import NEEDS_CUDA, toy_settings
from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.feature_store import write_features
from trainable.corpus.features.regions import ImageRegions
from trainable.decoding.outputs import generate_outputs
from trainable.errors import DivergedError
from trainable.models.registry import MODELS
from trainable.preparation.prepared import Inputs, TokenSequences, read_sequences
from trainable.store import Store
from trainable.text.planning import Layout
from trainable.text.vocabulary import fit_subwords, fit_words
from trainable.training.checkpoints import Checkpoints
from trainable.training.cross_entropy import CrossEntropy
from trainable.training.optimizer import FlatAdam
from trainable.training.stages import TrialSetup
from trainable.workspace.paths import weights_path

COLOURS, ANIMALS = ["red", "blue", "green"], ["dog", "cat", "horse", "bird"]
SCENES = list(product(COLOURS, ANIMALS)) * 2
ENDINGS = ["is here", "is here today", "is here in the long grass"]
CAPTIONS = [[f"a {colour} {animal} {ending}" for ending in ENDINGS] for colour, animal in SCENES]
every_model = pytest.mark.parametrize("name", MODELS)


class Scenes:
    def read(self, images, progress):
        for index, scene in enumerate(SCENES):
            row = [3.0 * (word in scene) for word in [*COLOURS, *ANIMALS, "unused"]]
            count = 2 + index % 3
            yield ImageRegions(str(index), np.array([row] * count), np.array([[0, 0, 0.5, 0.6]] * count))


def stored_cell(folder, name, **changes):
    settings = toy_settings(
        name, **{"train.batch_size": 15, "train.max_epochs": 3, "net.layers": 1} | changes
    )
    store, ids = Store(folder), [str(index) for index in range(len(SCENES))]
    inputs = Inputs(
        "f.h5", "layout.json", dict.fromkeys(["train", "val"], "split.json"), {"train": "train.npz"}
    )
    with store.writing(inputs.features) as file:
        write_features(file, Scenes(), [CaptionedImage(name, None, (), None, None) for name in ids])
    store.write_json("split.json", {"ids": ids, "captions": CAPTIONS})
    words = [text.split() for texts in CAPTIONS for text in texts]
    plans = (
        None
        if settings.planning == "standard"
        else [[f"L{len(w) % 2}" for w in caption] for caption in words]
    )
    vocabulary = (
        fit_words(words, 100, 1) if settings.vocab == "word" else fit_subwords(words, settings.vocab, "bpe")
    )
    layout = Layout.fit(settings.planning, vocabulary, words, plans or (), 10)
    written = [
        (index // 3, tokens) for index, found in enumerate(layout.write(words, plans)) for tokens in found
    ]
    sequences = TokenSequences.of([tokens for _, tokens in written], [image for image, _ in written])
    store.write_json(inputs.layout, layout.to_json())
    store.write_arrays("train.npz", asdict(sequences))
    return TrialSetup(store, settings, inputs)


def started(cell, key="model", stage="train", parent=None, seconds=1e9, **options):
    return cell.training(stage, parent, Checkpoints(cell.store, key), seconds, **options)


def finished(training):
    for _ in training.run():
        pass
    return training


def curves(training):
    return [
        {k: v for k, v in epoch.items() if k not in ("time", "seconds")}
        for epoch in training.position.history
    ]


@every_model
def test_a_model_learns_to_name_what_the_features_show(tmp_path, name):
    changes = {"train.max_epochs": 40, "train.patience": 40, "train.lr": 0.01, "net.width": 32}
    cell = stored_cell(tmp_path, name, planning="interleave", **changes)
    training = started(cell)
    for _ in training.run():
        if training.position.history[-1]["Bleu_4"] > 0.999 and training.position.history[-1]["loss"] < 0.1:
            break
    cell.store.write_arrays(weights_path("model"), training.named_best_weights())
    settings = cell.settings.model_copy(update={"decode_rerank": False})
    outputs = generate_outputs(
        cell.trained_model("model"), cell.layout, settings, cell.split_loader("val"), None
    )
    assert [tuple(best.split()[1:3]) for best in outputs.best] == SCENES
    assert outputs.tags == [[f"L{len(word) % 2}" for word in best.split()] for best in outputs.best]


@every_model
@pytest.mark.parametrize("stage", ["train", "self_critical"])
def test_resuming_in_mid_epoch_gives_the_same_bits(tmp_path, monkeypatch, name, stage):
    monkeypatch.setattr(TrialSetup, "device", torch.device("cpu"))
    changes = {"net.dropout": 0.2, "self_critical": "greedy", "self_critical.images": 8}
    cell = stored_cell(tmp_path, name, **changes)
    whole = finished(started(cell, "whole", stage))
    stops = 0
    while True:
        resumed = started(cell, "broken", stage, seconds=1e-9)
        steps = resumed.run()
        if next(steps, None) is None or next(steps, None) is None:
            break
        stops += 1
    assert stops >= 2
    assert curves(resumed) == curves(whole)
    assert torch.equal(resumed.best_weights, whole.best_weights)


def test_training_stops_after_its_patience_and_keeps_the_first_best_epoch(tmp_path):
    cell = stored_cell(tmp_path, "butd", **{"train.max_epochs": 20, "train.patience": 3})
    scores, weights = iter([0.1, 0.3, 0.2, 0.3, 0.25, 0.9]), []
    training = started(cell, validate=lambda: {"Bleu_4": next(scores), "CIDEr": 0.0})
    for _ in training.run():
        weights.append(training.best_weights)
    assert [epoch["last"] for epoch in training.position.history] == [0, 0, 0, 0, 1]
    assert torch.equal(training.best_weights, weights[1])
    assert not torch.equal(training.best_weights, weights[0])


def test_patience_does_not_run_out_while_the_score_is_zero(tmp_path):
    cell = stored_cell(tmp_path, "butd", **{"train.max_epochs": 20, "train.patience": 2})
    scores = iter([0.0, 3e-9, 0.0, 2e-9, 0.0, 0.2, 0.1, 0.1, 0.9])  # BLEU's guards leave such residues
    training = finished(started(cell, validate=lambda: {"Bleu_4": next(scores), "CIDEr": 0.0}))
    assert [epoch["last"] for epoch in training.position.history] == [0, 0, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:999] + b"\xff" * 64 + data[1063:],
    ],
)
def test_a_damaged_checkpoint_costs_only_the_work_since_the_one_before(tmp_path, damage):
    cell = stored_cell(tmp_path, "butd", **{"train.max_epochs": 4})
    finished(started(cell))
    _, newest = sorted((tmp_path / "models/model").glob("checkpoint-*"))
    assert started(cell).position.epoch == 3
    newest.write_bytes(damage(newest.read_bytes()))
    assert started(cell).position.epoch == 2


def test_a_loss_that_is_not_finite_ends_training_with_its_cause(tmp_path):
    with pytest.raises(DivergedError, match=r"epoch 1\. Lower the learning rate"):
        finished(started(stored_cell(tmp_path, "m2", **{"train.lr": 1e30})))


def self_critical_run(folder, name, baseline, first_epochs):
    changes = {"self_critical.max_epochs": 12, "self_critical.lr": 1e-3, "self_critical.images": 8}
    changes |= {"train.lr": 0.01, "train.patience": 20, "train.warmup_steps": 5, "net.width": 32}
    cell = stored_cell(folder, name, self_critical=baseline, **changes, **{"train.max_epochs": first_epochs})
    first = finished(started(cell, "parent"))
    cell.store.write_arrays(weights_path("parent"), first.named_best_weights())
    return first, finished(started(cell, "child", "self_critical", "parent"))


@pytest.mark.parametrize("baseline", ["greedy", "mean", "beam"])
def test_self_critical_training_starts_from_its_parent_and_raises_the_reward(tmp_path, baseline):
    first, second = self_critical_run(tmp_path, "ort", baseline, first_epochs=8)
    start, *epochs = second.position.history
    assert start["Bleu_4"] == max(epoch["Bleu_4"] for epoch in first.position.history)
    rewards = [epoch["reward"] for epoch in epochs]
    assert np.mean(rewards[-3:]) > np.mean(rewards[:2]) + 0.1


def test_self_critical_training_leaves_the_ranker_alone(tmp_path):
    first, second = self_critical_run(tmp_path, "butr", "greedy", first_epochs=8)
    tensors, _ = Checkpoints(Store(tmp_path), "child").latest()
    second.best_weights = tensors["weights"]
    before, after = first.named_best_weights(), second.named_best_weights()
    changed = {name.split(".")[0] for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"initial", "attention", "lstm2", "output"}


@NEEDS_CUDA
@every_model
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_cuda_graphs_train_as_eager_steps_do(tmp_path, name, precision):
    cell = stored_cell(
        tmp_path, name, **{"net.dropout": 0.2, "train.precision": precision, "train.batch_size": 6}
    )
    runs = []
    for graphs in (False, True):
        model = cell.model(None)
        optimizer = FlatAdam(model, cell.device, cell.dtype, 0.999, 1e-4, None)
        sequences = read_sequences(cell.store, "train.npz")
        objective = CrossEntropy(
            cell.settings, model, optimizer, cell.split_loader("train"), sequences, graphs
        )
        figures = []
        for step, batch in enumerate(objective.batches(0)):
            torch.cuda.manual_seed(step)
            figures.append(objective.backward(batch).clone())
            optimizer.step(1e-3)
        runs.append((torch.stack(figures), optimizer.weights))
    torch.testing.assert_close(runs[1], runs[0])
