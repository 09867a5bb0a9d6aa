"""BUTD with a gate: the image as a whole decides how much of each feature the decoder sees.

capsweep run examples/gated_butd.yaml
"""

from dataclasses import replace

from torch import nn

import capsweep


@capsweep.model("gated")
class GatedButd(capsweep.built_in("butd")):
    """It has all of BUTD's settings and defaults, and one of its own: gated.gate_width."""

    def __init__(self, settings, vocabulary_size, feature_width, gate_width: int = 32):
        super().__init__(settings, vocabulary_size, feature_width)
        self.gate = nn.Sequential(
            nn.Linear(feature_width, gate_width),
            nn.ReLU(),
            nn.Linear(gate_width, feature_width),
            nn.Sigmoid(),
        )

    def encode(self, regions):
        gates = 2 * self.gate(regions.mean())  # [images, width], near 1 at the start
        return super().encode(replace(regions, features=regions.features * gates[:, None]))
