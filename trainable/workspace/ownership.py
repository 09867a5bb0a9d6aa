"""Who may write a model's results. Each launch takes a new token, which silences any earlier worker."""

import uuid

from trainable.errors import SupersededError
from trainable.store import Store
from trainable.workspace.paths import owner_path


def take_ownership(store: Store, model_key: str) -> str:
    token = uuid.uuid4().hex
    store.write_json(owner_path(model_key), token)
    return token


class OwnedStore(Store):
    """Changes nothing once somebody else has taken ownership of `model_key`."""

    def __init__(self, location: str, model_key: str, token: str) -> None:
        super().__init__(location)
        self._model_key, self._token = model_key, token

    def _before_change(self) -> None:
        path = owner_path(self._model_key)
        try:
            owner = self.read_json(path)
        except ValueError:
            owner = None
        if not isinstance(owner, str):  # this worker cannot tell whose it was; the next launch writes it anew
            raise SupersededError(f"{path} is damaged or missing.")
        if owner != self._token:
            raise SupersededError(f"Another worker has taken over model {self._model_key}.")
