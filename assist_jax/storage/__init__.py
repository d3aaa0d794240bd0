"""How the project keeps things on a disk or in a bucket."""

from assist_jax.storage.digests import digest, file_digest
from assist_jax.storage.files import cache_folder, clear_drafts, remove, replacing
from assist_jax.storage.formats import FORMAT_VERSIONS, check_version, read_json, reading, write_json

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
