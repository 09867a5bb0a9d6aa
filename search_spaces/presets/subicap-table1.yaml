# Sharif et al. (2021), Table 1: whole words against unigram vocabularies. The paper's scores are `run --test`.
base:
  model: ort
  words.min_count: 6
  text.max_words: 16
  text.truncate: true
grid:
  vocab: [word, 3000, 2000, 1000, 500, 300]
baseline: {vocab: word}
metrics: [bleu, meteor, rouge, cider, spice, diversity, faults]
on_demo:
  grid:
    - vocab: [word, 80, 70, 60, 50, 40]
