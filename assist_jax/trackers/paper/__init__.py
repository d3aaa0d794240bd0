"""The paper's trackers: AUX-DST, STAR and SOM-DST."""
