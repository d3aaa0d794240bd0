"""What the models and runs of earlier releases need in order to load, predict the same, and go on where they stopped.

Those releases had three read-once trackers: one that chose among candidates, one that copied, and a corrector. No new
run begins with any of them, and no new code may build on this folder.
"""
