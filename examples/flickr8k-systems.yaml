# BUTR with a study of GradNorm's asymmetry, and M2.
# Put Flickr8k in a folder called flickr8k beside this file.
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
  train.max_epochs: 10
grid:
  - model: butr
  - model: m2
search:
  gradnorm.alpha: {low: 0.5, high: 4.0, trials: 5}
metrics: [bleu, rouge, cider, retrieval, faults]
