"""What M2 uses and costs. It is apart from the network, so that a plan needs no PyTorch."""

from trainable.models.declaration import TRANSFORMER_SETTINGS, model
from trainable.settings.definitions import Settings
from trainable.settings.estimates import transformer_weights
from trainable.settings.recipes import transformer_recipes


def _weights(settings: Settings, features: int) -> tuple[int, int, int]:
    per_region, per_token, per_image = transformer_weights(settings, features)
    gates = 2 * (settings.net_width * settings.net_layers) ** 2
    return per_region, per_token + gates, per_image


model(
    "m2",
    uses=(*TRANSFORMER_SETTINGS, "net.memory"),
    recipes=transformer_recipes({"regions.max": 50, "train.batch_size": 50, "self_critical.lr": 5e-6}),
    weights=_weights,
    revision=1,
)(f"{__name__}.network:MeshedMemoryTransformer")
