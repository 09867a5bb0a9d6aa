plugins: [my_idea.py]
data: demo
base: {size: tiny, gru.width: 64, train.max_epochs: 40, train.patience: 3}
grid:
  model: [butd, gru]
  planning: [standard, interleave]
  tags: [shape]
  seed: [0, 1, 2]
baseline: {model: butd, planning: standard}
metrics: [cider, Invented]
