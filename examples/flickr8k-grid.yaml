# A first grid on real photographs. Put Flickr8k in a folder called flickr8k beside this file.
data:
  captions: flickr8k/Flickr8k.token.txt
  images: flickr8k/images
  grid_side: 4
  splits:
    train: flickr8k/Flickr_8k.trainImages.txt
    val: flickr8k/Flickr_8k.devImages.txt
    test: flickr8k/Flickr_8k.testImages.txt
base:
  size: small
  tags: pos
  train.max_epochs: 6
grid:
  model: [butd, ort]
  planning: [standard, interleave]
  vocab: [word, 1000]
baseline: {planning: standard}
