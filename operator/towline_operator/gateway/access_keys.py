"""The keys in `status.access`.

The API server's proxy does not say who is calling. But only someone who may read a Dispatch can learn its
key, so showing the key proves that right, with any kind of credentials.
"""

import hashlib
import hmac

from towline_operator.core.model.events import DispatchRef


class AccessKeys:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def key_for(self, dispatch: DispatchRef) -> str:
        return hmac.new(
            self._secret, f"{dispatch.namespace}/{dispatch.uid}".encode(), hashlib.sha256
        ).hexdigest()

    def is_valid(self, key: str, dispatch: DispatchRef) -> bool:
        return key.isascii() and hmac.compare_digest(key, self.key_for(dispatch))
