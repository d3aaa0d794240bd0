"""`--plugins`: the user's own code, which registers trackers and corpus formats when it is imported."""

import importlib
import sys
from pathlib import Path

from assist_jax.errors import UserError


def load_plugins(names: str) -> None:
    """Imports each module or .py file of a list with commas between its items."""
    for name in filter(None, map(str.strip, names.split(","))):
        path = Path(name).expanduser()
        if path.suffix == ".py" and path.is_file():
            sys.path += {str(path.resolve().parent)} - set(sys.path)
            name = path.stem
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise UserError(f"--plugins={name} cannot be imported ({error}); name a module or a .py file") from None
        if path.suffix == ".py" and not (module.__file__ and path.samefile(module.__file__)):
            raise UserError(f"--plugins={path} has the name of an installed module; rename the file")
