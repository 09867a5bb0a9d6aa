"""What BUTR uses and costs. It is apart from the network, so that a plan needs no PyTorch."""

from trainable.models.declaration import model
from trainable.settings.definitions import Settings
from trainable.settings.recipes import recurrent_recipes

_RANKING = ("net.joint", "pooling", "ranking.margin", "ranking.negatives", "decode.rerank")


def _weights(settings: Settings, features: int) -> tuple[int, int, int]:
    width, attention, joint = settings.net_width, settings.net_attention, settings.net_joint
    per_token = width * (12 * width + 4 * settings.net_embedding + 4 * joint + attention)
    return joint * (features + attention), per_token, 3 * width * joint


model(
    "butr",
    uses=("net.width", "net.embedding", "net.attention", "net.dropout", *_RANKING),
    recipes=recurrent_recipes({"net.embedding": 300}),
    second_loss="ranking",
    weights=_weights,
    revision=1,
)(f"{__name__}.network:Butr")
