"""A model, a metric and a tag set in their plain forms. docs/plugins.md explains them."""

from torch import nn

import capsweep


@capsweep.model("gru")
class Gru(nn.Module):
    def __init__(self, vocabulary_size: int, feature_width: int, width: int = 256):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.image = nn.Linear(feature_width, width)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.output = nn.Linear(width, vocabulary_size)

    def forward(self, regions, tokens):
        image = self.image(regions.mean())  # [batch, width]
        hidden, _ = self.gru(self.embedding(tokens) + image[:, None])
        return self.output(hidden)  # [batch, steps, vocabulary]


@capsweep.metric("Invented", higher_is_better=False)
def invented(caption: str, references: list[str]) -> float:
    """The share of the caption's words that no reference has."""
    known = {word.strip(".,") for reference in references for word in reference.lower().split()}
    words = caption.split()
    return sum(word not in known for word in words) / len(words) if words else 1.0


@capsweep.tag_set("shape")
def shape(words: list[str]) -> list[str]:
    return ["SHORT" if len(word) <= 3 else "LONG" for word in words]
