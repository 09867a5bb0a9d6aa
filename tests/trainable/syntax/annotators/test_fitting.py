import random

import pytest
import torch

from trainable.corpus.demo import fit_demo_parser
from trainable.errors import InputError
from trainable.syntax.annotators import model_files
from trainable.syntax.annotators.fitting import fit_tagger
from trainable.syntax.annotators.tagged_corpus import read_tagged_corpus
from trainable.syntax.conllu import read_conllu
from trainable.syntax.sources import SyntaxSources


def test_a_tagger_fitted_on_two_columns_serves_as_a_ccg_source(grammar_file, tmp_path):
    sentences = (
        "".join(f"{token.form}\t{token.ccg}\n" for token in tokens) for tokens in read_conllu(grammar_file)
    )
    (tmp_path / "corpus.tsv").write_text("\n".join(sentences))
    assert fit_tagger(tmp_path / "corpus.tsv", tmp_path / "tagger") > 0.9
    words = ["a", "man", "is", "eating", "a", "carrot", "in", "the", "park"]
    (tags,) = SyntaxSources(ccg=tmp_path / "tagger").tag_generated("ccg", [words])
    assert tags[:4] == ["NP[nb]/N", "N", r"(S[dcl]\NP)/(S[ng]\NP)", r"(S[ng]\NP)/NP"]


def test_fitting_is_silent_repeatable_and_leaves_random_state_alone(grammar_model, tmp_path, capfd):
    before = random.getstate(), torch.get_rng_state().tolist(), torch.get_num_threads()
    fit_demo_parser(tmp_path)
    assert (random.getstate(), torch.get_rng_state().tolist(), torch.get_num_threads()) == before
    assert capfd.readouterr() == ("", "")
    for ours, earlier in zip(*map(model_files.parser_files, (tmp_path, grammar_model)), strict=True):
        assert ours.read_bytes() == earlier.read_bytes(), ours


@pytest.mark.parametrize(
    "text",
    [
        "Two\tN/N\nCats\tN\n.\t.\n\n3\tN\n",
        "\ufeff# mine\r\nTwo  N/N \r\nCats N\r\n\t\r\n\r\n3 N",
        '"Two"\t"N/N"\n"Cats"\t"N"\n\n"3"\t"N"\n',
        "word\ttag\nTwo\tN/N\nCats\tN\n\n3\tN\n",
        "1 Two _ _ _ Ccg=N/N _ _ _ _\n2 Cats _ _ _ _ _ _ _ Ccg=N\n3 . _ _ _ _ _ _ _ _\n\n"
        "1 3 _ _ _ Ccg=N _ _ _ _",
    ],
)
def test_a_corpus_is_read_as_captions_are_tokenised(tmp_path, text):
    (tmp_path / "corpus").write_bytes(text.encode())
    read = [
        [(token.form, token.ccg) for token in tokens] for tokens in read_tagged_corpus(tmp_path / "corpus")
    ]
    assert read == [[("two", "N/N"), ("cats", "N")], [("3", "N")]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tN\ncat\n", "line 2: expected a word and its tag"),
        ("a\tN|N\n", "line 1: 'N.N' is not a CCG category"),
        ("N\tcat\n", "line 1: 'cat' is not a CCG category"),
        ("1 cat cat NOUN _ _ 0 root _ _\n", "line 1: 'cat' has no CCG tag"),
        ("cat\tN\n\n" * 50, "1 distinct sentences"),
        ("cat\tN\n" * 300, "300 words"),
    ],
)
def test_a_faulty_corpus_is_refused_and_nothing_is_written(tmp_path, text, message):
    (tmp_path / "corpus").write_text(text)
    with pytest.raises(InputError, match=message):
        fit_tagger(tmp_path / "corpus", tmp_path / "tagger")
    assert not (tmp_path / "tagger").exists()


def test_an_existing_model_is_never_overwritten(grammar_file, grammar_model):
    with pytest.raises(InputError, match="already exists"):
        fit_tagger(grammar_file, grammar_model)
