"""The simulated store. It holds only what was put, and a request may be slow, fail, or lose its answer."""

from towline_operator.store.base import NoSuchObject, StoreError


class MemoryStore:
    """Implements `Store`. Checkers and tests read `objects`, which no fault affects."""

    def __init__(self, world):
        self.world, self.objects = world, {}
        self.down_until = 0.0
        self._seconds = 0.0

    def take_seconds(self):
        """How long the requests since the last call have taken."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _request(self, effect):
        world, weather = self.world, self.world.weather
        self._seconds += world.delay(weather.store)
        chance = world.random.random()
        if world.now < self.down_until or chance < weather.store_fails:
            raise StoreError("injected")
        answer = effect()
        if chance < weather.store_fails + weather.store_unanswered:
            raise StoreError("injected, after the request took effect")
        return answer

    def _get(self, key):
        if key not in self.objects:
            raise NoSuchObject(key)
        return self.objects[key]

    def _names(self, prefix):
        return [key.removeprefix(prefix) for key in self.objects if key.startswith(prefix)]

    def put_now(self, key, data):
        self._request(lambda: self.objects.update({key: data}))

    async def put(self, key, data):
        self.put_now(key, data if isinstance(data, bytes) else b"".join([piece async for piece in data]))

    async def size(self, key):
        return self._request(lambda: len(self.objects[key]) if key in self.objects else None)

    async def read(self, key):
        yield self._request(lambda: self._get(key))

    async def names(self, prefix):
        return self._request(lambda: self._names(prefix))

    async def folders(self, prefix):
        return sorted({name.partition("/")[0] for name in await self.names(prefix)})

    async def copy(self, source, target):
        self._request(lambda: self.objects.update({target: self._get(source)}))

    async def delete(self, prefix):
        self._request(lambda: [self.objects.pop(prefix + name) for name in self._names(prefix)])
