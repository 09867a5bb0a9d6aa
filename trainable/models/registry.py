"""The models, by the name that a sweep file gives them."""

from trainable.models.butd import Butd
from trainable.models.butr import Butr
from trainable.models.meshed_memory import MeshedMemoryTransformer
from trainable.models.object_relation import ObjectRelationTransformer
from trainable.models.protocol import Captioner
from trainable.settings.definitions import Settings

MODELS: dict[str, type[Captioner]] = {
    "butd": Butd,
    "butr": Butr,
    "m2": MeshedMemoryTransformer,
    "ort": ObjectRelationTransformer,
}


def build_model(settings: Settings, vocabulary_size: int, feature_width: int) -> Captioner:
    return MODELS[settings.model](settings, vocabulary_size, feature_width)
