"""A plugin with all that is hard to store and resume: tied and frozen weights, buffers and random numbers."""

import random

import torch
from torch import nn

import capsweep


@capsweep.model("awkward")
class Awkward(nn.Module):
    def __init__(self, vocabulary_size, feature_width, width: int = 24):
        super().__init__()
        self.fixed = nn.Linear(feature_width, width).requires_grad_(False)
        self.norm, self.dropout = nn.BatchNorm1d(width), nn.Dropout(0.1)
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.seldom = nn.Linear(width, width)
        self.output = nn.Linear(width, vocabulary_size)
        self.output.weight = self.embedding.weight
        self.register_buffer("offset", torch.randn(width))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        self.average = nn.Parameter(torch.zeros(width), requires_grad=False)
        self.calls = 0

    def forward(self, regions, tokens):
        image = self.norm(self.fixed(regions.mean())) + self.offset + self.average + self.calls / 100
        if self.training:
            self.steps = self.steps + 1
            self.calls += 1
            self.average.data.lerp_(self.seldom.bias.detach(), 0.5)
            image = image + self.seldom(image) if random.random() < 0.5 else image
        return self.output(self.gru(self.dropout(self.embedding(tokens)) + image[:, None])[0])


@capsweep.metric("Gap", higher_is_better=False)
def gap(caption, references):
    return abs(len(caption.split()) - len(references[0].split()))


@capsweep.tag_set("length")
def length(words):
    return [f"L{min(len(word), 4)}" for word in words]
