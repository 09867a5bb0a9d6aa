"""Fills a store with the results of a sweep that was never trained, and whose true effects are known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from search_spaces.file.schema import Sweep
from search_spaces.plan.expansion import expand
from search_spaces.plan.trials import Attempt, Plan, Study, Trial
from trainable.keys import key_of, seed_of
from trainable.metrics.registry import METRICS
from trainable.store import Store
from trainable.syntax.concept_pairs import CATEGORIES
from trainable.workspace.paths import captions_path, statistics_path
from trainable.workspace.records import Epoch, Record

Settings = Mapping[str, Any]
WORDS = ["a", "the", "dog", "cat", "bus", "red", "small", "white", "on", "near", "grass", "table", "sitting"]
SPICE_KEYS = ("", "/colour", "/attribute", "/object", "/relation", "/count", "/size")


def simulate_sweep(
    store: Store,
    grid: Any,
    images: int = 60,
    metrics: Sequence[str] = ("bleu", "cider"),
    effect: Callable[[Settings], float] = lambda settings: 0.0,
    **sections: Any,
) -> Plan:
    """`effect` is what a cell's settings add to its CIDEr. `sections` are the sweep file's other keys."""
    sweep = Sweep.model_validate({"name": "simulated", "grid": grid, "data": "demo"} | sections)
    axes = [name for each in sweep.grid for name in each]
    axes += ["self_critical"] * ("self_critical" in sweep.base)
    cells = [cell.settings.used for cell in expand(sweep)]
    rows = tuple(_trial(store, settings, images, metrics, effect(settings)) for settings in cells)
    return Plan(
        name=sweep.name,
        axes=[*dict.fromkeys(axes)],
        searched=[],
        baseline=sweep.baseline,
        metrics=[*metrics],
        preset=sweep.preset,
        data=sweep.data.model_dump(mode="json", exclude_defaults=True),
        command="capsweep run simulated.yaml",
        trials=rows,
        rows=rows,
    )


def with_study(plan: Plan, row: Trial, values: Sequence[float]) -> Plan:
    """As if a search of gradnorm.alpha, whose last attempt was pruned, had chosen `row`."""
    *finished, last = (
        Attempt({"gradnorm.alpha": value}, "finished", [0.2, 0.3 - abs(value - 2.5) / 50]) for value in values
    )
    attempts = (*finished, replace(last, state="pruned"))
    space = {"gradnorm.alpha": {"low": min(values), "high": max(values), "log": False, "choices": []}}
    study = Study(row.key, "train", row.settings, space, len(values), attempts)
    plan = replace(plan, searched=["gradnorm.alpha"], studies=(*plan.studies, study))
    return plan.with_trials(replace(row, study=study.key, search=study.key))


def _trial(store: Store, settings: Settings, images: int, metrics: Sequence[str], effect: float) -> Trial:
    key, heldout = key_of(settings), settings.get("heldout")
    random, shared = np.random.default_rng(seed_of(key)), np.random.default_rng(seed_of(heldout))
    first = int(heldout[-1]) * images * 9 // 10 if heldout else 0  # neighbouring splits share a tenth
    ids, path = [str(first + image) for image in range(images)], f"prepared/{heldout}-{images}.json"
    if not store.exists(path):
        store.write_json(path, {"ids": ids, "captions": [_captions(random, 5) for _ in ids]})
    cider = shared.gamma(2, 0.45, images) * random.gamma(8, 1 / 8, images) + effect + random.normal(0, 0.005)
    record = Record(key, dict(settings), "finished", {"train": _history(random, settings, effect)})
    record.vocabulary_size = 10_004 if settings["vocab"] == "word" else settings["vocab"] + 4
    record.parameters, record.inputs = 30_000_000 + 2_000 * record.vocabulary_size, {"splits": {"val": path}}
    record.environment, record.scores = {"device": "cpu", "precision": "bfloat16"}, {"val": {}}
    signatures = {
        metric: f"{metric}|rev:1" + f"|pairs:{heldout}" * (metric == "recall") for metric in metrics
    }
    for metric, signature in signatures.items():
        statistics = _statistics(metric, cider, random, np.random.default_rng(seed_of(heldout, metric)))
        store.write_arrays(statistics_path(key, "val", signature), statistics)
        record.scores["val"][signature] = METRICS[metric].summarize(statistics)
    pool = _captions(random, 50)
    captions = [[pool[each] for each in chosen] for chosen in random.integers(50, size=(images, 5)).tolist()]
    tags = [["NOUN"] * len(own[0].split()) for own in captions] if "tags" in settings else None
    store.write_json(captions_path(key, "val"), {"image_ids": ids, "captions": captions, "plans": tags})
    record.write(store)
    trial = Trial(key, dict(settings), (key,), {"val": "val"}, signatures, is_row=True, splits={"val": path})
    return replace(trial, state="finished", record=record)


def _captions(random: np.random.Generator, count: int) -> list[str]:
    return [" ".join(WORDS[word] for word in row) for row in random.integers(len(WORDS), size=(count, 10))]


def _history(random: np.random.Generator, settings: Settings, effect: float) -> list[Epoch]:
    history = []
    for epoch in range(1, 13):
        bleu = (0.3 + effect / 4) * (1 - 0.6**epoch) + random.normal(0, 0.003)
        entry = {"epoch": epoch, "seconds": 600.0, "loss": 2 + 2 / epoch, "Bleu_4": bleu, "score": bleu}
        if settings["model"] == "butr":
            entry |= {"gradnorm_caption": 1.8 - 0.8**epoch, "gradnorm_ranking": 0.2 + 0.8**epoch}
        history.append(entry)
    return history


def _statistics(metric: str, cider: Any, random: np.random.Generator, shared: np.random.Generator) -> Any:
    images, quality = len(cider), np.clip(0.45 + cider / 4, 0.01, 0.99)
    if metric == "bleu":
        guessed = np.tile(np.arange(10, 6, -1, dtype=np.int32), (images, 1))
        correct = random.binomial(guessed, quality[:, None] ** np.arange(1, 5)).astype(np.int32)
        return {"correct": correct, "guessed": guessed, "reference_length": np.full(images, 10, np.int32)}
    if metric == "meteor":
        counts = np.zeros((images, 23), np.int32)
        counts[:, :2], counts[:, 20] = 10, 2
        counts[:, [4, 5, 21, 22]] = random.binomial(10, quality)[:, None]
        return {"counts": counts}
    if metric == "recall":
        statistics, pair = {"captions": np.full(images, 5, np.int32)}, shared.integers(6, size=images)
        importance = shared.integers(1, 6, images)
        for number, (category, names) in enumerate(CATEGORIES.items()):
            is_hit = random.random(images) < quality * importance * (1 + number) / 60
            both = [importance * (pair == number), np.where(is_hit, 2, 99)]
            statistics[f"pair/{category}/{names[0]}"] = np.stack(both, axis=1).astype(np.int32)
        return statistics
    if metric == "spice":
        return {f"SPICE{part}": quality * random.beta(2, 5, images) for part in SPICE_KEYS}
    if metric == "faults":
        return {fault: random.random(images) < 0.01 for fault in ("Empty", "Dangling")}
    return {
        "cider": {"CIDEr": cider},
        "rouge": {"ROUGE_L": quality},
        "bertscore": {"BERTScore": quality / 2},
    }[metric]
