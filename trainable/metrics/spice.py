"""SPICE (Anderson et al., 2016) through pycocoevalcap's jar.

pycocoevalcap's Python wrapper is not used: constructing it starts a download, and it writes into its package.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from trainable.errors import InputError
from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.java import Jvm, java_version, toolkit_file
from trainable.metrics.metric import Metric, Statistics

_JAR = "spice/spice-1.0.jar"
_CORENLP_JARS = ("spice/lib/stanford-corenlp-3.6.0.jar", "spice/lib/stanford-corenlp-3.6.0-models.jar")
_LAST_JAVA = 14  # the jar writes its results with Java's JavaScript engine, which 15 removed
_CATEGORIES = {
    "All": "SPICE",
    "Color": "SPICE/colour",
    "Attribute": "SPICE/attribute",
    "Object": "SPICE/object",
    "Relation": "SPICE/relation",
    "Cardinality": "SPICE/count",
    "Size": "SPICE/size",
}


@metric("spice")
class Spice(Metric):
    def __init__(self, patience_seconds: float = 600, patience_seconds_per_caption: float = 1) -> None:
        self._patience_seconds = patience_seconds
        self._patience_seconds_per_caption = patience_seconds_per_caption

    def settings(self, options: MetricOptions) -> dict[str, object]:
        options.language.require_english("SPICE")
        problems = []
        if not all(toolkit_file(jar).is_file() for jar in _CORENLP_JARS):
            problems.append(
                f"CoreNLP 3.6.0's two jars in {toolkit_file(_CORENLP_JARS[0]).parent} "
                "(`python -m pycocoevalcap.spice.get_stanford_models` downloads them)"
            )
        version = java_version()
        if version is None or version > _LAST_JAVA:
            found = f"Java {version}" if version else "none"
            problems.append(
                f"Java 8 as `java` on PATH, where there is {found} (`conda install -c conda-forge openjdk=8`)"
            )
        if problems:
            raise InputError(f"SPICE needs {', and '.join(problems)}.")
        return {"tok": options.tokenizer, "version": "1.0", "corenlp": "3.6.0"}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        self.settings(options)
        pairs = enumerate(zip(outputs.tokens, evaluation.tokens, strict=True))
        request = [
            {
                "image_id": image,
                "test": " ".join(candidate),
                "refs": [" ".join(words) for words in references],
            }
            for image, (candidate, references) in pairs
        ]
        captions = len(request) + sum(map(len, evaluation.tokens))
        with tempfile.TemporaryDirectory() as scratch:
            sent, answered = Path(scratch) / "captions.json", Path(scratch) / "scores.json"
            sent.write_text(json.dumps(request))
            patience = self._patience_seconds + self._patience_seconds_per_caption * captions
            _run([str(sent), "-cache", str(_parse_cache()), "-out", str(answered)], patience)
            try:
                return _read_scores(answered, len(request))
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise InputError(f"SPICE's output is incomplete or unreadable: {error!r}.") from error


def _parse_cache() -> Path:
    """The jar keeps its parses here, so references are parsed once on each machine."""
    from trainable.store import node_cache

    folder = node_cache().resolve() / "spice"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _run(arguments: list[str], patience_seconds: float) -> None:
    jvm = Jvm(toolkit_file(_JAR), [*arguments, "-subset", "-silent"], heap="8G")
    try:
        jvm.process.communicate(timeout=patience_seconds)
        failure = f"ended with status {jvm.process.returncode}" if jvm.process.returncode else ""
    except subprocess.TimeoutExpired:
        failure = f"did not finish in {patience_seconds:g} seconds"
    finally:
        complaint = jvm.stop()
    if failure:
        raise InputError(f"SPICE's Java process {failure}. {complaint}".strip())


def _read_scores(path: Path, images: int) -> Statistics:
    """F-scores. One is null, and here NaN, where the image's references have no tuple of that kind."""
    scores = {int(item["image_id"]): item["scores"] for item in json.loads(path.read_bytes())}
    statistics = {
        key: np.array([scores[image][category]["f"] for image in range(images)], np.float64)
        for category, key in _CATEGORIES.items()
    }
    return {key: values for key, values in statistics.items() if key == "SPICE" or not np.isnan(values).all()}
