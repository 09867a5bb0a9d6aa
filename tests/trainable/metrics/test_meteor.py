import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from pycocoevalcap.meteor.meteor import Meteor as ToolkitMeteor

from tests.processes import is_alive, wait_for
from trainable.errors import InputError
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.java import java_version
from trainable.metrics.meteor import Meteor
from trainable.metrics.registry import METRICS

needs_java = pytest.mark.skipif(java_version() is None, reason="METEOR needs Java")

REFERENCES = [
    ["a dog runs on the grass", "the puppy is running outside"],
    ["a man rides a bicycle down the street", "a person on a bike"],
    ["two large planes at an airport"],
    ["a cat sleeps on a couch", "a kitten lying on a sofa"],
    ["a bowl of fruit"],
]
CAPTIONS = [
    "a dog runs on the grass",
    "a man riding a bike on a road",
    "big aircraft at the airport",
    "",
    "no",
]
ONE_WORD_MATCHED = "1 1 0 0 1 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 1 1 1"
ANSWER_ALL = f"while read line; do echo {ONE_WORD_MATCHED}; done"


def counts(meteor, references=REFERENCES, captions=CAPTIONS):
    evaluation = Evaluation([str(image) for image in range(len(references))], references)
    return meteor.statistics(evaluation, Outputs([[caption] for caption in captions]), MetricOptions())


@pytest.fixture
def meteor():
    metric = Meteor(patience_seconds=2)
    yield metric
    metric.close()


@needs_java
def test_scores_from_the_counts_equal_the_jars_own():
    candidates = {image: [caption] for image, caption in enumerate(CAPTIONS)}
    corpus, each = ToolkitMeteor().compute_score(dict(enumerate(REFERENCES)), candidates)
    meteor = METRICS["meteor"]
    statistics = counts(meteor)
    assert meteor.summarize(statistics) == {"METEOR": pytest.approx(corpus, abs=1e-9)}
    assert meteor.resample(statistics, np.eye(5))["METEOR"] == pytest.approx(each, abs=1e-9)
    assert each[0] == 1 > each[1] > each[3] == 0


@needs_java
def test_line_breaks_and_separators_in_captions_shift_nothing():
    meteor = METRICS["meteor"]
    references = [["a dog\nruns"], ["a cat ||| a bird"], ["..."], ["собака бежит"], ["a red bus"]]
    captions = ["a\r\ndog\u2028runs", "a cat ||| a bird", "a bird", "кошка стоит", "a red bus"]
    scores = meteor.resample(counts(meteor, references, captions), np.eye(5))["METEOR"]
    assert scores == pytest.approx([1, 1, 0, 0, 1])


def test_one_jvm_serves_every_trial_even_after_its_thread_ends(meteor, fake_java, tmp_path):
    fake_java(f"echo $$ >> {tmp_path}/starts; {ANSWER_ALL}")
    trial = threading.Thread(target=counts, args=(meteor,))
    trial.start()
    trial.join()
    many = counts(meteor, [["a dog " * 20]] * 3000, ["dog"] * 3000)  # more than both pipes hold
    assert many["counts"].shape == (3000, 23)
    assert len((tmp_path / "starts").read_text().split()) == 1


def test_a_dead_jvm_is_replaced(meteor, fake_java, tmp_path):
    fake_java(f"echo $$ > {tmp_path}/pid; {ANSWER_ALL}")
    counts(meteor)
    psutil.Process(int((tmp_path / "pid").read_text())).kill()
    assert meteor.summarize(counts(meteor)) == {"METEOR": 1.0}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo OutOfMemoryError >&2; exit 1", "ended early. OutOfMemoryError"),
        (f"read line; echo {ONE_WORD_MATCHED}", "ended early"),
        ("exec sleep 60", "no answer for 2 seconds"),
        (f"echo a warning; {ANSWER_ALL}", "not METEOR's counts"),
    ],
)
def test_a_failing_jvm_is_an_error_and_never_a_score(meteor, fake_java, body, message):
    fake_java(body)
    with pytest.raises(InputError, match=message):
        counts(meteor)


def test_missing_java_is_announced_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"METEOR needs Java.*default-jre"):
        Meteor().signature(MetricOptions())


def test_the_jvm_dies_with_a_killed_parent(fake_java):
    fake_java("exec sleep 60")  # deaf to the end of its input, as SPICE is
    code = (
        "from pathlib import Path; from trainable.metrics.java import Jvm;"
        "jvm = Jvm(Path('any.jar'), [], '1G'); print(jvm.process.pid, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        jvm = psutil.Process(int(parent.stdout.readline()))
        assert is_alive(jvm)
        parent.kill()
    wait_for(lambda: not is_alive(jvm), seconds=20)
