"""What is sent to SPICE's jar and how its answer is read. A script plays the jar, which needs CoreNLP."""

import json

import pytest

from trainable.errors import InputError
from trainable.metrics import spice
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs

EVALUATION = Evaluation(["b", "a"], [["A red bus.", "Two\nbuses"], ["A dog's bed"]])
OUTPUTS = Outputs([["A bus!", "second"], [""]])


def scores(**given):
    categories = ("All", "Object", "Attribute", "Relation", "Color", "Cardinality", "Size")
    return {category: {"f": given.get(category), "pr": 0.9, "re": 0.9} for category in categories}


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(spice, "toolkit_file", lambda path: tmp_path / path)
    (tmp_path / "spice/lib").mkdir(parents=True)
    for name in ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar"):
        (tmp_path / "spice/lib" / name).touch()
    return tmp_path


def answering(package, answer):
    (package / "answer.json").write_text(json.dumps(answer))
    return f"""echo "$@" > {package}/command
    while [ $# -gt 0 ]; do
        case $1 in -jar) cp "$3" {package}/request.json;; -out) cp {package}/answer.json "$2";; esac; shift
    done"""


def test_tokenised_captions_go_in_and_the_breakdown_comes_out(package, fake_java):
    second = scores(All=0.1, Object=0.2, Attribute=0.0, Relation=0.3)
    first = scores(All=0.5, Object=0.6, Attribute=0.5, Color=0.7, Cardinality=0.8)
    fake_java(answering(package, [{"image_id": 1, "scores": second}, {"image_id": 0, "scores": first}]))
    statistics = spice.Spice().statistics(EVALUATION, OUTPUTS, MetricOptions())
    assert json.loads((package / "request.json").read_text()) == [
        {"image_id": 0, "test": "a bus", "refs": ["a red bus", "two buses"]},
        {"image_id": 1, "test": "", "refs": ["a dog 's bed"]},
    ]
    assert {"-Xmx8G", "-cache", "-subset", "-silent"} <= set((package / "command").read_text().split())
    assert statistics["SPICE"].tolist() == [0.5, 0.1]
    assert spice.Spice().summarize(statistics) == pytest.approx(
        {
            "SPICE": 0.3,
            "SPICE/object": 0.4,
            "SPICE/attribute": 0.25,
            "SPICE/relation": 0.3,
            "SPICE/colour": 0.7,
            "SPICE/count": 0.8,
        }
    )


def test_an_answer_that_skips_an_image_is_refused(package, fake_java):
    fake_java(answering(package, [{"image_id": 0, "scores": scores(All=0.5)}]))
    with pytest.raises(InputError, match="incomplete"):
        spice.Spice().statistics(EVALUATION, OUTPUTS, MetricOptions())


@pytest.mark.parametrize(
    ("body", "message"),
    [("echo NoClassDefFound >&2; exit 3", "status 3. NoClassDefFound"), ("exec sleep 60", "did not finish")],
)
def test_a_failure_shows_its_cause(package, fake_java, body, message):
    fake_java(body)
    with pytest.raises(InputError, match=message):
        spice.Spice(2, 0).statistics(EVALUATION, OUTPUTS, MetricOptions())


def test_missing_jars_and_a_new_java_are_both_explained_and_nothing_is_downloaded(package, fake_java):
    fake_java("exit 1", version="17.0.15")
    (package / "spice/lib/stanford-corenlp-3.6.0-models.jar").unlink()
    spice.Spice().fetch(MetricOptions())
    with pytest.raises(InputError, match=r"get_stanford_models.*Java 8.*there is Java 17"):
        spice.Spice().signature(MetricOptions())
    assert [jar.name for jar in (package / "spice/lib").iterdir()] == ["stanford-corenlp-3.6.0.jar"]
