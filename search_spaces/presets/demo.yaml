# All four axes, all four models and a GradNorm study, on the synthetic corpus, in minutes on a laptop.
data: demo
base:
  size: tiny
grid:
  - model: [butd, m2, ort]
    planning: [standard, interleave]
    tags: pos
    vocab: [word, 80]
  - model: butd
    planning: [sequential, multitask]
    tags: [pos, dep]
  - model: butr
search:
  gradnorm.alpha: {low: 0.5, high: 4.0, trials: 5}
baseline: {planning: standard}
