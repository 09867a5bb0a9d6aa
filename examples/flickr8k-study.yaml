# Do syntactic planning and subwords add up? Two to three hours on two cores.
# Put Flickr8k in a folder called flickr8k beside this file.
data:
  captions: flickr8k/Flickr8k.token.txt
  images: flickr8k/images
  grid_side: 4
  splits:
    train: flickr8k/Flickr_8k.trainImages.txt
    val: flickr8k/Flickr_8k.devImages.txt
    test: flickr8k/Flickr_8k.testImages.txt
  pairs:
    four_pairs: [brown dog, small dog, hold child, ride woman]
base:
  size: small
  heldout: four_pairs
  train.max_epochs: 12
  decode.beam: 10
grid:
  - model: [butd, ort]
    planning: [standard, interleave]
    tags: pos
    vocab: [word, 1000]
    seed: [0, 1, 2]
  - model: [butd, ort]
    planning: multitask
    tags: dep
    vocab: [word, 1000]
    seed: [0, 1, 2]
baseline: {planning: standard, vocab: word}
metrics: [recall, bleu, rouge, cider, faults]
