import os
from itertools import product

import pytest

from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.registry import METRICS
from trainable.syntax.annotators.fitting import fit_tiny_parser
from trainable.syntax.conllu import Token

BERT_WORDS = "a the on near . black white red cat dog bus grass street sleep run ##s"


@pytest.fixture
def score():
    """The summary of a metric for references and n-best lists."""

    def summary(name, references, captions, options=None, training=None, **outputs):
        evaluation = Evaluation([str(image) for image in range(len(references))], references, training)
        metric = METRICS[name]
        statistics = metric.statistics(evaluation, Outputs(captions, **outputs), options or MetricOptions())
        return metric.summarize(statistics)

    return summary


@pytest.fixture(scope="session")
def tiny_parser(tmp_path_factory):
    """Stanza, fitted on "a [colour] thing [near a [colour] thing]"."""

    def phrase(colour, noun, start, head, label):
        place = start + (3 if colour else 2)
        words = [("a", "DET", place, "det"), (colour, "ADJ", place, "amod"), (noun, "NOUN", head, label)]
        return [word for word in words if word[0]]

    things = list(product(["", "black", "white", "red"], ["cat", "kitten", "dog", "bus"]))
    sentences = [phrase(*thing, 0, 0, "root") for thing in things] * 8
    for first, second in product(things, repeat=2):
        left = phrase(*first, 0, 0, "root")
        right = phrase(*second, len(left) + 1, len(left), "nmod")
        sentences.append([*left, ("near", "ADP", len(left) + 1 + len(right), "case"), *right])
    tokens = [
        [
            Token(form=form, lemma=form, upos=upos, head=head, deprel=label)
            for form, upos, head, label in words
        ]
        for words in sentences
    ]
    folder = tmp_path_factory.mktemp("parser") / "model"
    fit_tiny_parser(tokens, folder)
    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """Ten layers of random weights, so that there are some above the eighth."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *BERT_WORDS.split()]
    BertTokenizer(vocab={word: number for number, word in enumerate(vocabulary)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        num_hidden_layers=10,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=32,
        initializer_range=0.1,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Puts a shell script first on PATH as `java`."""

    def install(body, version="1.8.0_472"):
        program = tmp_path / "bin" / "java"
        program.parent.mkdir()
        announce = f"""[ "$1" = -version ] && echo 'openjdk version "{version}"' >&2 && exit"""
        program.write_text(f"#!/bin/sh\n{announce}\n{body}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")

    return install
