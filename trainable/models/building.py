"""From a model's declaration and a cell's settings to its network."""

from torch.nn.parameter import is_lazy

from trainable.errors import PluginError
from trainable.models.declaration import Model
from trainable.models.own_settings import constructor_parameters
from trainable.models.plain import PlainCaptioner
from trainable.models.protocol import Captioner
from trainable.settings.definitions import Settings
from trainable.text.vocabulary import Vocabulary


def build_model(model: Model, settings: Settings, vocabulary: Vocabulary, feature_width: int) -> Captioner:
    """In fp32, on the CPU."""
    network = model.load()
    arguments = {
        "settings": settings,
        "vocabulary": vocabulary,
        "vocabulary_size": len(vocabulary),
        "feature_width": feature_width,
        **model.arguments(settings),
    }
    wanted = constructor_parameters(network)
    built = network(**{name: value for name, value in arguments.items() if name in wanted})
    if any(map(is_lazy, built.parameters())):
        raise PluginError(
            f"{model.place}: lazy layers have no weights to store yet. Give each layer its input size."
        )
    built.float()
    captioner = built if isinstance(built, Captioner) else PlainCaptioner(built, len(vocabulary), model.place)
    captioner.is_replayable = model.origin is None
    return captioner
