import json

import pytest
import torch

from trainable.errors import InputError
from trainable.syntax.annotators.ccg import DepccgSupertagger, StanzaSupertagger
from trainable.syntax.sources import SyntaxSources


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """Writes a random depccg model where the basic one would be downloaded; `biases` favour categories."""
    pytest.importorskip("depccg")
    from depccg.instance_models import MODELS
    from depccg.torch_supertagger import EnglishModel

    monkeypatch.setenv("DEPCCG_HOME", str(tmp_path))

    def write(biases):
        folder = tmp_path / MODELS["en"].name
        folder.mkdir()
        entries = ["*UNKNOWN*", "*START*", "*END*", "a", "cat", "dog"]
        for name in ("words", "prefixes", "suffixes"):
            (folder / f"{name}.txt").write_text("\n".join(entries))
        categories = json.loads(MODELS["en"].config.read_text())["targets"]
        config = {
            **dict.fromkeys(["word_dim", "afix_dim", "hidden_dim", "dep_dim"], 4),
            **dict.fromkeys(["n_words", "n_prefixes", "n_suffixes"], len(entries)),
            "nlayers": 1,
            "targets": {category: index for index, category in enumerate(categories)},
        }
        generator = torch.Generator().manual_seed(0)
        shapes = {name: weight.shape for name, weight in EnglishModel(config).state_dict().items()}
        weights = {name: 0.6 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
        for category, bias in biases.items():
            weights["biaffine_tag.bias"][categories.index(category)] = bias
        torch.save({"language": "en", "config": config, "state_dict": weights}, folder / "tagger_model.pt")

    return write


def test_depccg_gives_the_leaves_of_a_derivation(checkpoint, store):
    checkpoint({"NP[nb]/N": 110, "N": 100})  # word by word, all are determiners, which derives nothing
    tags = SyntaxSources(ccg="depccg").tags("ccg", [["zorp", "wug"], []], store)
    assert tags == [["NP[nb]/N", "N"], []]


def test_without_a_derivation_each_word_gets_its_likeliest_category(checkpoint, capfd):
    checkpoint({"N/N": 100, **dict.fromkeys(["N", "NP"], -100)})
    assert DepccgSupertagger().annotate([["zorp"], ["wug"]]) == [("N/N",), ("N/N",)]
    assert capfd.readouterr() == ("", "")


def test_depccgs_tags_do_not_depend_on_longer_neighbours(checkpoint):
    checkpoint({})
    tagger, short = DepccgSupertagger(), [("a", "cat"), ("dog", "a"), ("zorp", "wug")]
    assert tagger.annotate_batch([*short, ("a", "dog", "a", "cat")])[:3] == tagger.annotate_batch(short)


def test_depccg_without_a_model_says_how_to_get_one(checkpoint):
    with pytest.raises(InputError, match="depccg_en download"):
        SyntaxSources(ccg="depccg").identity("ccg")


def test_a_parser_that_knows_no_supertags_is_refused(real_data):
    with pytest.raises(InputError, match="knows no CCG tags"):
        StanzaSupertagger(real_data / "stanza-ewt-small").annotate([["cat"]])
