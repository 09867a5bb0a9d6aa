"""What ORT uses, needs and costs. It is apart from the network, so that a plan needs no PyTorch."""

from trainable.models.declaration import TRANSFORMER_SETTINGS, model
from trainable.settings.estimates import transformer_weights
from trainable.settings.recipes import transformer_recipes

_PAPER = {
    "net.layers": 6,
    "net.region_dropout": 0.5,
    "train.batch_size": 75,
    "train.epsilon": 1e-9,
    "train.clip": 0.1,
    "train.max_epochs": 30,
    "self_critical.lr": 5e-4 * 0.8**10,
    "self_critical.schedule": "step",
    "self_critical.beta2": 0.98,
    "decode.beam": 2,
}

model(
    "ort",
    uses=TRANSFORMER_SETTINGS,
    recipes=transformer_recipes(_PAPER) | {"self_critical": {"decode.beam": 5}},
    needs_boxes=True,
    weights=transformer_weights,
    revision=1,
)(f"{__name__}.network:ObjectRelationTransformer")
