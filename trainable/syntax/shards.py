"""Annotations in the store: Parquet files of a batch each, looked up by the sentence's words."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from trainable.keys import key_of
from trainable.store import Store

# A sentence's values of one field, such as its lemmas, are kept as one string.
SEPARATOR = "\t"
Columns = Mapping[str, Sequence[str]]  # "words" and other fields, each with one string per sentence


def joined(values: Iterable[object]) -> str:
    return SEPARATOR.join(["_" if value is None else str(value) for value in values])


def write_shard(store: Store, folder: str, columns: Columns) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with store.writing(f"{folder}/{key_of(columns['words'])}.parquet") as scratch:
        pq.write_table(pa.table(dict(columns)), scratch, compression="zstd", write_page_checksum=True)


def read_shards(
    store: Store, folder: str, fields: Sequence[str], wanted: Collection[str]
) -> dict[str, tuple[str, ...]]:
    """`fields` of those of the joined sentences `wanted` that some shard holds."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    found: dict[str, tuple[str, ...]] = {}
    for name in store.names(folder):
        try:
            content = pa.BufferReader(store.read_bytes(f"{folder}/{name}"))
            shard = pq.ParquetFile(content, page_checksum_verification=True)
            table = shard.read(["words", *fields], use_threads=False)
        except (pa.ArrowException, OSError):
            continue  # damaged from outside: its sentences are annotated again
        for words, *values in zip(*(table[field].to_pylist() for field in ("words", *fields)), strict=True):
            if words in wanted:
                found.setdefault(words, tuple(values))
    return found
