"""What BUTD uses and costs. It is apart from the network, so that a plan needs no PyTorch."""

from trainable.models.declaration import model
from trainable.settings.definitions import Settings
from trainable.settings.recipes import recurrent_recipes


def _weights(settings: Settings, features: int) -> tuple[int, int, int]:
    width, attention = settings.net_width, settings.net_attention
    per_token = width * (16 * width + 4 * settings.net_embedding + attention)
    return features * (4 * width + attention), per_token, 8 * width * features


model(
    "butd",
    uses=("net.width", "net.embedding", "net.attention", "net.dropout"),
    recipes=recurrent_recipes({}),
    weights=_weights,
    revision=1,
)(f"{__name__}.network:Butd")
