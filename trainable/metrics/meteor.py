"""METEOR 1.5 (Denkowski and Lavie, 2014). pycocoevalcap's jar aligns; the scores follow from its counts."""

import os
import select
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import numpy as np
from numpy.typing import NDArray

from trainable.errors import InputError
from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.java import Jvm, java_version, toolkit_file
from trainable.metrics.metric import Floats, Metric, Statistics, ratio
from trainable.text.language import ENGLISH, HOW_TO_STATE, UNSTATED

_JAR = "meteor/meteor-1.5.jar"
# The jar's parameters for each language: alpha, beta, gamma and delta, then the weights of exact, stem,
# synonym and paraphrase matches. pycocoevalcap has synonyms and paraphrases only for English.
_PARAMETERS = {
    "en": (0.85, 0.2, 0.6, 0.75, 1.0, 0.6, 0.8, 0.6),
    "cs": (0.95, 0.2, 0.6, 0.8, 1.0, 0, 0, 0),
    "de": (0.95, 1.0, 0.55, 0.55, 1.0, 0.8, 0, 0),
    "es": (0.65, 1.3, 0.5, 0.8, 1.0, 0.8, 0, 0),
    "fr": (0.9, 1.4, 0.6, 0.65, 1.0, 0.2, 0, 0),
    **dict.fromkeys(
        ["da", "fi", "hu", "it", "nl", "no", "pt", "ro", "ru", "sv", "tr"],
        (0.75, 1.4, 0.7, 0.5, 1.0, 0.5, 0, 0),
    ),
    "other": (0.75, 1.4, 0.7, 0.5, 1.0, 0, 0, 0),
}
# The jar's counts. Each comes as (candidate, reference); a stage has content words, then function words.
_LENGTHS, _FUNCTION_WORDS, _STAGES, _CHUNKS, _MATCHED = slice(2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
_COUNTS = 23


@metric("meteor")
class Meteor(Metric):
    """Its JVM takes seconds to load, so it is started on first use and kept for the life of the process."""

    main = "METEOR"

    def __init__(self, patience_seconds: float = 300) -> None:
        self._patience_seconds = patience_seconds
        self._jvm: Jvm | None = None
        self._language = ENGLISH  # of that JVM
        self._lock = threading.Lock()

    def settings(self, options: MetricOptions) -> dict[str, object]:
        if java_version() is None:
            raise InputError(
                "METEOR needs Java, and there is no working `java` on PATH. Install one, for example with "
                "`apt install default-jre-headless` or `conda install -c conda-forge openjdk`."
            )
        if not toolkit_file(_JAR).is_file():
            raise InputError(f"METEOR needs {toolkit_file(_JAR)}. Reinstall pycocoevalcap.")
        if options.language.code == UNSTATED:
            raise InputError(
                f"METEOR depends on the language, and the captions do not look English. {HOW_TO_STATE}"
            )
        language = _jar_language(options)
        matching = {"norm": "yes"} if language == ENGLISH else {"modules": "+".join(_modules(language))}
        return {"tok": options.tokenizer, "version": "1.5", "language": language, **matching}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        self.settings(options)
        # The tokeniser leaves no line break and parts every `|`, so no caption can break the protocol.
        requests = [
            " ||| ".join(["SCORE", *map(" ".join, references), " ".join(candidate)])
            for candidate, references in zip(outputs.tokens, evaluation.tokens, strict=True)
        ]
        with self._lock:
            if (language := _jar_language(options)) != self._language:
                self.close()
                self._language = language
            try:
                counts = self._align(requests)
            except InputError:  # the JVM may have died while idle, so a new one gets one try
                counts = self._align(requests)
        # A caption that equals its reference is not fragmented at all.
        is_whole = (counts[:, _MATCHED] == counts[:, _LENGTHS]).all(axis=1) & (counts[:, _CHUNKS] == 1)
        counts[is_whole, _CHUNKS] = 0
        if language == ENGLISH:
            return {"counts": counts}
        return {"counts": counts, "parameters": np.tile(_PARAMETERS[language], (len(counts), 1))}

    def resample(self, statistics: Statistics, weights: Floats) -> dict[str, Floats]:
        given = statistics["parameters"][0] if "parameters" in statistics else _PARAMETERS[ENGLISH]
        alpha, beta, gamma, delta, *stage_weights = given
        totals = weights @ statistics["counts"]  # [resamples, 23]
        stages = totals[:, _STAGES].reshape(-1, len(stage_weights), 2, 2)
        matches = np.einsum("rskc,s,k->rc", stages, stage_weights, [delta, 1 - delta])
        function_words = totals[:, _FUNCTION_WORDS]
        lengths = delta * (totals[:, _LENGTHS] - function_words) + (1 - delta) * function_words
        precision, recall = ratio(matches, lengths, undefined=0.0).T
        f_mean = ratio(precision * recall, alpha * precision + (1 - alpha) * recall, undefined=0.0)
        fragmentation = ratio(totals[:, _CHUNKS], totals[:, _MATCHED].mean(axis=1), undefined=0.0)
        return {"METEOR": f_mean * (1 - gamma * fragmentation**beta)}

    def close(self) -> str:
        """End the JVM, if there is one, and return its last complaint."""
        jvm, self._jvm = self._jvm, None
        return jvm.stop() if jvm else ""

    def _align(self, requests: Sequence[str]) -> NDArray[np.int32]:
        try:
            self._jvm = self._jvm or Jvm(toolkit_file(_JAR), _arguments(self._language), heap="2G")
            stdin, stdout = self._jvm.process.stdin, self._jvm.process.stdout
            assert stdin and stdout
            # Writing everything before reading would fill both pipes.
            threading.Thread(target=_send, args=(stdin, requests), daemon=True).start()
            answers = [line.split() for line in self._receive(stdout, len(requests))]
            if len(answers) != len(requests) or any(len(answer) != _COUNTS for answer in answers):
                raise ValueError("its answers are not METEOR's counts")
            return np.array(answers, np.float64).astype(np.int32)
        except (OSError, ValueError) as error:
            raise InputError(f"METEOR's Java process failed: {error}. {self.close()}".strip()) from error
        except BaseException:  # unread answers would be taken for those of the next captions
            self.close()
            raise

    def _receive(self, stdout: IO[bytes], lines: int) -> list[bytes]:
        waiting = select.poll()
        waiting.register(stdout, select.POLLIN)
        received = bytearray()
        while lines > 0:
            if not waiting.poll(self._patience_seconds * 1000):
                raise TimeoutError(f"it gave no answer for {self._patience_seconds:g} seconds")
            if not (chunk := os.read(stdout.fileno(), 1 << 16)):
                raise ChildProcessError("it ended early")
            received += chunk
            lines -= chunk.count(b"\n")
        return bytes(received).splitlines()


def _jar_language(options: MetricOptions) -> str:
    code = {"nb": "no"}.get(options.language.code, options.language.code)
    return code if code in _PARAMETERS else "other"


def _modules(language: str) -> list[str]:
    return ["exact", "stem"][: 1 + bool(_PARAMETERS[language][5])]


def _arguments(language: str) -> list[str]:
    matching = ["-norm"] if language == ENGLISH else ["-m", " ".join(_modules(language))]
    return ["-", "-", "-stdio", "-l", {"cs": "cz"}.get(language, language), *matching]


def _send(stdin: IO[bytes], requests: Sequence[str]) -> None:
    with suppress(OSError, ValueError):  # the reader reports a dead JVM
        stdin.write("".join(f"{request}\n" for request in requests).encode())
        stdin.flush()
