# BUTR at the paper's size, with its default ranking loss, for two epochs.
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
  model: butr
  train.max_epochs: 2
  decode.beam: 5
metrics: [bleu, cider, retrieval]
