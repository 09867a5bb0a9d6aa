# Does a gate on the features help BUTD?
plugins: [gated_butd.py]
data: demo
base: {size: tiny}
grid:
  model: [butd, gated]
  gated.gate_width: [8, 32]
  seed: [0, 1, 2]
baseline: {model: butd}
metrics: [cider, bleu]
