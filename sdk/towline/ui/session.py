"""All that the page holds for one viewer in one namespace."""

from towline.client.backend import Backend
from towline.ui.index import index_of
from towline.ui.listing import Listing
from towline.ui.runs import Runs
from towline.ui.starting import Starter


class Session:
    """Whatever is cached lives here, beside the backend with whose credentials it was read."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.index = backend, index_of(backend)
        self.listing = Listing(backend, self.index)
        self.runs, self.starter = Runs(backend), Starter(backend)

    def close(self) -> None:
        self.starter.close()
