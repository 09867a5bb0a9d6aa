# A modern encoder, and less data. Put Flickr8k in a folder called flickr8k beside this file.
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
  train.max_epochs: 12
  train.patience: 2
  train.metric: cider
  decode.beam: 3
grid:
  data.backbone: [microsoft/resnet-50, facebook/dinov2-small]
  data.train_share: [0.25, 1.0]
baseline: {data.backbone: microsoft/resnet-50}
metrics: [cider, bleu, rouge]
