"""Reference n-grams, counted once and matched against any number of candidates with array operations.

An n-gram is known by a 62-bit hash. Among COCO's few million, two collide with odds of one in a million.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

ORDERS = 4
Words = Sequence[str]
Integers = NDArray[np.integer[Any]]
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C13)
_ORDER_SHIFT = 62  # the top two bits hold the order, so that sorted hashes are grouped by it


class _WordCodes(dict[str, int]):
    def __missing__(self, word: str) -> int:
        # Python's own hash differs between processes, and so would the last bits of every sum.
        digest = hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest()
        self[word] = code = int.from_bytes(digest)
        return code

    def of(self, captions: Sequence[Words]) -> tuple[NDArray[np.uint64], Integers]:
        """The codes of all words, end to end, and each caption's length."""
        lengths = np.fromiter(map(len, captions), np.int64, len(captions))
        words = chain.from_iterable(captions)
        return np.fromiter(map(self.__getitem__, words), np.uint64, int(lengths.sum())), lengths


@dataclass(frozen=True)
class Matches:
    """One row for each distinct n-gram of each candidate, and one hit for each reference that shares it."""

    lengths: Integers  # [candidates]
    candidate: Integers  # [rows]
    order: Integers  # [rows], 0 for unigrams
    count: Integers  # [rows]
    frequency: Integers  # [rows], images whose references hold the n-gram
    hit_row: Integers  # [hits]
    hit_reference: Integers  # [hits]
    hit_count: Integers  # [hits], occurrences in that reference


class ReferenceNgrams:
    """`references` is image -> caption -> words. Captions are numbered through, image by image."""

    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        self.per_image = np.fromiter(map(len, references), np.int64, len(references))
        if not len(references) or not self.per_image.all():
            raise ValueError("Scoring needs at least one image, and a reference for each.")
        self.first = np.cumsum(self.per_image) - self.per_image  # [images]
        self._codes = _WordCodes()
        codes, self.lengths = self._codes.of(list(chain.from_iterable(references)))
        total = len(self.lengths)
        image_of = np.repeat(np.arange(len(references), dtype=np.int32), self.per_image)

        # An entry is n-gram × total + reference, sorted: one image's entries for an n-gram are adjacent.
        room = sum(int(np.maximum(self.lengths - order, 0).sum()) for order in range(ORDERS))
        entries = np.empty(room, np.int64)
        counts = np.empty(room, np.min_scalar_type(int(self.lengths.max())))
        self.norms = np.empty((total, ORDERS))  # of each reference's tf-idf vectors
        hashes, frequencies = [], []
        filled = known = 0
        for order in range(ORDERS):  # one at a time, to bound the memory
            distinct, ngram, reference, count = _count(*_hash(codes, self.lengths, [order]), total)
            is_first_of_image = _starts(ngram) | _starts(image_of[reference])
            frequency = np.bincount(ngram[is_first_of_image], minlength=len(distinct)).astype(np.int32)
            weight = count * self.idf(frequency)[ngram]
            self.norms[:, order] = np.sqrt(np.bincount(reference, weight * weight, total))
            entries[filled : filled + len(count)] = (ngram + known) * total + reference
            counts[filled : filled + len(count)] = count
            filled, known = filled + len(count), known + len(distinct)
            hashes.append(distinct)
            frequencies.append(frequency)
            del ngram, reference, count, weight
        self._entries, self._counts = entries[:filled], counts[:filled]
        # A last row, which no reference holds, stands for every unseen n-gram.
        self._hashes = np.concatenate([*hashes, np.array([2**64 - 1], np.uint64)])
        self._frequencies = np.concatenate([*frequencies, np.zeros(1, np.int32)])

    def idf(self, frequency: Integers) -> NDArray[np.float64]:
        return np.asarray(np.log(len(self.per_image) / np.maximum(frequency, 1)))

    def match(self, candidates: Sequence[Words], images: Integers) -> Matches:
        """Compare each candidate with the references of the image whose index stands at its place."""
        if len(candidates) != len(images):
            raise ValueError(f"There are {len(candidates)} candidates for {len(images)} images.")
        codes, lengths = self._codes.of(candidates)
        distinct, local, candidate, count = _count(*_hash(codes, lengths, range(ORDERS)), len(candidates))
        place = self._hashes.searchsorted(distinct)
        ngram = np.where(self._hashes[place] == distinct, place, len(self._hashes) - 1)[local]
        lowest = ngram * len(self.lengths) + self.first[images][candidate]
        start = self._entries.searchsorted(lowest)
        stop = self._entries.searchsorted(lowest + self.per_image[images][candidate])
        hit_row = np.repeat(np.arange(len(start)), stop - start)
        hit = np.arange(len(hit_row)) + (stop - np.cumsum(stop - start))[hit_row]
        return Matches(
            lengths=lengths,
            candidate=candidate,
            order=(distinct >> _ORDER_SHIFT).astype(np.int64)[local],
            count=count,
            frequency=self._frequencies[ngram],
            hit_row=hit_row,
            hit_reference=self._entries[hit] % len(self.lengths),
            hit_count=self._counts[hit].astype(np.int64),
        )


def _hash(
    codes: NDArray[np.uint64], lengths: Integers, orders: Sequence[int]
) -> tuple[NDArray[np.uint64], Integers]:
    """The hash of every n-gram of `orders`, and the caption that it lies in."""
    caption = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    hashes, owners = [], []
    rolling = codes
    for order in range(max(orders) + 1):
        if order:
            rolling = rolling[:-1] * _MULTIPLIER + codes[order:]
        if order in orders:
            is_inside = caption[order:] == caption[: len(rolling)]
            hashes.append(rolling[is_inside] >> 2 | np.uint64(order << _ORDER_SHIFT))
            owners.append(caption[order:][is_inside])
    return np.concatenate(hashes), np.concatenate(owners)


def _count(
    hashes: NDArray[np.uint64], owners: Integers, captions: int
) -> tuple[NDArray[np.uint64], Integers, Integers, Integers]:
    """The distinct hashes; then, for each distinct (n-gram, caption), its two indices and its count."""
    by_hash = hashes.argsort()
    hashes = hashes[by_hash]
    is_new = _starts(hashes)
    pairs = (np.cumsum(is_new) - 1) * captions + owners[by_hash]
    pairs.sort()
    starts = np.flatnonzero(_starts(pairs))
    ngram, caption = np.divmod(pairs[starts], captions)
    return hashes[is_new], ngram, caption, np.append(starts[1:], len(pairs))[: len(starts)] - starts


def _starts(values: Integers) -> NDArray[np.bool_]:
    """Where each run of equal values begins."""
    is_new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return is_new
