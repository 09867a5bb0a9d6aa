import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from trainable.metrics.java import java_version, toolkit_file
from trainable.text.tokenizer import tokenize, tokenize_for_scoring, tokenizer_revisions

needs_java = pytest.mark.skipif(java_version() is None, reason="the PTB tokeniser needs Java")

ENGLISH = {
    "A man's dog isn't here.": "a man 's dog is n't here",
    "The dogs' bowls, I cannot see; they won't": "the dogs bowls i can not see they wo n't",
    "A black-and-white photo -- b/w... really": "a black-and-white photo b/w really",
    "St. Mary's at 3:30 p.m. in the U.S.": "st. mary 's at 3:30 p.m. in the u.s.",
    "1,000 pears for $5.50 & 50% off, #1": "1,000 pears for $ 5.50 & 50 % off # 1",
    "Ten o'clock rock 'n' roll from the '80s": "ten o'clock rock 'n' roll from the '80s",
    "The man’s “café” — naïve": "the man 's café naïve",
    "John F. Kennedy by an A&W at site.com": "john f. kennedy by an a&w at site.com",
    "a <unk> on a dog,cat &amp; mouse": "a <unk> on a dog cat & mouse",
    "a|||b": "a | | | b",
}
MARKDOWN = {
    "### Scene\n\nA **brown** goat, ***very*** *old*": "### scene a ** brown ** goat *** very *** * old *",
    "**Sky:** __blue__ and _wide_": "** sky ** __ blue __ and _ wide _",
    "- one\n1. two\n• three\n>> four\n---\n-----": "one 1 two • three >> four -----",
    "| a |<br/>\n|:--|--:|": "| a | <br/> | | :|",
    "`a` \\*\\* at https://a.org/x?y=1.": "a \\*\\* at https://a.org/x?y=1",
}


def ptb(captions):
    """pycocoevalcap's command, without its wrapper, which writes into its package."""
    jar = toolkit_file(f"tokenizer/{STANFORD_CORENLP_3_4_1_JAR}")
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    text = "\n".join(" ".join(caption.split()) for caption in captions)
    lines = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    return [[word for word in line.split() if word not in PUNCTUATIONS] for line in lines.splitlines()]


@pytest.mark.parametrize(("caption", "words"), (ENGLISH | MARKDOWN).items())
def test_english_is_split_as_in_the_penn_treebank(caption, words):
    assert tokenize(caption) == words.split()


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("Ein Mädchen läuft über die Straße.", "ein mädchen läuft über die straße"),
        ("Cafe\u0301 au lait", "café au lait"),
        ("«Собака» бежит!", "собака бежит"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
        ("สุนัข วิ่ง", "สุนัข วิ่ง"),
        ("سگ می\u200cدود؟", "سگ می\u200cدود"),
        ("一只 狗\uff0c在 跑。", "一只 狗 在 跑"),
        ("\ufeffa\u00a0dog\r\non\tgr\u00adass 🐶", "a dog on grass"),
        (" ... ", ""),
    ],
)
def test_words_of_any_script_stay_whole(caption, words):
    assert tokenize(caption) == words.split()


def test_only_captions_with_markdown_need_new_keys():
    assert tokenizer_revisions([*ENGLISH, "a * b - c # d _ e"]) == []
    assert all(tokenizer_revisions(["A dog", caption]) == ["markdown"] for caption in MARKDOWN)


def test_brackets_are_scored_but_never_learnt():
    assert tokenize("A dog (brown)!!") == ["a", "dog", "brown"]
    assert tokenize_for_scoring("A dog (brown)!!") == ["a", "dog", "-lrb-", "brown", "-rrb-", "!!"]


AWKWARD = [*"abnsdtlo'.-/_&,:15 ()!?<>#@|éİßΣ½’`\u0301\u200c\n", "n't", "st.", "cannot", "&amp;", "-lrb-"]
AWKWARD += [*"*\\•", "--", "http://"]


@settings(max_examples=500)
@given(st.text() | st.lists(st.sampled_from(AWKWARD), max_size=12).map("".join))
def test_tokenising_twice_changes_nothing(caption):
    words = tokenize(caption)
    assert tokenize(" ".join(words)) == " ".join(words).split() == words
    assert not any("||" in token for token in tokenize_for_scoring(caption))


@needs_java
def test_the_examples_are_what_the_ptb_tokeniser_gives():
    captions = [*ENGLISH, *MARKDOWN, "A dog (brown) [sic]!!", "![a dog](http://a.org/dog.png) ~~gone~~"]
    assert [tokenize_for_scoring(caption) for caption in captions] == ptb(captions)


@needs_java
def test_real_captions_agree_with_the_ptb_tokeniser(real_data):
    files = [json.loads(path.read_bytes()) for path in real_data.glob("syncap/*/references.json")]
    coco = {annotation["caption"] for file in files for annotation in file["annotations"]}
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()
    captions = sorted(coco | {line.split("\t")[1].strip() for line in lines})
    pairs = zip(captions, ptb(captions), strict=True)
    different = [caption for caption, tokens in pairs if tokenize_for_scoring(caption) != tokens]
    assert len(captions) > 90_000
    assert len(different) <= 7, different
    assert tokenizer_revisions(captions) == []
