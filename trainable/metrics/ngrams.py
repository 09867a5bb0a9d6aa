"""Reference n-grams, counted once and matched against any number of candidates with array operations.

An n-gram is known only by a hash. With all of COCO as references, about one look-up in a hundred million
mistakes it for another; with a validation split, one in thirty billion.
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
_ORDER_SHIFT = 62  # a hash's top two bits hold its n-gram's order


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
    hashes: NDArray[np.uint64]  # [rows]
    candidate: Integers  # [rows]
    order: Integers  # [rows], 0 for unigrams
    count: Integers  # [rows]
    hit_row: Integers  # [hits]
    hit_reference: Integers  # [hits]
    hit_count: Integers  # [hits], occurrences in that reference


class _HashTable:
    """Small integers under 64-bit hashes, any number under each. A value replaces its hash's lowest bits.

    The highest bits index a directory. A binary search would miss the cache at each of its twenty steps,
    which makes a batch's rewards five times as slow.
    """

    def __init__(self, room: int, value_bits: int) -> None:
        self._entries, self._filled = np.empty(room, np.uint64), 0
        self._value_mask = np.uint64((1 << value_bits) - 1)

    def add(self, hashes: NDArray[np.uint64], values: Integers) -> None:
        start, self._filled = self._filled, self._filled + len(hashes)
        self._entries[start : self._filled] = hashes & ~self._value_mask | values.astype(np.uint64)

    def seal(self) -> None:
        self._entries.resize(self._filled, refcheck=False)
        self._entries.sort()
        bits = max(1, self._filled.bit_length() - 1)
        self._shift = np.uint64(64 - bits)
        sizes = np.bincount((self._entries >> self._shift).view(np.int64), minlength=1 << bits)
        self._directory = np.zeros(len(sizes) + 1, np.int32)  # where each bucket starts
        self._directory[1:] = sizes.cumsum(out=sizes)

    def find(self, hashes: NDArray[np.uint64]) -> tuple[Integers, Integers]:
        """For each value under one of `hashes`: that hash's index, and the value."""
        bucket = (hashes >> self._shift).view(np.int64)
        stop = self._directory[1:].take(bucket)
        sizes = stop - self._directory.take(bucket)
        row = np.arange(len(hashes)).repeat(sizes)
        entries = self._entries.take(np.arange(len(row)) + (stop - sizes.cumsum())[row])
        found = ((entries ^ hashes[row]) <= self._value_mask).nonzero()[0]
        return row[found], (entries[found] & self._value_mask).view(np.int64)


class ReferenceNgrams:
    """`references` is image -> caption -> words. Captions are numbered through, image by image."""

    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        self.per_image = np.fromiter(map(len, references), np.int64, len(references))
        if not len(references) or not self.per_image.all():
            raise ValueError("Scoring needs at least one image, and a reference for each.")
        self.first = np.cumsum(self.per_image) - self.per_image  # [images]
        self._codes = _WordCodes()
        codes, self.lengths = self._codes.of(list(chain.from_iterable(references)))
        image_of = np.repeat(np.arange(len(references), dtype=np.int32), self.per_image)
        place_of = np.arange(len(self.lengths)) - self.first[image_of]  # among its image's references

        room = sum(int(np.maximum(self.lengths - order, 0).sum()) for order in range(ORDERS))
        self._count_bits = int(self.lengths.max()).bit_length()
        # (n-gram, image) -> the place of each reference that holds it, and how often it does
        self._holders = _HashTable(room, int(place_of.max()).bit_length() + self._count_bits)
        # n-gram -> its number of images, unless that is one, which weighs the same as none
        self._frequencies = _HashTable(room // 2, len(references).bit_length())
        self.norms = np.empty((len(self.lengths), ORDERS))  # of each reference's tf-idf vectors
        for order in range(ORDERS):  # one at a time, to bound the memory
            hashes, reference, count = _count(*_hash(codes, self.lengths, [order]), len(self.lengths))
            image = image_of[reference]
            self._holders.add(_with_image(hashes, image), place_of[reference] << self._count_bits | count)
            is_new = _starts(hashes)
            ngram = np.cumsum(is_new) - 1
            frequency = np.bincount(ngram[is_new | _starts(image)])
            self._frequencies.add(hashes[is_new][frequency > 1], frequency[frequency > 1])
            squares = (count * self._idf(frequency)[ngram]) ** 2
            self.norms[:, order] = np.sqrt(np.bincount(reference, squares, len(self.lengths)))
            del hashes, reference, count, image, ngram, squares
        self._holders.seal()
        self._frequencies.seal()

    def idf(self, hashes: NDArray[np.uint64]) -> NDArray[np.float64]:
        frequency = np.ones(len(hashes), np.int64)
        row, found = self._frequencies.find(hashes)
        frequency[row] = found
        return self._idf(frequency)

    def match(self, candidates: Sequence[Words], images: Integers) -> Matches:
        """Compare each candidate with the references of the image whose index stands at its place."""
        if len(candidates) != len(images):
            raise ValueError(f"There are {len(candidates)} candidates for {len(images)} images.")
        if len(images) and images.min() < 0:
            raise IndexError("An image's index cannot be negative.")
        codes, lengths = self._codes.of(candidates)
        hashes, candidate, count = _count(*_hash(codes, lengths, range(ORDERS)), len(candidates))
        image = images[candidate]
        hit_row, held = self._holders.find(_with_image(hashes, image))
        return Matches(
            lengths=lengths,
            hashes=hashes,
            candidate=candidate,
            order=(hashes >> _ORDER_SHIFT).view(np.int64),
            count=count,
            hit_row=hit_row,
            hit_reference=self.first[image[hit_row]] + (held >> self._count_bits),
            hit_count=held & ((1 << self._count_bits) - 1),
        )

    def _idf(self, frequency: Integers) -> NDArray[np.float64]:
        return np.asarray(np.log(len(self.per_image) / frequency))


def _with_image(hashes: NDArray[np.uint64], images: Integers) -> NDArray[np.uint64]:
    return hashes + images.astype(np.uint64) * _MULTIPLIER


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
) -> tuple[NDArray[np.uint64], Integers, Integers]:
    """The hash, caption and count of each distinct (n-gram, caption), sorted by hash and then by caption."""
    by_hash = hashes.argsort()
    hashes, bits = hashes[by_hash], captions.bit_length()
    pairs = _starts(hashes).cumsum() << bits | owners[by_hash]
    pairs.sort()  # this moves nothing between n-grams, so `hashes` stays in step
    starts = _starts(pairs).nonzero()[0]
    counts = np.concatenate([starts, [len(pairs)]])[1:] - starts
    return hashes[starts], pairs[starts] & ((1 << bits) - 1), counts


def _starts(values: Integers) -> NDArray[np.bool_]:
    """Where each run of equal values begins."""
    is_new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return is_new
