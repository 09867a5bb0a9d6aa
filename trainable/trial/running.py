"""One trial from start to scores: train, self-critical, decode, score. Stored stages are skipped."""

import re
import time
import traceback
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from trainable.contracts.samples import Sample
from trainable.errors import DivergedError, InputError, SupersededError
from trainable.plugins.importing import located
from trainable.plugins.isolation import keeping_globals
from trainable.preparation.prepared import read_sequences, read_split
from trainable.registry.registry import Registry
from trainable.settings.definitions import STAGES, Stage, restore
from trainable.trial.job import Job
from trainable.trial.scoring import score_split, write_results
from trainable.workspace.ownership import OwnedStore
from trainable.workspace.paths import captions_path, done_path, results_path, weights_path
from trainable.workspace.provenance import versions
from trainable.workspace.records import Record, read_record, training_key

if TYPE_CHECKING:
    from trainable.training.stages import TrialSetup

OUT_OF_GPU_MEMORY = "The GPU ran out of memory"


@dataclass(frozen=True)
class Update:
    record: Record
    epochs: float = 0.0  # done in the current stage, the unfinished one included


def run_trial(job: Job) -> Generator[Update, None, None]:
    """Yields every few seconds and after each epoch. The last update is finished or failed."""
    trial = _Trial(job)
    record = trial.record
    was_finished = record.state == "finished"
    try:
        with keeping_globals():
            if not was_finished:
                record.state, record.failure, record.traceback, record.ended = "running", None, None, None
                record.write(trial.store)
                yield from trial.train()
            yield from trial.drop_outputs_of_other_weights()
        for split in job.evaluations:
            with keeping_globals():
                trial.decode(split)
                if split in job.sets:
                    write_results(trial.store, record.key, job.evaluations[split])
                score_split(trial.store, job.on(split), split, record, trial.registry)
        record.state, record.ended = "finished", record.ended or time.time()
        record.write(trial.store)
    except SupersededError:
        raise
    except (Exception, SystemExit) as error:
        record = replace(
            record, state="failed", failure=_cause(error), traceback=traceback.format_exc(), ended=time.time()
        )
        if not was_finished:  # a failure on the test split must not undo the validation result
            with suppress(OSError):  # on a full disk the driver still hears of it
                record.write(trial.store)
    yield Update(record)


def _cause(error: BaseException) -> str:
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
        return "The machine ran out of memory. Lower train.batch_size, decode.beam or the model's size."
    if type(error).__name__ == "OutOfMemoryError" or re.search(
        "CUDA error: out of memory|_ALLOC_FAILED", str(error)
    ):
        return f"{OUT_OF_GPU_MEMORY}: {str(error).partition('. GPU ')[0]}"
    is_worded = isinstance(error, DivergedError | InputError)
    return located(error) or (str(error) if is_worded else f"{type(error).__name__}: {error}")


def _version(plugin: dict[str, Any]) -> tuple[str, ...]:
    return plugin["kind"], plugin["name"], plugin["origin"]["code"]


class _Trial:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.store = OwnedStore(job.workspace, job.keys.models[0], job.token)
        self.record = read_record(self.store, job.keys.trial) or Record(job.keys.trial, job.settings)
        self.record.models, self.record.extractor = list(job.keys.models), job.extractor
        self.record.searches = sorted({*self.record.searches, *filter(None, [job.search])})
        self.record.started = self.record.started or time.time()
        self.record.inputs = asdict(job.inputs)
        self.registry = Registry.from_json(job.plugins).allow(self.store)
        # The first copy of each version stays, because it is the one that ran.
        by_version = {_version(each): each for each in reversed([*self.record.plugins, *job.plugins])}
        self.record.plugins = list(reversed(by_version.values()))
        if self.record.scores and not self.record.outputs_of:
            self.record.outputs_of = training_key(self.record.epochs)

    def _setup(self, job: Job) -> "TrialSetup":
        from trainable.device import tune_process  # re-scoring needs no torch
        from trainable.training.stages import TrialSetup

        tune_process()
        return TrialSetup(self.store, restore(job.settings), job.inputs, True, self.registry, job.options)

    def train(self) -> Iterator[Update]:
        from trainable.training.checkpoints import Checkpoints

        record, parent = self.record, None
        record.history = {}
        for stage, key in zip(STAGES, self._job.keys.models, strict=False):
            if not self.store.exists(done_path(key)):
                yield from self._train_stage(stage, key, parent)
            done = self.store.read_json(done_path(key), must_exist=True)
            record.history[stage], record.environment = done["history"], done["environment"]
            record.parameters, record.vocabulary_size = done["parameters"], done["vocabulary_size"]
            Checkpoints(self.store, key).clear()
            parent = key

    def drop_outputs_of_other_weights(self) -> Iterator[Update]:
        """Lost weights may come out differently the second time, and a lost record vouches for nothing."""
        record = self.record
        done = self.store.read_json(done_path(self._job.keys.models[-1]), must_exist=True)
        if record.outputs_of != (current := training_key(done["history"])):
            for name in {*record.scores, *self._job.evaluations.values()}:
                self.store.delete(captions_path(record.key, name))
                self.store.delete(results_path(record.key, name))
            record.scores = {}
            yield from self.train()  # for the new history
        record.outputs_of = current

    def decode(self, split: str) -> None:
        job = self._job.on(split)
        path, inputs = captions_path(self.record.key, job.evaluations[split]), job.inputs
        if self.store.exists(path):
            return
        from trainable.decoding.outputs import generate_outputs

        setup, started = self._setup(job), time.monotonic()
        references = (
            read_sequences(self.store, inputs.sequences[split]) if split in inputs.sequences else None
        )
        model = setup.trained_model(self._job.keys.models[-1])
        outputs = generate_outputs(model, setup.layout, setup.settings, setup.split_loader(split), references)
        self.store.write_json(path, outputs.to_json(read_split(self.store, inputs.splits[split]).ids))
        self.record.decode_seconds += time.monotonic() - started

    def _train_stage(self, stage: Stage, key: str, parent: str | None) -> Iterator[Update]:
        from trainable.contracts.models import check_model
        from trainable.device import describe
        from trainable.training.checkpoints import Checkpoints

        setup, record = self._setup(self._job), self.record
        if (model := self.registry.models[setup.settings.model]).origin:
            loader = setup.split_loader("train")
            has_padding = loader.min_regions < loader.max_regions
            sample = Sample(setup.feature_width, loader.max_regions, has_padding, setup.layout.vocabulary)
            check_model(model, setup.settings, sample)  # its settings or its data may switch a fault on
        training = setup.training(stage, parent, Checkpoints(self.store, key), self._job.checkpoint_seconds)
        history = record.history[stage] = training.position.history
        recorded = 0
        # Reporting at once lets a study deliver a verdict that a crash kept from it.
        for epochs in chain([training.position.epoch], training.run()):
            if len(history) > recorded:
                record.write(self.store)
                recorded = len(history)
            yield Update(record, epochs)
        self.store.write_arrays(weights_path(key), training.named_best_weights())
        hardware = {"device": describe(setup.device), "precision": str(setup.dtype).removeprefix("torch.")}
        done = {
            "history": history,
            "parameters": training.parameters,
            "vocabulary_size": len(setup.layout.vocabulary),
            "environment": hardware | versions(),
        }
        self.store.write_json(done_path(key), done)
