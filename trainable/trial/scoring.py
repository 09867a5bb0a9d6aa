"""Scores a trial's stored captions. A metric that fails costs only its own score."""

import json
from dataclasses import replace

from trainable.credentials import without_credentials
from trainable.errors import SupersededError
from trainable.metrics.inputs import MetricOptions, Outputs
from trainable.preparation.prepared import read_evaluation
from trainable.registry.registry import Registry
from trainable.store import Store
from trainable.trial.job import Job
from trainable.workspace.folders import local_folder
from trainable.workspace.paths import captions_path, results_path, statistics_path
from trainable.workspace.records import Record


def score_split(store: Store, job: Job, split: str, record: Record, registry: Registry) -> None:
    """Add to `record` whichever of the job's scores it lacks."""
    name = job.evaluations[split]
    scores = record.scores.setdefault(name, {})
    wanted = {metric: signature for metric, signature in job.signatures.items() if signature not in scores}
    if not wanted:
        return
    stored = store.read_json(captions_path(record.key, name), must_exist=True)
    outputs, options = Outputs.from_json(stored, job.options.language.code), _options_here(store, job)
    evaluation = read_evaluation(store, job.inputs, split, options.language.code)
    for metric, signature in wanted.items():
        try:
            if registry.metrics[metric].signature(options) != signature:
                raise RuntimeError("its model differs between the driver and this worker")
            statistics = registry.metrics[metric].statistics(evaluation, outputs, options)
        except SupersededError:
            raise
        except Exception as error:
            record.unscored[signature] = without_credentials(str(error)) or type(error).__name__
            continue
        store.write_arrays(statistics_path(record.key, name, signature), statistics)
        scores[signature] = registry.metrics[metric].summarize(statistics)
        record.unscored.pop(signature, None)


def write_results(store: Store, trial: str, evaluation: str) -> None:
    """The stored captions as a test server takes them. COCO's tools match a number only with a number."""
    if not store.exists(path := results_path(trial, evaluation)):
        stored = store.read_json(captions_path(trial, evaluation), must_exist=True)
        results = [
            {"image_id": int(image) if image.isascii() and image.isdigit() else image, "caption": caption}
            for image, caption in zip(stored["image_ids"], Outputs.from_json(stored).best, strict=True)
        ]
        store.write_bytes(path, json.dumps(results).encode())


def _options_here(store: Store, job: Job) -> MetricOptions:
    folders = {source: local_folder(store, folder) for source, folder in job.model_folders.items()}
    return replace(job.options, syntax=replace(job.options.syntax, **folders))  # type: ignore[arg-type]
