"""What a task and a workflow have in common: each stands where a function stood."""

import sys
import time
from typing import Any, Self

IMPORTED_AT = time.time()  # a file that is newer may have been edited since its import


class Decorated:
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By name where a module has it, like a function: its code then need not be pickled."""
        name, module = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        importable = self.__module__ != "__main__" and getattr(module, "__spec__", None)
        return name if importable and getattr(module, name, None) is self else super().__reduce_ex__(protocol)
