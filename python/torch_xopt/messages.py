"""The logger `torch_xopt`."""

import functools
import logging


@functools.cache
def warn_once(message: str) -> None:
    logging.getLogger("torch_xopt").warning("xopt: %s", message)
