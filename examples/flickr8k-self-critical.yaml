# How much does each self-critical baseline add? About 50 minutes of one core, and 25 more for the features.
# Put Flickr8k in a folder called flickr8k beside this file.
data:
  captions: flickr8k/Flickr8k.token.txt
  images: flickr8k/images
  backbone: google/siglip-base-patch16-224
  grid_side: 4
  splits:
    train: flickr8k/Flickr_8k.trainImages.txt
    val: flickr8k/Flickr_8k.devImages.txt
    test: flickr8k/Flickr_8k.testImages.txt
base:
  size: small
  self_critical.max_epochs: 1
grid:
  - model: butd
    train.max_epochs: 8
    self_critical: [greedy, mean, beam]
    seed: [0, 1, 2]
  - model: ort
    train.max_epochs: 6
    self_critical: [greedy, mean, beam]
    seed: [0, 1, 2]
metrics: [bleu, cider]
