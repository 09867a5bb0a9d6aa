"""Stanza reseeds, draws from and logs through things that belong to the whole process."""

import logging
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def isolated() -> Iterator[None]:
    """Run quietly, and leave the random generators as they were."""
    import numpy as np
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    was_disabled = logging.root.manager.disable
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    logging.disable(logging.ERROR)
    try:
        with torch.random.fork_rng(devices=devices), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(was_disabled)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
