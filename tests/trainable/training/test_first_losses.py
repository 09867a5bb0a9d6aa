"""A model that computes something new needs a new revision, or its stored results would pass for its own."""

import pytest
import torch

from tests.trainable.training.test_loop import every_model, finished, started, stored_cell
from trainable.models.registry import MODELS
from trainable.training.stages import TrialSetup

# Never edit these numbers. Raise the model's revision, and pin its losses under the new one.
LOSSES = {
    ("butd", 1): [2.87377, 2.62029, 2.33944],
    ("butr", 1): [2.88552, 2.62220, 2.41562],
    ("m2", 1): [2.97447, 2.80105, 2.65856],
    ("ort", 1): [3.25201, 3.02345, 2.72586],
}
SETTINGS = {"train.precision": "fp32", "train.lr": 0.01, "net.layers": 2, "ranking.negatives": "all"}


@every_model
def test_the_first_epochs_have_the_losses_of_the_models_revision(tmp_path, monkeypatch, name):
    monkeypatch.setattr(TrialSetup, "device", torch.device("cpu"))
    history = finished(started(stored_cell(tmp_path, name, **SETTINGS))).position.history
    pinned = LOSSES[name, MODELS[name].revision]
    assert [epoch["loss"] for epoch in history] == pytest.approx(pinned, abs=1e-4)
