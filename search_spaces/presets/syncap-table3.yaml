# Bugliarello and Elliott (2021), Table 3: three models, with and without interleaved POS tags.
# The paper's M2 rows are the self-critical ones. Its right half is `run --test`.
base:
  tags: pos
  train.batch_size: 100
grid:
  - model: [butd, butr]
    planning: [standard, interleave]
    heldout: [1, 2, 3, 4]
  - model: m2
    planning: [standard, interleave]
    self_critical: beam
    heldout: [1, 2, 3, 4]
search:
  gradnorm.alpha: {low: 0.5, high: 4.0, trials: 4}
baseline: {planning: standard}
metrics: [recall, meteor, spice, cider, bleu, rouge, bertscore, retrieval, diversity, tag_accuracy, faults]
