"""The defaults that families of models share at each size. What is not named has its definition's default."""

from typing import Any

Recipes = dict[str, dict[str, Any]]  # size -> setting -> value

_SMALL = {
    "words.min_count": 5,
    "net.width": 256,
    "net.embedding": 256,
    "net.attention": 128,
    "net.joint": 256,
    "net.layers": 2,
    "net.heads": 4,
    "net.feedforward": 512,
    "net.memory": 16,
    "ranking.negatives": "all",
    "train.batch_size": 100,
    "train.warmup_steps": 300,
    "train.max_epochs": 30,
    "self_critical.lr": 1e-4,
    "self_critical.images": 20,
    "self_critical.temperature": 0.5,  # at 1, nearly every sample is far worse than the greedy caption
    "self_critical.max_epochs": 10,
    "decode.beam": 5,
}
_TINY = _SMALL | {
    "words.min_count": 1,
    "net.width": 48,
    "net.embedding": 32,
    "net.attention": 32,
    "net.joint": 48,
    "net.layers": 1,
    "net.feedforward": 96,
    "net.memory": 4,
    "net.dropout": 0.0,
    "net.region_dropout": 0.0,
    "train.batch_size": 50,
    "train.lr": 5e-3,
    "train.warmup_steps": 50,
    "train.max_epochs": 10,
    "self_critical.lr": 5e-4,
    "self_critical.temperature": None,
    "self_critical.max_epochs": 2,
}
_TRANSFORMER = {
    "net.width": 512,
    "net.dropout": 0.1,
    "train.schedule": "warmup",
    "train.lr": (512 * 10_000) ** -0.5,
    "train.beta2": 0.98,
}


def recurrent_recipes(paper: dict[str, Any]) -> Recipes:
    """`paper` holds what sets a model apart at its paper's size. The smaller sizes start from it."""
    paper = {"train.clip": 10.0} | paper
    small = _SMALL | {"net.dropout": 0.3, "train.lr": 2e-3, "train.schedule": "step"}
    return {"paper": paper, "small": paper | small, "tiny": paper | _TINY}


def transformer_recipes(paper: dict[str, Any]) -> Recipes:
    paper = _TRANSFORMER | paper
    return {"paper": paper, "small": paper | _SMALL | {"train.lr": 1e-3}, "tiny": paper | _TINY}
