# SubICap's model under each way of segmenting captions: whole words, the unigram model, and BPE.
base:
  model: ort
  words.min_count: 6
  text.max_words: 16
  text.truncate: true
grid:
  vocab: [word, 1000]
  segmenter: [unigram, bpe]
baseline: {vocab: word}
metrics: [bleu, meteor, rouge, cider, spice, diversity, faults]
on_demo:
  grid:
    - vocab: [word, 80]
      segmenter: [unigram, bpe]
