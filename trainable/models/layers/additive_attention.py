"""The LSTM models' attention over regions: softmax_i(u · tanh(A v_i + B h) + b)."""

from torch import Tensor, nn

from trainable.models.inputs import Regions
from trainable.models.packing import Packing
from trainable.models.protocol import Encoded


class AdditiveAttention(nn.Module):
    def __init__(self, region_width: int, query_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(region_width, width, bias=False)
        self.query = nn.Linear(query_width, width, bias=False)
        self.score = nn.Linear(width, 1)

    def encode(self, regions: Regions, rows: Tensor) -> Encoded:
        keys = {"keys": regions.packing.spread(self.key(rows))}
        return keys if regions.padding is None else keys | {"padding": regions.padding}

    def weights(self, encoded: Encoded, queries: Tensor, rows: Packing) -> Tensor:
        """[images, slots, regions], from projected `queries` [rows, width]."""
        mixed = rows.add_image(queries[:, None], encoded["keys"]).tanh()  # [rows, regions, width]
        logits = rows.spread(nn.functional.linear(mixed, self.score.weight)[..., 0])  # softmax cancels b
        if "padding" in encoded:
            logits = logits + encoded["padding"][:, None]
        return logits.softmax(-1)
