"""Multi-reference BERTScore (Yi et al., 2020): its model's files and its signature. No torch is imported."""

from contextlib import suppress
from pathlib import Path

from trainable.errors import InputError
from trainable.metrics.bert_settings import LAYER, THRESHOLD
from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Metric, Statistics

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"  # no other format: `.bin` weights are pickles
_VOCABULARIES = ("tokenizer.json", "vocab.txt")
_FILES = (_CONFIG, _WEIGHTS, *_VOCABULARIES, "tokenizer_config.json")


@metric("bertscore")
class BertScore(Metric):
    def fetch(self, options: MetricOptions) -> None:
        from huggingface_hub import snapshot_download

        model = options.bertscore_model
        if _find(model) is None and not Path(model).expanduser().exists():
            with suppress(Exception):  # the hub's client has no one class for its failures
                snapshot_download(model, allow_patterns=list(_FILES))

    def settings(self, options: MetricOptions) -> dict[str, object]:
        from trainable.workspace.digests import digest_files

        if options.bertscore_model == MetricOptions.bertscore_model:
            options.language.require_english("BERTScore's default model", "Set data.bertscore_model.")
        folder = _folder(options.bertscore_model)
        digest = digest_files([folder / name for name in _FILES if (folder / name).is_file()])
        return {"model": digest, "layer": LAYER, "threshold": THRESHOLD, "stopwords": "sklearn"}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        from trainable.metrics.bert_matching import EmbeddedReferences

        references = evaluation.prepared(
            self.signature(options),
            lambda: EmbeddedReferences(_folder(options.bertscore_model), evaluation.references),
        )
        return {"BERTScore": references.scores(outputs.best)}


def _folder(model: str) -> Path:
    folder = _find(model)
    if folder is None:
        raise InputError(
            f"BERTScore needs {model}, which is neither in the Hugging Face cache nor a folder with "
            f"{_CONFIG}, {_WEIGHTS} and {_VOCABULARIES[0]}. `capsweep run` and `capsweep score` download it "
            f"when they can reach the hub; or run: hf download {model} {' '.join(_FILES)}"
        )
    return folder


def _find(model: str) -> Path | None:
    """The folder that holds the whole model. It never touches the network."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        from huggingface_hub import try_to_load_from_cache

        try:
            config = try_to_load_from_cache(model, _CONFIG)
        except ValueError:  # not a hub name
            return None
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
    present = {name for name in _FILES if (folder / name).is_file()}
    return folder if present >= {_CONFIG, _WEIGHTS} and present & set(_VOCABULARIES) else None
