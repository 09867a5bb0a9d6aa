import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboards.tracking.names import metric_name, run_name
from search_spaces.plan.labels import differing
from trainable.credentials import without_credentials


def test_a_name_holds_only_the_settings_that_differ():
    common = {"size": "tiny", "seed": 0, "train.lr": 0.001}
    trials = [
        common | {"model": "butd", "planning": "standard", "vocab": "word"},
        common | {"model": "butr", "planning": "interleave", "tags": "pos", "vocab": 1000}
        | {"gradnorm.alpha": 1.234567},
    ]  # fmt: skip
    names = differing(["model", "planning", "tags", "vocab", "seed", "gradnorm.alpha"], trials)
    assert [run_name(trial, names) for trial in trials] == [
        "butd standard word",
        "butr interleave pos vocab=1000 alpha=1.235",
    ]


def test_a_setting_outside_the_axes_is_named_only_to_tell_trials_apart():
    trials = [
        {"model": model, "net.width": width, "train.lr": lr}
        for model, width in (("butd", 1000), ("ort", 512))
        for lr in (0.1, 0.2)
    ]
    assert differing(["model"], trials) == ["model", "train.lr"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("val/Bleu_4", "val/Bleu_4"),
        ("val/Recall@5/red (dog)", "val/Recall_at_5/red _dog_"),
        ("a//../b", "a/_/_/b"),
    ],
)
def test_metric_names_stay_recognisable(ours, theirs):
    assert metric_name(ours) == theirs


@given(st.text(max_size=300) | st.text("/. @a", max_size=300))
def test_mlflow_accepts_every_metric_name(no_telemetry, name):
    from mlflow.utils.validation import _validate_metric

    _validate_metric(metric_name(name), 1.0, 0, 0)
    assert 0 < len(metric_name(name)) <= 250


@pytest.fixture(scope="module")
def no_telemetry():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        yield


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("postgresql://ann:p@ss/w?rd@db/mlflow", "postgresql://db/mlflow"),
        ("cannot read 's3://KEY:SECRET@bucket/a?region=x' now", "cannot read 's3://bucket/a' now"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dx", "mssql+pyodbc:///"),
        ("Is Recall@5 missing? See http://host/a", "Is Recall@5 missing? See http://host/a"),
    ],
)
def test_credentials_are_dropped_from_uris(text, safe):
    assert without_credentials(text) == safe
