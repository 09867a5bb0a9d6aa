import pytest

from trainable.corpus.demo import write_demo
from trainable.store import Store
from trainable.syntax.conllu import read_conllu
from trainable.syntax.sentence import Sentence


@pytest.fixture(scope="session")
def grammar_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grammar")
    write_demo(folder, 60)
    return folder / "annotations.conllu"


@pytest.fixture(scope="session")
def grammar_words(grammar_file):
    return [[token.form for token in tokens] for tokens in read_conllu(grammar_file)]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "workspace")


@pytest.fixture(scope="session")
def parsed():
    """Builds a Sentence from words written as word/UPOS/head/deprel, or word=lemma/UPOS/head/deprel."""

    def build(text):
        forms, upos, heads, deprels = zip(*(word.split("/") for word in text.split()), strict=True)
        words = tuple(form.split("=")[0] for form in forms)
        lemmas = tuple(form.split("=")[-1] for form in forms)
        return Sentence(words, lemmas, upos, tuple(map(int, heads)), deprels)

    return build
