# Bugliarello and Elliott (2021), Table 2: BUTR's poolings, with and without interleaved POS tags.
# The paper tuned GradNorm's asymmetry in one arm only; here every arm has the same four values.
base:
  model: butr
  tags: pos
grid:
  pooling: [last, mean, weight]
  planning: [standard, interleave]
  heldout: [1, 2, 3, 4]
search:
  gradnorm.alpha: {low: 0.5, high: 4.0, trials: 4}
baseline: {planning: standard}
metrics: [recall, meteor, spice, cider, bleu, rouge, bertscore, retrieval, diversity, tag_accuracy, faults]
