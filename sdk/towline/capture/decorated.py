"""The base class of tasks and workflows, and the builder that is active.

They are here and not in `authoring` because pickling must recognize both.
"""

import sys
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from towline.authoring.builder import Builder

# Set while a workflow's body runs. A call of a task then goes to this builder.
building: "ContextVar[Builder | None]" = ContextVar("building", default=None)
IMPORTED_AT = time.time()  # a file that is newer may have been edited since its import


class Decorated:
    fn: Any  # the function that was decorated

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle by name if a module has it, as for a function, so that its code need not be pickled."""
        name, module = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        importable = self.__module__ != "__main__" and getattr(module, "__spec__", None)
        return name if importable and getattr(module, name, None) is self else super().__reduce_ex__(protocol)
