"""How the project keeps things on a disk or in a bucket."""

from assist_jax.storage.digests import digest, file_digest
from assist_jax.storage.files import (
    FORMAT_VERSIONS,
    cache_folder,
    check_version,
    clear_drafts,
    read_json,
    reading,
    remove,
    replacing,
    write_json,
)

__all__ = [
    "FORMAT_VERSIONS",
    "cache_folder",
    "check_version",
    "clear_drafts",
    "digest",
    "file_digest",
    "read_json",
    "reading",
    "remove",
    "replacing",
    "write_json",
]
