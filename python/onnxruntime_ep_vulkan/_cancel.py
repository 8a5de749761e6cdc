"""Stopping long work from another thread."""

from ._c_api import Handle, library


class CancelToken:
    """Cancels what vonnx does within `with token:` on that thread, be it for ONNX Runtime or for `genai`.

    The cancelled call raises its usual kind of error, and the session or generator stays usable.
    A token stays cancelled, so make one for each request.

    >>> with CancelToken() as token:
    ...     threading.Timer(5, token.cancel).start()
    ...     session.run(None, feeds)
    """

    def __init__(self) -> None:
        self._handle = Handle("cancel_token", library.cancel_token_new)

    def cancel(self) -> None:
        """Ask the work to stop before its next submission to the GPU. Any thread may call this."""
        library.cancel_token_cancel(self._handle)

    def is_cancelled(self) -> bool:
        return bool(library.cancel_token_is_cancelled(self._handle))

    def __enter__(self) -> "CancelToken":
        library.cancel_token_watch(self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        library.cancel_token_unwatch(self._handle)
