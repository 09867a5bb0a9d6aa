"""What holds for every metric."""

import subprocess
import sys

import numpy as np
import pytest

from trainable.errors import InputError
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.registry import HEADLINES, METRICS, headline_of
from trainable.store import Store
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.sources import SyntaxSources

REFERENCES = [["A black cat near a dog."] * 5, ["A red bus.", "a bus near a black cat"], ["a white dog"]]
PLAN = ["DET", "ADJ", "NOUN"]


@pytest.fixture(params=METRICS)
def metric(request):
    return METRICS[request.param]


@pytest.fixture
def options(metric, tiny_parser, tiny_bert):
    pairs = resolve_pairs(["black_cat", "red_bus"])
    options = MetricOptions(SyntaxSources(tiny_parser), pairs, "pos", True, str(tiny_bert))
    try:
        metric.signature(options)
    except InputError as error:
        if metric.name not in ("meteor", "spice"):
            raise
        pytest.skip(str(error))
    return options


def statistics_of(metric, options, captions):
    evaluation = Evaluation(["1", "2", "3"], REFERENCES, ["a black cat", "a dog"])
    flags = [True, False, False]
    outputs = Outputs(captions, [PLAN] * 3, flags, flags, [0, 3, 20], [[0] * 5, [1, 7], [2]])
    return metric.statistics(evaluation, outputs, options)


def test_stored_statistics_give_the_scores_and_weights_repeat_images(metric, options, tmp_path):
    statistics = statistics_of(metric, options, [["a black cat near a dog"], ["a red bus"], ["a cat"]])
    assert {len(values) for values in statistics.values()} == {3}
    Store(tmp_path).write_arrays("statistics.npz", statistics)
    stored = Store(tmp_path).read_arrays("statistics.npz")
    scores = metric.summarize(stored)
    assert scores == metric.summarize(statistics)
    assert {headline_of(key).metric for key in scores} == {metric.name}

    resampled = metric.resample(stored, np.array([[1.0, 1, 1], [1, 2, 0]]))
    repeated = metric.summarize({key: values[[0, 1, 1]] for key, values in stored.items()})
    assert resampled
    for key, values in resampled.items():
        assert values == pytest.approx([scores[key], repeated[key]])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_system_that_says_nothing_gets_finite_scores(metric, options):
    scores = metric.summarize(statistics_of(metric, options, [[""], [], ["."]]))
    assert scores
    assert np.isfinite(list(scores.values())).all()
    if metric.name not in ("faults", "retrieval"):
        assert max(scores.values()) == pytest.approx(0, abs=1e-9)


def test_metrics_apply_only_to_outputs_that_carry_their_input():
    idle = {name for name, metric in METRICS.items() if not metric.applies(MetricOptions())}
    assert idle == {"recall", "retrieval", "tag_accuracy"}
    assert {headline.metric for headline in HEADLINES.values()} == set(METRICS)


def test_signatures_are_stable():
    assert METRICS["bleu"].signature(MetricOptions()) == "bleu|rev:1|tok:ptb-1|reflen:closest"
    assert (
        METRICS["cider"].signature(MetricOptions())
        == "cider|rev:1|tok:ptb-1|variant:D|sigma:6|df:scored-images"
    )


def test_listing_and_checking_metrics_loads_no_heavy_library(tiny_parser, tiny_bert):
    code = f"""
import sys
from pathlib import Path
from trainable.metrics.registry import METRICS
assert "pyarrow" not in sys.modules
from trainable.metrics.inputs import MetricOptions
from trainable.syntax.sources import SyntaxSources
options = MetricOptions(SyntaxSources(Path({str(tiny_parser)!r})), (), "pos", True, {str(tiny_bert)!r})
for name in METRICS.keys() - {{"meteor", "spice"}}:
    METRICS[name].signature(options)
print(*sorted(sys.modules.keys() & {{"torch", "stanza", "transformers", "pandas", "sklearn"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
