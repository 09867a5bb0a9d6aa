"""A user's model has typed settings of its own, and a variant has those of its parent."""

import pytest

from trainable.errors import InputError
from trainable.registry.cells import resolve
from trainable.registry.identity import stage_keys
from trainable.registry.reading import Plugins
from trainable.settings.definitions import restore

CODE = """
from typing import Annotated, Literal
from pydantic import Field

@capsweep.model("My_net", defaults={"train.lr": 0.01}, recipes={"tiny": {"My_net.width": 8}})
class Net(nn.Module):
    def __init__(
        self, vocabulary_size, width: "int" = 256, rate: Annotated[float, Field(lt=1)] = 0, tied=False,
        cell: Literal["gru", "lstm"] = "gru", cap: int | None = None, activation=nn.ReLU, sizes=(1, 2),
    ): ...
    def forward(self, regions, tokens): ...

@capsweep.model("deeper")
class Deeper(Net):
    def __init__(self, layers: int = 2, **kwargs): ...
    def second_loss(self, regions, tokens): ...

@capsweep.model("variant")
class Variant(capsweep.built_in("ort")): ...
"""


@pytest.fixture
def registry(plugin):
    return Plugins([plugin(CODE)]).registry


def test_the_constructors_parameters_are_settings_with_their_types_and_defaults(registry):
    cell = resolve({"model": "my-net", "My_net.width": "1k", "net.width": 64, "deeper.layers": 3}, registry)
    assert cell.own == {"My_net.width": 1000, "My_net.rate": 0.0, "My_net.tied": False, "My_net.cell": "gru"}
    assert (cell.model, cell.train_lr) == ("My_net", 0.01) and isinstance(cell.own["My_net.rate"], float)
    assert not [name for name in cell.used if name.startswith(("net.", "gradnorm."))]
    assert restore(cell.used).used == cell.used


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("width", 1.5, "valid integer"),
        ("width", True, "a number"),
        ("rate", 1, "less than 1"),
        ("cell", "rnn", "'gru' or 'lstm'"),
        ("widht", 1, "The nearest is 'My_net.width'"),
    ],
)
def test_a_value_of_another_type_is_refused(registry, name, value, message):
    with pytest.raises(InputError, match=message):
        resolve({"model": "My_net", f"My_net.{name}": value}, registry)


def test_a_subclass_inherits_settings_and_defaults_and_a_second_loss_brings_gradnorm(registry):
    used = resolve({"model": "deeper", "size": "tiny"}, registry).used
    assert [used[name] for name in ("deeper.width", "deeper.layers", "train.lr")] == [8, 2, 0.01]
    assert "gradnorm.alpha" in used and "train.captions_per_image" not in used


@pytest.mark.parametrize("size", ["paper", "small", "tiny"])
@pytest.mark.parametrize("self_critical", ["none", "greedy"])
def test_a_variant_differs_from_its_built_in_model_in_name_alone(registry, size, self_critical):
    given = {"size": size, "self_critical": self_critical}
    variant, built_in = (resolve(given | {"model": name}, registry) for name in ("variant", "ort"))
    assert variant.used == built_in.used | {"model": "variant"}
    assert registry.models["variant"].needs_boxes
    assert stage_keys(built_in, "data", registry=registry) == stage_keys(
        resolve(given | {"model": "ort"}), "data"
    )
