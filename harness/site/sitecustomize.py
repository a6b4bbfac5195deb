"""Python imports this as it starts, in every process that a compared program has started.

hooks/observing.py puts this folder on PYTHONPATH. It must not break any Python, however old.
"""

import importlib
import os
import sys


def _join_the_launch() -> None:
    site = os.path.dirname(__file__)  # noqa: PTH120
    bundle, package = os.path.split(os.path.dirname(site))  # noqa: PTH120
    sys.path[:] = [bundle] + [path for path in sys.path if path != site]
    try:
        if sys.version_info >= (3, 8):  # noqa: UP036
            importlib.import_module(package + ".hooks.observing").join()
    finally:
        sys.path.remove(bundle)


def _import_the_hidden_one() -> None:
    """Give the installation's own sitecustomize its turn."""
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = ours


_join_the_launch()
_import_the_hidden_one()
