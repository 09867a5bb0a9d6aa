from trainable.metrics.inputs import MetricOptions
from trainable.syntax.sources import SyntaxSources


def test_only_a_plan_that_is_right_throughout_counts(score, tiny_parser):
    captions = [["a black cat"], ["a red bus"], ["a dog"], [""]]
    tags = [["DET", "ADJ", "NOUN"], ["DET", "NOUN", "NOUN"], ["DET", "NOUN", "ADP"], []]
    options = MetricOptions(SyntaxSources(tiny_parser), tag_set="pos")
    assert score("tag_accuracy", [["a"]] * 4, captions, options, tags=tags) == {"Tag_accuracy": 1 / 4}


def test_idle_tags_need_no_parser(score, tmp_path):
    options = MetricOptions(SyntaxSources(tmp_path), tag_set="idle")
    scores = score("tag_accuracy", [["a"]] * 2, [["a dog"]] * 2, options, tags=[["IDLE"] * 2, ["IDLE"]])
    assert scores == {"Tag_accuracy": 1 / 2}
