"""Turns JSON, JSON Lines, Parquet, tables and folders into records, which are plain dictionaries."""

import json
import os
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from trainable.corpus.caption_tables import Rows, table_rows
from trainable.corpus.fields import FILES, ROW_FIELD, SPLIT_NAMES, Fields, plain
from trainable.corpus.image_ids import ARRAY_SUFFIXES, PHOTOGRAPH_SUFFIXES, image_id, is_file_name
from trainable.errors import InputError

# A title such as "[draft] captions" does not make a table JSON.
_JSON_START = re.compile(r'\s*(\{\s*["\'}]|\[\s*[-\d"\'{\[\]])')
_JSON_LINES_START = re.compile(r"\s*\{.*\}\s*\n\s*\{")
_METADATA = ("metadata.jsonl", "metadata.csv", ".parquet")
_AFTER_SPLIT = re.compile(r"(images|ids|set|split|\d)+$")
_NOT_AN_IMAGE = re.compile(r"(.*/)?(readme|licen[cs]e|copying|citation|changelog|requirements)(\.\w+)?", re.I)


class Part(NamedTuple):
    """Rows of one kind. A row that is not a record is an image's bare name."""

    where: str  # a row's place, without its number
    rows: Rows
    split: str = ""
    folder: str = ""  # which its file names start from
    has_sizes: bool = False  # elsewhere, a width may be a box's
    only_describes: bool = False  # its images' captions are in another part
    is_table: bool = False
    ignored: tuple[str, ...] = ()  # fields that look like a file or a split, and are neither


def read_parts(path: Path, fields: Fields, needs_captions: bool) -> list[Part]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _folder_parts(path, fields, needs_captions)
    if suffix in (".parquet", ".pq"):
        return [Part(f"{path}, row", _parquet_rows(path, fields))]
    text = _read_text(str(path))
    if _JSON_LINES_START.match(text) or (suffix in (".jsonl", ".ndjson") and not re.match(r"\s*\[", text)):
        return [Part(f"{path}, line", _json_lines(text))]
    if not _JSON_START.match(text) and (suffix != ".json" or not text.strip()):
        return [Part(f"{path}, line", table_rows(path, text, fields, needs_captions), is_table=True)]
    try:
        content = _JSON.decode(text)
    except (RecursionError, ValueError) as error:
        raise InputError(
            f"{path} is not valid JSON ({error}). Correct it, or download it again if it was cut short."
        ) from error
    return _json_parts(path, content, fields, needs_captions)


def _read_text(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read().decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a file that can be read.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def _without_tokens(entry: dict[str, Any]) -> dict[str, Any]:
    if "raw" in entry:  # Karpathy's token lists are most of his file, and would fill the memory
        entry.pop("tokens", None)
    return entry


_JSON = json.JSONDecoder(object_hook=_without_tokens, strict=False)


def _json_lines(text: str) -> Rows:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield number, _JSON.decode(line)
        except (RecursionError, ValueError) as error:
            yield number, ValueError(f"this is not valid JSON ({getattr(error, 'msg', error)})")


def _json_parts(path: Path, content: Any, fields: Fields, needs_captions: bool) -> list[Part]:
    if not isinstance(content, dict):
        items = content if isinstance(content, list) else [content]
        rows = enumerate(items if needs_captions else map(_listed_image, items), 1)
        return [Part(f"{path}, entry", rows, ignored=_extra_fields(items, fields, has_images=False))]
    if all(isinstance(content.get(key), list) for key in ("columns", "data")):  # pandas's orient="split"
        cells = (row if isinstance(row, list) else [] for row in content["data"])
        records = (dict(zip(map(str, content["columns"]), row, strict=False)) for row in cells)
        return [Part(f"{path}, row", enumerate(records, 1), is_table=True)]
    lists = {
        key: Part(f'{path}, "{key}", entry', enumerate(items, 1))
        for key, items in content.items()
        if isinstance(items, list) and items and (isinstance(items[0], dict) or not needs_captions)
    }
    if "images" in lists:
        is_coco = "annotations" in lists
        rows = enumerate((_listed_image(entry, is_coco) for entry in content["images"]), 1)
        lists["images"] = Part(lists["images"].where, rows, has_sizes=True, only_describes=is_coco)
    if "annotations" in lists:
        ignored = _extra_fields(content["annotations"], fields, has_images="images" in lists)
        lists["annotations"] = lists["annotations"]._replace(ignored=ignored)
    known = [lists[key] for key in ("images", "annotations") if key in lists]
    if parts := known or _split_parts(lists, content, fields):
        return parts
    if len(lists) == 1 and not any(image_id(key)[:1].isdigit() or is_file_name(key) for key in lists):
        return list(lists.values())
    if not (roles := fields.roles(list(content)[:100])).image or (needs_captions and not roles.captions):
        return [Part(f"{path}, key", _keyed_rows(content, fields))]
    if not isinstance(images := content[roles.image], dict):
        return [Part(f"{path}, entry", enumerate([content], 1))]
    columns = {name: cells for name, cells in content.items() if isinstance(cells, dict)}  # as pandas writes
    return [Part(f"{path}, row", ((row, {n: columns[n].get(row) for n in columns}) for row in images))]


def _extra_fields(items: list[Any], fields: Fields, has_images: bool) -> tuple[str, ...]:
    """COCO's annotations often also say where an image came from: its URL, or a release such as val2014."""
    if not items or not isinstance(items[0], dict) or "image_id" not in items[0]:
        return ()
    usual = set(FILES).difference(map(plain, fields.image[:1] + fields.file[:1]))
    files = {name: str(value) for name, value in items[0].items() if plain(name) in usual}
    extra = [n for n, file in files.items() if has_images or "://" in file or file.endswith(ARRAY_SUFFIXES)]
    splits = {str(item.get("split") or "train").strip().lower() for item in items if isinstance(item, dict)}
    return tuple(extra if fields.split or splits <= SPLIT_NAMES.keys() else [*extra, "split"])


def _split_parts(lists: dict[str, Part], content: dict[str, Any], fields: Fields) -> list[Part]:
    """Lists under the names of splits. Other images beside them get an unknown split, and are not lost."""
    splits = {key: SPLIT_NAMES.get(_AFTER_SPLIT.sub("", plain(key[:40]))) for key in lists}
    return [
        part._replace(split=splits[key] or key)
        for key, part in (lists.items() if any(splits.values()) else ())
        if re.search("train|val|test|dev", key.lower())
        or (isinstance(first := content[key][0], dict) and fields.roles(list(first)).captions)
    ]


def _keyed_rows(content: dict[str, Any], fields: Fields) -> Rows:
    roles = cache(fields.roles)
    for key, value in content.items():
        for item in value if isinstance(value, list) and value and isinstance(value[0], dict) else [value]:
            own = roles(tuple(item)).image if isinstance(item, dict) else ""
            # In an image's list of records, or under its name, a bare "id" is the caption's.
            if not own or (plain(own) == "id" and not (item is value and key.isdigit())):
                yield key, {"image_id": key} | (item if isinstance(item, dict) else {"captions": item})
            else:
                yield key, item


def _listed_image(entry: Any, is_coco: bool = False) -> Any:
    """In a list of images, "id" is the image's. Karpathy's "imgid" is only its place in the list."""
    if not isinstance(entry, dict):
        return entry
    if is_coco or "sentences" not in entry:
        has_id = "id" in entry and (is_coco or "image_id" not in entry)
        return entry | {"image_id": entry["id"]} if has_id else entry
    name = entry.get("cocoid", entry.get("filename", entry.get("image_id")))
    if "cocoid" in entry and not image_id(str(name)).isdigit():
        return ValueError(f'the "cocoid" is {name!r}, not a number')
    if entry.get("filename") and entry.get("filepath"):
        entry["filename"] = f"{entry['filepath']}/{entry['filename']}"
    return entry | {"caption": entry["sentences"]} | ({} if name is None else {"image_id": name})


def _parquet_rows(path: Path, fields: Fields) -> Rows:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            blank, leaves = dict.fromkeys(file.schema_arrow.names), {leaf.path for leaf in file.schema}
            roles = fields.roles(list(blank))
            used = [*filter(None, [roles.image, roles.file, roles.split, *roles.captions, *roles.flags])]
            used += [name for name in blank if ROW_FIELD.fullmatch(plain(name)) and name not in used]
            # Hugging Face stores whole photographs beside their paths, and those stay on the disk.
            batches = file.iter_batches(columns=[f"{n}.path" if f"{n}.path" in leaves else n for n in used])
            yield from enumerate((blank | row for batch in batches for row in batch.to_pylist()), 1)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Check the file.") from error


def _folder_parts(path: Path, fields: Fields, needs_captions: bool) -> list[Part]:
    walk = ((parent[len(str(path)) :], files) for parent, _, files in os.walk(path, followlinks=True))
    found = (f"{parent}/{name}" for parent, files in walk for name in files)
    names = sorted(name[1:] for name in found if "/." not in name)  # macOS leaves hidden copies
    parts = []
    for name in (name for name in names if name.lower().endswith(_METADATA)):
        folder = name[: name.rfind("/") + 1] if "metadata" in name.lower() else ""
        parts += [
            part._replace(split=_split_in(name), folder=folder)
            for part in read_parts(path / name, fields, needs_captions)
        ]
    return parts or [Part(f"{path}, file", _sidecar_rows(path, names, needs_captions))]


def _split_in(path: str) -> str:
    return next((SPLIT_NAMES[word] for word in re.findall("[a-z]+", path.lower()) if word in SPLIT_NAMES), "")


def _sidecar_rows(folder: Path, names: list[str], needs_captions: bool) -> Rows:
    texts = {name.rpartition(".")[0]: name for name in names if name.lower().endswith((".txt", ".caption"))}
    photographs = [name for name in names if name.lower().endswith(PHOTOGRAPH_SUFFIXES)]
    for image in photographs or [stem for stem in texts if not _NOT_AN_IMAGE.fullmatch(stem)]:
        name = texts.get(image) or texts.get(image.rpartition(".")[0])
        text = _read_text(f"{folder}/{name}").strip() if name and needs_captions else None
        if text and not photographs and re.split(r"[\s#,;|]", text)[0].lower().endswith(PHOTOGRAPH_SUFFIXES):
            raise InputError(f"{folder}/{name} lists images. Name the captions file, and not its folder.")
        is_list = text and not re.search(r"\n\s*\n", text)  # lines are several captions, paragraphs are one
        captions = text.split("\n") if text and is_list else text
        yield (
            name or image,
            {"image": image, "captions": captions, "split": _split_in(image.rpartition("/")[0])},
        )
    stems = {stem for image in photographs for stem in (image, image.rpartition(".")[0])}
    for stem in sorted(texts.keys() - stems) if photographs and needs_captions else ():
        yield texts[stem], ValueError("no photograph beside it has its name")
