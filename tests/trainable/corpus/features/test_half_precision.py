import numpy as np
import pytest
from trainable.corpus.features.half_precision import half_precision


def test_rounding_equals_numpys_at_and_around_every_value_and_every_tie():
    values = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, np.float32([1e-30, 65519.99])])
    near = np.stack([points, np.nextafter(points, np.float32(0)), np.nextafter(points, np.float32(1e9))])
    features = np.concatenate([near, -near])
    assert half_precision("", features).tobytes() == features.astype(np.float16).tobytes()


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8"])
def test_any_float_type_and_memory_order_gives_rows_of_float16(dtype):
    half = half_precision("", np.array([[1, 3], [-2, 0.5]], dtype).T)
    assert half.flags.c_contiguous
    assert half.tobytes() == np.float16([1, -2, 3, 0.5]).tobytes()
