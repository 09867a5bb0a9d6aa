# The grid that neither paper ran: planning crossed with subwords, for every model. Narrow it with --only.
base:
  train.batch_size: 100
  decode.beam: 5
grid:
  model: [butd, butr, m2, ort]
  planning: [standard, sequential, interleave, multitask]
  tags: [idle, chunk, pos, dep, ccg]
  vocab: [word, 300, 500, 1000, 2000, 3000]
  seed: [0, 1, 2]
search:
  gradnorm.alpha: {low: 0.5, high: 4.0, trials: 8}
baseline: {planning: standard}
on_demo:
  grid:
    - model: [butd, butr, m2, ort]
      planning: [standard, sequential, interleave, multitask]
      tags: [idle, chunk, pos, dep, ccg]
      vocab: [word, 80]
  search:
    gradnorm.alpha: {low: 0.5, high: 4.0, trials: 2}
