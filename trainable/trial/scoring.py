"""Scores a trial's stored captions. A metric that fails costs only its own score."""

from dataclasses import replace
from functools import lru_cache

from trainable.credentials import without_credentials
from trainable.errors import SupersededError
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.registry import METRICS
from trainable.preparation.prepared import read_split
from trainable.store import Store
from trainable.trial.job import Job
from trainable.workspace.folders import local_folder
from trainable.workspace.paths import captions_path, statistics_path
from trainable.workspace.records import Record


def score_split(store: Store, job: Job, split: str, record: Record) -> None:
    """Add to `record` whichever of the job's scores it lacks."""
    name = job.evaluations[split]
    scores = record.scores.setdefault(name, {})
    wanted = {metric: signature for metric, signature in job.signatures.items() if signature not in scores}
    if not wanted:
        return
    stored = store.read_json(captions_path(record.key, name), must_exist=True)
    outputs, options = Outputs.from_json(stored), _options_here(store, job)
    evaluation = _evaluation(store, job.inputs.splits[split], job.inputs.splits["train"])
    for metric, signature in wanted.items():
        try:
            if METRICS[metric].signature(options) != signature:
                raise RuntimeError("its model differs between the driver and this worker")
            statistics = METRICS[metric].statistics(evaluation, outputs, options)
        except SupersededError:
            raise
        except Exception as error:
            record.unscored[signature] = without_credentials(str(error)) or type(error).__name__
            continue
        store.write_arrays(statistics_path(record.key, name, signature), statistics)
        scores[signature] = METRICS[metric].summarize(statistics)
        record.unscored.pop(signature, None)


def _options_here(store: Store, job: Job) -> MetricOptions:
    folders = {source: local_folder(store, folder) for source, folder in job.model_folders.items()}
    return replace(job.options, syntax=replace(job.options.syntax, **folders))  # type: ignore[arg-type]


@lru_cache(maxsize=4)
def _evaluation(store: Store, path: str, training_path: str) -> Evaluation:
    split, training = read_split(store, path), read_split(store, training_path)
    return Evaluation(split.ids, split.captions, [text for texts in training.captions for text in texts])
