"""The metrics, the files in which other trackers publish their output, and the report of `score`."""
