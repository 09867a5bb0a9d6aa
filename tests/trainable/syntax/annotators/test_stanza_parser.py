import logging
import random
import shutil
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch

from trainable.errors import InputError
from trainable.syntax.annotators import model_files
from trainable.syntax.annotators.stanza_parser import Parser
from trainable.syntax.sentence import EMPTY

CAT = ["a", "black", "cat", "lies", "beside", "a", "tree"]


def test_empty_and_repeated_sentences_keep_their_places(grammar_model, parsed):
    expected = parsed(
        "a/DET/3/det black/ADJ/3/amod cat/NOUN/4/nsubj lies=lie/VERB/0/root "
        "beside/ADP/7/case a/DET/7/det tree/NOUN/4/obl"
    )
    first, empty, odd, again = Parser(grammar_model).annotate([CAT, [], ["<unk>", "_", "#"], CAT])
    assert (first, empty) == (expected, EMPTY)
    assert odd.words == odd.lemmas == ("<unk>", "_", "#")
    assert again is first


def test_a_sentence_is_parsed_once(grammar_model):
    parser = Parser(grammar_model)
    assert parser.annotate([CAT])[0] is parser.annotate([["cat"], CAT])[1]


def test_parsing_is_silent_offline_and_leaves_random_state_alone(grammar_model, capfd, caplog, monkeypatch):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("opened a connection"))
    monkeypatch.setattr("socket.getaddrinfo", lambda *_: pytest.fail("looked up a host"))
    before = state()
    Parser(grammar_model).annotate([CAT])
    assert state() == before
    assert capfd.readouterr() == ("", "")
    logging.getLogger("mine").warning("still heard")
    assert caplog.messages == ["still heard"]


def test_missing_released_models_are_explained_on_first_use(tmp_path, monkeypatch):
    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(tmp_path))
    parser = Parser(None)
    assert parser.annotate([[]]) == [EMPTY]
    with pytest.raises(InputError, match=r"stanza\.download\('en'\).*data\.parser"):
        parser.annotate([CAT])


def test_the_default_folder_is_stanzas_own():
    from stanza.resources.common import DEFAULT_MODEL_DIR

    assert str(model_files.released_folder()) == DEFAULT_MODEL_DIR


@pytest.mark.parametrize("processor", model_files.PARSER_PROCESSORS)
def test_a_model_holding_python_objects_is_not_unpickled(grammar_model, tmp_path, processor):
    folder = shutil.copytree(grammar_model, tmp_path / "model")
    (file,) = (folder / "en" / processor).iterdir()
    torch.save({**torch.load(file, weights_only=True), "extra": Fraction(1, 3)}, file)
    with pytest.raises(InputError, match="holds Python objects"):
        Parser(folder).annotate([CAT])


@pytest.mark.parametrize("kept", [0, 1000])
def test_a_model_cut_short_is_reported(grammar_model, tmp_path, kept):
    folder = shutil.copytree(grammar_model, tmp_path / "model")
    (file,) = (folder / "en" / "pos").iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        Parser(folder).annotate([CAT])


def test_an_endless_caption_is_refused_before_any_model_loads(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "stanza", None)
    with pytest.raises(InputError, match="251 words"):
        Parser(tmp_path).annotate([["cat"] * 251])
