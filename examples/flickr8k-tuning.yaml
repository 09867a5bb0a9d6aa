# Tunes one model on Flickr8k's official validation split. `--set data.backbone=...` compares backbones.
# Put Flickr8k in a folder called flickr8k beside this file.
data:
  captions: flickr8k/Flickr8k.token.txt
  images: flickr8k/images
  backbone: facebook/dinov2-small
  grid_side: 8
  splits:
    train: flickr8k/Flickr_8k.trainImages.txt
    val: flickr8k/Flickr_8k.devImages.txt
    test: flickr8k/Flickr_8k.testImages.txt
base:
  model: butd
  size: small
  train.max_epochs: 15
  train.patience: 4
search:
  net.width: {choices: [256, 512], first: [256, 512], trials: 8}
  net.dropout: {low: 0.1, high: 0.6, first: [0.3, 0.5]}
  train.lr: {low: 5e-4, high: 4e-3, log: true, first: [2e-3, 1e-3]}
metrics: [bleu, rouge, cider, faults]
