import math
import shutil

import pytest
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from transformers import AutoModel, AutoTokenizer

from trainable.errors import InputError
from trainable.metrics import bert_matching
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.registry import METRICS

BERTSCORE = METRICS["bertscore"]
REFERENCES = [
    ["A black cat sleeps.", "The white dog runs on grass.", "Cats near a street", "a red bus"],
    ["A red bus on the street.", "a bus"],
    ["dogs run near the white cat"],
]
CAPTIONS = ["a black dog sleeps on grass", "the white bus", "a dog runs"]


def statistics(folder, captions, evaluation=None):
    evaluation = evaluation or Evaluation(["0", "1", "2"], REFERENCES)
    outputs = Outputs([[caption] for caption in captions])
    return BERTSCORE.statistics(evaluation, outputs, MetricOptions(bertscore_model=str(folder)))["BERTScore"]


@torch.no_grad()
def by_definition(folder):
    """One sentence and one wordpiece at a time, through the whole model."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    documents = [set(tokenizer.tokenize(text)) for texts in [*REFERENCES, CAPTIONS] for text in texts]

    def embed(text):
        states = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[8]
        return list(
            zip(tokenizer.tokenize(text), torch.nn.functional.normalize(states[0, 1:-1]), strict=True)
        )

    def best(vector, sentence):
        return max((float(vector @ other) for _, other in sentence), default=0)

    def idf(piece):
        return math.log((len(documents) + 1) / (sum(piece in document for document in documents) + 1))

    def content(sentence):
        return [entry for entry in sentence if entry[0] not in {*ENGLISH_STOP_WORDS, "."}]

    def mean_match(reference, candidate, weigh):
        kept = [(weigh(piece), cosine) for piece, own in reference if (cosine := best(own, candidate)) > 0.4]
        return sum(w * cosine for w, cosine in kept) / sum(w for w, _ in kept) if kept else 0

    scores, extras = [], 0
    for texts, caption in zip(REFERENCES, CAPTIONS, strict=True):
        references, candidate, products = [embed(text) for text in texts], embed(caption), []
        for own in references:
            extended = list(own)
            for place, other in enumerate(references):
                known = [entry for sentence in [own, *references[:place]] for entry in sentence]
                extended += [entry for entry in other if best(entry[1], known) <= 0.4]
            extras += len(extended) - len(own)
            plain = mean_match(content(extended), content(candidate), lambda piece: 1)
            products.append(mean_match(extended, candidate, idf) * plain)
        scores.append(sum(products) / len(products))
    assert extras > 0
    return scores


def test_batched_scores_follow_the_definition(tiny_bert, monkeypatch):
    monkeypatch.setattr(bert_matching, "choose_dtype", lambda *_: torch.float32)
    expected = by_definition(tiny_bert)
    assert min(expected) > 0
    assert statistics(tiny_bert, CAPTIONS) == pytest.approx(expected, abs=1e-3)


def test_exact_empty_overlong_and_broken_captions_all_score(tiny_bert, capfd):
    scores = statistics(tiny_bert, ["", "a bus " * 100, REFERENCES[2][0] + "\ud83d"])
    assert scores[0] == 0 < scores[1] < 1
    assert scores[2] == pytest.approx(1, abs=5e-3)
    assert capfd.readouterr() == ("", "")


def test_references_are_embedded_once_and_no_system_affects_the_next(tiny_bert, monkeypatch):
    sizes, embed = [], bert_matching._Encoder.embed
    monkeypatch.setattr(
        bert_matching._Encoder, "embed", lambda self, texts: sizes.append(len(texts)) or embed(self, texts)
    )
    evaluation = Evaluation(["0", "1", "2"], REFERENCES)
    statistics(tiny_bert, ["a cat"] * 3, evaluation)
    second = statistics(tiny_bert, CAPTIONS, evaluation)
    assert sizes == [7, 3, 3]
    assert second.tolist() == statistics(tiny_bert, CAPTIONS).tolist()


def test_the_signature_follows_the_weights_and_not_their_place(tiny_bert, tmp_path):
    copy = shutil.copytree(tiny_bert, tmp_path / "copy")
    original, moved = (MetricOptions(bertscore_model=str(folder)) for folder in (tiny_bert, copy))
    assert BERTSCORE.signature(moved) == BERTSCORE.signature(original)
    (copy / "model.safetensors").write_bytes(b"cut short")
    assert BERTSCORE.signature(moved) != BERTSCORE.signature(original)
    with pytest.raises(InputError, match="cannot load"):
        statistics(copy, CAPTIONS)


@pytest.mark.parametrize("model", ["nobody/no-model", "/no/such/folder"])
def test_a_model_that_cannot_be_fetched_is_announced(model, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    options = MetricOptions(bertscore_model=model)
    BERTSCORE.fetch(options)
    with pytest.raises(InputError, match=f"BERTScore needs {model}"):
        BERTSCORE.signature(options)
