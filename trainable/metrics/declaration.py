"""`@capsweep.metric`, and how a user's function becomes a metric."""

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from trainable.errors import InputError, PluginError
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Metric, Statistics
from trainable.plugins.declaration import Declaration, checked_name, declare, required_parameters
from trainable.plugins.importing import blaming

if TYPE_CHECKING:
    from PIL.Image import Image

Target = TypeVar("Target", bound=Callable[..., Any])


@dataclass(frozen=True)
class ScoredSplit:
    """What a metric with one argument is given. As a reward it sees a batch, in which images repeat."""

    image_ids: list[str]
    captions: list[str]
    references: list[list[str]]
    photographs: Sequence["Image"]  # upright and in RGB; each is read when it is asked for
    cache: dict[Any, Any]  # kept for as long as the ids mean the same images


@dataclass(frozen=True, kw_only=True)
class DeclaredMetric(Declaration):
    KIND = "metric"

    higher_is_better: bool = True
    needs_photographs: bool = False

    def build(self) -> Metric:
        is_class = isinstance(self.target, type) and issubclass(self.target, Metric)
        return self.target() if is_class else FunctionMetric(self)


def metric(
    name: str, *, higher_is_better: bool = True, needs_photographs: bool = False
) -> Callable[[Target], Target]:
    """Declare a function of a caption and its references, or of a `ScoredSplit`.

    Its score is the mean over the images. None or NaN leaves an image out of that mean.
    """
    checked_name(name, "metric")

    def register(target: Target) -> Target:
        if isinstance(target, type) and issubclass(target, Metric):
            target.name = name
        elif required_parameters(target) not in ((1,) if needs_photographs else (1, 2)):
            forms = "a whole split" if needs_photographs else "a caption and its references, or a whole split"
            raise InputError(f"The metric {name} must take {forms}.")
        flags = {"higher_is_better": bool(higher_is_better), "needs_photographs": bool(needs_photographs)}
        declare(DeclaredMetric(name=name, target=target, **flags))  # type: ignore[arg-type]
        return target

    return register


def _takes_references(function: Callable[..., Any]) -> bool:
    second = [*inspect.signature(function).parameters][1:2]
    return required_parameters(function) == 2 or any(name.startswith("ref") for name in second)


class FunctionMetric(Metric):
    """Only `statistics` runs the user's code."""

    def __init__(self, declared: DeclaredMetric) -> None:
        self.declared, self.name, self.main = declared, declared.name, declared.name
        self.sign = 1 if declared.higher_is_better else -1
        self.needs_photographs = declared.needs_photographs

    def settings(self, options: MetricOptions) -> dict[str, object]:
        code: dict[str, object] = {"code": self.declared.origin and self.declared.origin.code}
        if self.needs_photographs and options.photographs is None:
            raise InputError(f"{self.name} needs the photographs. Set data.images, or give `score` --images.")
        return code | ({"photographs": options.photographs} if self.needs_photographs else {})

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        function, captions = self.declared.load(), list(outputs.best)
        references = [list(texts) for texts in evaluation.references]  # copies, which the function may change
        with blaming(self.declared.place):
            if _takes_references(function):
                values = list(map(function, captions, references))
            else:
                cache: dict[Any, Any] = evaluation.shared.setdefault(self.declared.origin, {})
                ids = list(evaluation.image_ids)
                photographs = _Photographs(evaluation, self.needs_photographs)
                values = function(ScoredSplit(ids, captions, references, photographs, cache))
            values = values.tolist() if hasattr(values, "tolist") else values
            if not isinstance(values, list | tuple) or len(values) != len(outputs.best):
                raise self._error(
                    f"must give a list with one number for each of the {len(outputs.best):,} images, because "
                    f"intervals come from resampling them. It gave {values!r:.80}"
                )
            return {self.name: np.array(list(map(self._number, values, outputs.best)), np.float64)}

    def _number(self, value: Any, caption: str) -> float:
        value = value.tolist() if hasattr(value, "tolist") else value
        if value is not None and (not isinstance(value, numbers.Real) or math.isinf(value)):
            raise self._error(f"must give a finite number or None. For '{caption}' it gave {value!r:.80}")
        return math.nan if value is None else float(value)

    def _error(self, cause: str) -> PluginError:
        return PluginError(f"{self.declared.place}: the metric {self.name} {cause}.")


class _Photographs(Sequence["Image"]):
    def __init__(self, evaluation: Evaluation, is_declared: bool) -> None:
        self._ids, self._open = evaluation.image_ids, evaluation.photograph if is_declared else None

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: Any) -> Any:
        if self._open is None:
            raise InputError("To read photographs, declare the metric with needs_photographs=True.")
        return (
            list(map(self._open, self._ids[index]))
            if isinstance(index, slice)
            else self._open(self._ids[index])
        )
