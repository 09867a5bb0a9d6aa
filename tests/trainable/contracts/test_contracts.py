"""Sound code passes the contracts, and each kind of fault is named."""

from pathlib import Path

import pytest

import capsweep
from trainable.contracts.models import check_model
from trainable.contracts.samples import Sample
from trainable.models.registry import MODELS
from trainable.registry.cells import resolve

BF16 = {"train.precision": "bf16", "words.max": 50}
GRU = """
@capsweep.model("mine")
class Mine(nn.Module):
    def __init__(self, vocabulary_size, feature_width):
        super().__init__()
        self.embedding, self.image = nn.Embedding(vocabulary_size, 16), nn.Linear(feature_width, 16)
        self.gru, self.output = nn.GRU(16, 16, batch_first=True), nn.Linear(16, vocabulary_size)
        self.gate = nn.Parameter(torch.zeros(1))
        self.shift = 0

    def forward(self, regions, tokens):
        words, image = self.embedding(tokens), self.image(regions.mean())
        hidden = self.gru(words + image[:, None] + self.shift)[0]
        return self.output(hidden)
"""
CACHE = """
    def begin(self, regions):
        image = self.image(regions.mean())
        return [image, torch.zeros_like(image)]

    def step(self, tokens, state):
        hidden = self.gru((self.embedding(tokens) + state[0])[:, None], state[1][None].contiguous())[0][:, 0]
        return self.output(hidden), [state[0], hidden]
"""
SECOND = """
    def second_loss(self, regions, tokens):
        return self.image(regions.mean()).square().mean()
"""


@pytest.mark.parametrize("name", MODELS)
def test_the_built_in_models_keep_the_contracts(name):
    assert "save and load" in check_model(
        MODELS[name], resolve({"model": name, "size": "tiny"}), Sample(32, 9, True)
    )


PACKED = "nn.utils.rnn.pack_padded_sequence(words, (tokens != 0).sum(1), True, False)"


@pytest.mark.parametrize(
    "code",
    [
        GRU,
        GRU + CACHE,
        GRU + SECOND,
        GRU.replace("nn.GRU", "nn.LSTM"),
        GRU.replace("regions.mean()", "(regions.features + torch.ones(49, 1)).mean(1)"),
        GRU.replace(
            "output(hidden)", f"output(nn.utils.rnn.pad_packed_sequence(self.gru({PACKED})[0], True)[0])"
        ),
    ],
)
def test_a_sound_model_passes(plugin, code):
    checked = capsweep.check(plugin(code), overrides=BF16, feature_width=32, regions=49)
    assert {"no peeking at later tokens", "bf16"} <= set(checked.contracts[0])


def test_tied_and_frozen_weights_buffers_and_batch_norm_pass():
    checked = capsweep.check(Path(__file__).parents[2] / "awkward_plugin.py")
    assert checked.name.tolist() == ["awkward", "Gap", "length"]


def test_a_variant_with_batch_norm_and_a_buffer_passes_also_in_bf16(plugin):
    code = """
    @capsweep.model("normed")
    class Normed(capsweep.built_in("butd")):
        def __init__(self, settings, vocabulary_size, feature_width):
            super().__init__(settings, vocabulary_size, feature_width)
            self.norm = nn.BatchNorm1d(4 * settings.net_width)
            self.register_buffer("offset", torch.randn(4 * settings.net_width))

        def encode(self, regions):
            encoded = super().encode(regions)
            return encoded | {"initial": self.norm(encoded["initial"]) + self.offset}
    """
    assert (
        "bf16"
        in capsweep.check(plugin(code), overrides={"size": "tiny"} | BF16, feature_width=32).contracts[0]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "words + image",
            "words + words.roll(-1, 1) + image",
            "line 3: the model mine peeks at later tokens",
        ),
        ("words + image", "words + self.gate * words.mean(1, True) + image", "peeks at later"),
        ("words + image", "words + self.training * words.flip(1) + image", "peeks at later"),
        ("regions.mean()", "regions.features.mean(1)", "depends on padding: an image's"),
        ("words + image", "words / tokens.shape[1] + image", "depends on padding: a caption's"),
        ("image[:, None]", "(image - image.mean(0))[:, None]", "depends on its batch"),
        (
            "output(hidden)\n",
            "output(nn.functional.dropout(hidden))\n",
            "other logits when it is called again",
        ),
        ("self.shift = 0", "self.shift = torch.randn(16)", "changes when it is saved and loaded"),
        ("output(hidden)\n", "output(hidden).mT\n", r"forward must give logits \[batch, steps, vocabulary\]"),
        ("output(hidden)\n", "output(hidden) * torch.nan\n", "not finite"),
        ("output(hidden)\n", "output(hidden[9, 9, 9])\n", "mine.py, line 15: IndexError"),
        ("output(hidden)\n", "output(hidden).softmax(-1)\n", "gives probabilities"),
        ("nn.Linear(feature_width, 16)", "nn.LazyLinear(16)", "lazy layers"),
        ("size, 16)", "size, 16, sparse=True)", "sparse gradients"),
        ("self.shift = 0", "self.shift = 0; self.requires_grad_(False)", "no parameter to train"),
        (
            "hidden = self",
            "words.clone().index_copy_(1, 0 * tokens[0, :1], image[:, None]); hidden = self",
            "works in fp32",
        ),
        ("", CACHE.replace("[state[0], hidden]", "state"), "decodes otherwise than it trains: at step 2"),
        (
            "",
            CACHE.replace("[state[0], hidden]", "[state[0], hidden[None]]"),
            "whose first dimension is the batch",
        ),
        ("", SECOND.replace("return ", "return -"), "negative loss"),
        ("", SECOND.replace(".mean()\n", "\n"), "must give one number"),
        ("", SECOND.replace("self.image(regions.mean())", "self.gate"), "parameters that both losses train"),
    ],
)
def test_each_fault_of_a_model_is_named(plugin, old, new, message):
    with pytest.raises(capsweep.InputError, match=message):
        capsweep.check(plugin(GRU.replace(old, new) if old else GRU + new), overrides=BF16, feature_width=32)


@pytest.mark.parametrize(
    ("kind", "signature", "result", "message"),
    [
        (
            "metric",
            "caption, references",
            "1 / len(caption)",
            "line 5: ZeroDivisionError.* The caption was empty",
        ),
        ("metric", "caption, references", "caption", "must give a finite number or None"),
        ("metric", "caption, references", "torch.inf", "must give a finite number or None"),
        ("metric", "caption, references", "torch.rand(())", "other scores when it is called again"),
        ("metric", "split", "0.5", "one number for each of the 4 images"),
        ("metric", "split", "split.photographs[0]", "line 5: To read photographs, declare"),
        ("tag_set", "words", "words[1:]", "line 3: a tag set must give a list with one tag for each word"),
        ("tag_set", "words", "'X' * len(words)", "one tag for each word"),
        ("tag_set", "words", "[len(word) for word in words]", "a tag must be a text without spaces"),
        (
            "tag_set",
            "words",
            "[str(torch.rand(()).item()) for _ in words]",
            "other tags when it is called again",
        ),
    ],
)
def test_each_fault_of_a_metric_or_tag_set_is_named(plugin, kind, signature, result, message):
    with pytest.raises(capsweep.InputError, match=message):
        capsweep.check(plugin(f"@capsweep.{kind}('mine')\ndef mine({signature}):\n    return {result}\n"))


def test_a_metric_without_a_return_is_refused(plugin):
    with pytest.raises(capsweep.InputError, match="gives no score"):
        capsweep.check(
            plugin("@capsweep.metric('mine')\ndef mine(caption, references=None):\n    len(caption)\n")
        )
