"""Writes HTML pages from the templates in a package's page/. Each page is one file that loads nothing."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2

from assist_jax import __version__
from assist_jax.console import log
from assist_jax.storage import replacing


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gives a list of the warnings that this thread logs meanwhile, for a page whose reader has not seen them.

    It also gets those that the program has silenced, which stay silent.
    """
    warnings, thread, level, shown = list[str](), threading.get_ident(), log.level, log.getEffectiveLevel()

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and record.thread == thread:
            warnings.append(record.getMessage())
        return record.levelno >= shown

    log.addFilter(collect)
    log.setLevel(min(shown, logging.WARNING))
    try:
        yield warnings
    finally:
        log.setLevel(level)
        log.removeFilter(collect)


def write_page(path: Path, package: str, template: str, **content: Any) -> None:
    """Fills a template and writes the result, either whole or not at all.

    Args:
        path: The file to write.
        package: The package that has the template.
        template: Its name in that package's folder `page`.
        **content: The template's variables. Text in them is escaped.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    page = environment.get_template(template).render(version=__version__, **content)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
