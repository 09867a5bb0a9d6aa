"""A pretrained causal language model that reads the image as a learned prefix (Mokady et al., 2021).

The language model keeps its own tokeniser. Tags and the special tokens are added to it, and their vectors are
always trained, also where the rest is frozen.
"""

import inspect

import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer, DynamicCache

import capsweep


@capsweep.model("lm", defaults={"train.lr": 1e-3, "train.batch_size": 50})
class PrefixLm(nn.Module):
    def __init__(
        self,
        vocabulary: capsweep.Vocabulary,
        feature_width: int,
        name: str = "distilbert/distilgpt2",  # a GPT-2 or Llama that ties its output layer to its embeddings
        tuned: bool = False,  # then lower train.lr to about 1e-4
        prefix: int = 4,
    ):
        super().__init__()
        self.body = AutoModel.from_pretrained(name, use_safetensors=True).requires_grad_(tuned)
        self.tuned, self.prefix = tuned, prefix
        table = self.body.get_input_embeddings().weight.detach()
        ids, width = torch.tensor(vocabulary.pretrained_ids), table.shape[1]
        self.register_buffer("known", ids.clamp(min=0), persistent=False)
        self.register_buffer("places", (ids < 0).nonzero()[:, 0], persistent=False)
        # An added token starts near the mean token, where it is neither likely nor impossible.
        self.added = nn.Parameter(table.mean(0) + 0.1 * table.std() * torch.randn(len(self.places), width))
        self.added_bias = nn.Parameter(torch.zeros(len(self.places)))
        self.project = nn.Sequential(
            nn.LayerNorm(feature_width),
            nn.Linear(feature_width, width),
            nn.Tanh(),
            nn.Linear(width, prefix * width),
        )

    @staticmethod
    def tokenizer(name):
        return AutoTokenizer.from_pretrained(name)

    def train(self, mode=True):
        super().train(mode)
        self.body.train(mode and self.tuned)  # a frozen model needs no dropout
        return self

    def forward(self, regions, tokens):
        table = self._table()
        inputs = torch.cat([self._prefix(regions), nn.functional.embedding(tokens, table)], 1)
        hidden = self.body(inputs_embeds=inputs, use_cache=False).last_hidden_state
        return self._logits(hidden[:, self.prefix :], table)

    def begin(self, regions):
        return self._read(self._prefix(regions), [])[1]

    def step(self, tokens, state):
        table = self._table()
        hidden, state = self._read(table[tokens][:, None], state)
        return self._logits(hidden[:, 0], table), state

    def _read(self, inputs, state):
        """The state is each layer's keys and values."""
        cache = DynamicCache(list(zip(state[::2], state[1::2], strict=True)) or None)
        # transformers has renamed this argument.
        name = "cache" if "cache" in inspect.signature(self.body.forward).parameters else "past_key_values"
        hidden = self.body(inputs_embeds=inputs, use_cache=True, **{name: cache}).last_hidden_state
        return hidden, [part for layer in cache.layers for part in (layer.keys, layer.values)]

    def _prefix(self, regions):
        return self.project(regions.mean()).unflatten(1, (self.prefix, -1)).float()

    def _table(self):
        """[vocabulary, width]: the pretrained vectors of the pieces in use, and the added ones."""
        return self.body.get_input_embeddings()(self.known).index_copy(0, self.places, self.added)

    def _logits(self, hidden, table):
        bias = table.new_zeros(len(table)).index_copy(0, self.places, self.added_bias)
        # GPT-2's logits share an offset of about -100, which bf16 could not hold beside their differences.
        return nn.functional.linear(hidden, table - table.mean(0).detach(), bias)
