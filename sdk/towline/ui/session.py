"""All that the page holds for one viewer in one namespace."""

from towline.client.backend import Backend
from towline.ui.runs import Runs


class Session:
    """Whatever is cached lives here, beside the backend with whose credentials it was read."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.runs = Runs(backend)

    def close(self) -> None:
        self.runs.close()
