"""The read-once tracker under `--open_values`, which also copies values, and takes catalogues and new slots."""
