"""The arithmetic of multi-reference BERTScore (Yi et al., 2020).

Each reference is extended with the wordpieces of the others that say something new. Its score is the
idf-weighted mean of the cosines above a threshold, times their plain mean without stop words.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors import SafetensorError

from trainable.device import choose_device, choose_dtype
from trainable.errors import InputError
from trainable.metrics.bert_settings import LAYER, STOP_WORDS, THRESHOLD
from trainable.metrics.metric import Floats, ratio
from trainable.quiet_transformers import quiet_transformers

_PIECES_A_BATCH = 2048


@dataclass(frozen=True)
class _Embedded:
    """One caption, without [CLS] and [SEP]."""

    pieces: NDArray[np.int64]
    vectors: torch.Tensor  # [pieces, width], of unit length, in half precision to halve the memory


class EmbeddedReferences:
    def __init__(self, folder: Path, references: Sequence[Sequence[str]]) -> None:
        self._folder = folder
        encoder = _Encoder(folder)
        self._is_content = ~encoder.stop_words()
        embedded = encoder.embed(list(chain.from_iterable(references)))
        self._frequency, self._documents = self._count_documents(embedded), len(embedded)
        remaining = iter(embedded)
        self._images = [list(islice(remaining, len(texts))) for texts in references]
        self._extensions = [_extend(captions) for captions in self._images]

    def scores(self, candidates: Sequence[str]) -> Floats:
        """One candidate an image. BERT is loaded anew, so that it holds no GPU memory between trials."""
        embedded = _Encoder(self._folder).embed(candidates)
        frequency = self._frequency + self._count_documents(embedded)
        idf = np.log((self._documents + len(embedded) + 1) / (frequency + 1))
        images = zip(embedded, self._images, self._extensions, strict=True)
        return np.array([self._score(*image, idf) for image in images])

    def _score(
        self, candidate: _Embedded, references: list[_Embedded], extended: NDArray[np.bool_], idf: Floats
    ) -> float:
        pieces = np.concatenate([reference.pieces for reference in references])
        cosines = (_vectors(references) @ candidate.vectors.float().T).numpy()  # [pieces, candidate's]

        def mean_match(cosines: NDArray[np.float32], weights: Floats | NDArray[np.bool_]) -> Floats:
            best = cosines.max(axis=1, initial=0.0).astype(np.float64)
            counted = extended * (weights * (best > THRESHOLD))  # [references, pieces]
            return ratio(counted @ best, counted.sum(axis=1), undefined=0.0)

        content = mean_match(cosines[:, self._is_content[candidate.pieces]], self._is_content[pieces])
        return float(np.mean(mean_match(cosines, idf[pieces]) * content))

    def _count_documents(self, captions: Sequence[_Embedded]) -> NDArray[np.int64]:
        pieces = chain.from_iterable(set(caption.pieces.tolist()) for caption in captions)
        return np.bincount(np.fromiter(pieces, np.int64), minlength=len(self._is_content))


def _vectors(captions: Sequence[_Embedded]) -> torch.Tensor:
    return torch.cat([caption.vectors for caption in captions]).float()


def _extend(references: Sequence[_Embedded]) -> NDArray[np.bool_]:
    """[references, pieces]: a reference's own pieces, and those unlike it and all before their own."""
    vectors = _vectors(references)
    numbers = np.arange(len(references))[:, None]
    source = np.repeat(numbers[:, 0], [len(reference.pieces) for reference in references])  # [pieces]
    is_own = numbers == source
    is_covered = is_own @ ((vectors @ vectors.T).numpy() > THRESHOLD)
    is_new = ~(is_covered & (numbers < source)).any(axis=0)
    return np.asarray(is_own | (is_new & ~is_covered))


class _Encoder:
    """BERT up to the layer that is compared."""

    def __init__(self, folder: Path) -> None:
        self._device = choose_device()
        try:
            with quiet_transformers(), torch.random.fork_rng(devices=[]):
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
                config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
                config.num_hidden_layers = min(config.num_hidden_layers, LAYER)
                model = transformers.AutoModel.from_pretrained(
                    folder, config=config, use_safetensors=True, trust_remote_code=False
                )
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(f"BERTScore cannot load {folder}: {error}. Download it again.") from error
        self._limit = min(config.max_position_embeddings, self._tokenizer.model_max_length)
        self._model = model.to(self._device, choose_dtype(self._device, "auto")).eval()

    def stop_words(self) -> NDArray[np.bool_]:
        """[vocabulary]"""
        vocabulary = self._tokenizer.get_vocab()
        is_stop = np.zeros(max(vocabulary.values()) + 1, bool)
        is_stop[[vocabulary[word] for word in (*STOP_WORDS, ".") if word in vocabulary]] = True
        return is_stop

    @torch.inference_mode()
    def embed(self, captions: Sequence[str]) -> list[_Embedded]:
        """Each distinct caption is run once, in a batch of its own length, so nothing is padded."""
        texts = [text.encode(errors="ignore").decode() for text in captions]  # JSON can hold half an emoji
        encoded = self._tokenizer(texts, truncation=True, max_length=self._limit)["input_ids"]
        by_length = defaultdict(list)
        for ids in dict.fromkeys(map(tuple, encoded)):
            by_length[len(ids)].append(ids)
        embedded = {}
        for length, rows in by_length.items():
            step = max(1, _PIECES_A_BATCH // length)
            for start in range(0, len(rows), step):
                batch = rows[start : start + step]
                states = self._model(torch.tensor(batch, device=self._device)).last_hidden_state
                vectors = torch.nn.functional.normalize(states[:, 1:-1].float(), dim=-1).half().cpu()
                for ids, own in zip(batch, vectors, strict=True):
                    embedded[ids] = _Embedded(np.array(ids[1:-1], np.int64), own)
        return [embedded[tuple(ids)] for ids in encoded]
