import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.corpus.captions import read_captions
from trainable.syntax.concept_pairs import HELDOUT_SETS, resolve_pairs
from trainable.syntax.heldout import first_leak
from trainable.syntax.spelled_pairs import images_spelling


@pytest.mark.parametrize(
    ("pair", "caption", "is_spelled"),
    [
        ("brown dog", "A Brown dog's ball.", True),
        ("brown dog", "two light-brown puppies", True),
        ("brown dog", "a brown and white spotted dog", True),
        ("brown dog", "the dog is brown", True),
        ("small dog", "the smaller dogs", True),
        ("brown dog", "a dog on brown grass", False),
        ("brown dog", "a man in brown with a dog", False),
        ("brown dog", "a black dog and a brown cat", False),
        ("brown dog", "a brownie for the hotdog", False),
        ("ride woman", "Women riding bikes", True),
        ("ride woman", "a lady who is happily riding", True),
        ("hold child", "the children held flags", True),
        ("hold child", "a woman holds a child", False),
        ("fly bird", "flying geese", True),
        ("leap pitbull", "pitbulls leaping", True),
    ],
)
def test_a_pair_is_found_in_any_inflection_where_its_words_belong_together(pair, caption, is_spelled):
    assert images_spelling(resolve_pairs([pair]), {"image": ["a bus", caption]}) == ["image"] * is_spelled


@given(st.data())
def test_whatever_the_check_would_find_is_held_out(data):
    pair = data.draw(st.sampled_from(resolve_pairs(list(HELDOUT_SETS))))
    modifier, noun = (data.draw(st.sampled_from(sorted(side))) for side in (pair.modifiers, pair.nouns))
    before, after = (data.draw(st.text(" .,'-_aé1s", max_size=3)) for _ in range(2))
    caption = before + modifier.title() + data.draw(st.sampled_from(" -")) + noun + after
    assert first_leak([pair], [caption]) is None or images_spelling([pair], {"image": [caption]})


def test_no_flickr8k_image_that_spells_a_pair_is_left(real_data):
    images = read_captions([real_data / "flickr8k/Flickr8k.token.txt"])
    training = set((real_data / "flickr8k/Flickr_8k.trainImages.txt").read_text().split())
    captions = {image.id: image.captions for image in images if image.file in training}
    plain = {
        name for name, texts in captions.items() if re.search("(brown|small) dog", " | ".join(texts).lower())
    }
    found = images_spelling(resolve_pairs(["brown dog", "small dog"]), captions)
    assert len(plain) >= 678 and plain <= set(found) and len(found) < 2 * len(plain)
