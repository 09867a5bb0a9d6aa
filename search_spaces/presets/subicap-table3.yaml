# Sharif et al. (2021), Tables 2 to 4: the baseline and SubICap-1k, before and after self-critical training.
# The paper's scores are `run --test`.
base:
  model: ort
  words.min_count: 6
  text.max_words: 16
  text.truncate: true
  self_critical: greedy
  self_critical.max_epochs: 10
grid:
  vocab: [word, 1000]
baseline: {vocab: word}
metrics: [bleu, meteor, rouge, cider, spice, diversity, faults]
on_demo:
  grid:
    - vocab: [word, 80]
