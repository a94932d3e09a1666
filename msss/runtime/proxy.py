"""A stand-in that changes a few methods of an object, whatever its class."""


class Proxy:
    """Takes every public attribute that it lacks from the object `_inner`."""

    _inner: object

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)
