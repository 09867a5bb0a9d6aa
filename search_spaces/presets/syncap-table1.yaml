# Bugliarello and Elliott (2021), Table 1: BUTD under each planning approach and tag set.
base:
  model: butd
grid:
  planning: [standard, sequential, interleave, multitask]
  tags: [idle, chunk, pos, dep, ccg]
  heldout: [1, 2, 3, 4]
baseline: {planning: standard}
metrics: [recall, meteor, spice, cider, bleu, rouge, bertscore, diversity, tag_accuracy, faults]
