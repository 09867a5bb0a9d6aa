# A frozen distilgpt2 behind a learned prefix, beside BUTD on the same features.
plugins: [prefix_lm.py]
data:
  captions: flickr8k/Flickr8k.token.txt
  images: flickr8k/images
  backbone: microsoft/resnet-50
  grid_side: 4
  splits:
    train: flickr8k/Flickr_8k.trainImages.txt
    val: flickr8k/Flickr_8k.devImages.txt
    test: flickr8k/Flickr_8k.testImages.txt
base: {size: small, train.metric: cider, decode.beam: 3}
grid:
  - {model: butd, train.max_epochs: 12, train.patience: 2}
  - {model: lm, train.max_epochs: 1, train.captions_per_image: 1}
baseline: {model: butd}
metrics: [cider, bleu, rouge]
