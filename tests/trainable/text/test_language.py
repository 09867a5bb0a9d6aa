"""Captions in other languages, and in scripts without spaces."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.text.language import Language, language_code, language_of
from trainable.text.tokenizer import tokenize, tokenize_for_scoring, tokenizer_revisions

GERMAN = ["Ein brauner Hund läuft in einem Park an den Bäumen vorbei.", "Zwei Kinder spielen im Sand."] * 2


@pytest.mark.parametrize(
    ("language", "caption", "words"),
    [
        ("en", "一只狗在T恤上，有2个球。", "一 只 狗 在 t 恤 上 有 2 个 球"),  # noqa: RUF001
        ("ja", "犬がボールで遊ぶ。", "犬 が ボ ー ル で 遊 ぶ"),
        ("th", "สุนัขวิ่ง", "สุ นั ข วิ่ ง"),
        ("zh", "一只 小狗 在 跑 。", "一只 小狗 在 跑"),
        ("ko", "개가 달린다.", "개가 달린다"),
        ("fr", "L’homme qu'on voit près d'un arc-en-ciel.", "l' homme qu' on voit près d' un arc-en-ciel"),
        ("it", "Una gonna sull'erba.", "una gonna sull' erba"),
        ("en", "Una gonna", "una gon na"),
        ("de", "Wie geht's dem Hund?", "wie geht's dem hund"),
        ("tr", "İki KIZ Ankara'da.", "iki kız ankara'da"),  # noqa: RUF001
    ],
)
def test_each_language_gets_its_own_words(language, caption, words):
    assert tokenize(caption, language) == words.split()


def test_a_score_does_not_depend_on_a_segmenter():
    assert (
        tokenize_for_scoring("一只 小狗 在 跑")
        == tokenize_for_scoring("一只小狗在跑。")
        == list("一只小狗在跑")
    )


@given(
    st.lists(st.sampled_from([*"狗猫がーสุ่ alI'.,-é1", "qu'", "gonna"]), max_size=12).map("".join),
    st.sampled_from(["de", "fr", "tr", "zh"]),
)
def test_tokenising_again_changes_nothing_in_any_language(caption, language):
    words = tokenize(caption, language)
    assert tokenize(" ".join(words), language) == words


def test_only_captions_that_the_language_reaches_get_another_key():
    assert tokenizer_revisions(["a café"], "en") == tokenizer_revisions(["a café"]) == []
    assert tokenizer_revisions(["a café"], "fr") == ["fr"]
    assert tokenizer_revisions(["a dog", "狗"]) == ["characters"]


@pytest.mark.parametrize(
    ("captions", "stated", "language"),
    [
        (["A dog runs on the grass with a sign that says 狗."] * 3, None, Language()),
        (GERMAN, None, Language("und")),
        (["Um cão a correr no parque com a bola vermelha perto do rio"] * 3, None, Language("und")),
        (["A kutya a parkban fut egy piros labda után hideg esőben ma"] * 2, None, Language("und")),
        (["man riding horse in field", "Two dogs run through tall weeds"] * 2, None, Language()),
        (GERMAN, "de", Language("de")),
        (["一只小狗在草地上跑。"], None, Language("und", is_by_character=True, has_words=False)),
        (["一只 小狗 在 草地 上 跑"], "zh", Language("zh", is_by_character=True)),
        (["สุนัขสีน้ำตาลกำลังวิ่ง บนสนามหญ้าสีเขียว"], "th", Language("th", is_by_character=True, has_words=False)),
    ],
)
def test_captions_that_are_not_english_are_noticed(captions, stated, language):
    assert language_of(captions, stated) == language


def test_codes_are_read_as_people_type_them():
    assert [language_code(text) for text in ("DE", "pt_BR", "zh-CN", "zh-TW")] == [
        "de",
        "pt",
        "zh",
        "zh-hant",
    ]
    for text, cause in (("German", "two-letter code"), ("jp", "its language is ja")):
        with pytest.raises(ValueError, match=cause):
            language_code(text)
