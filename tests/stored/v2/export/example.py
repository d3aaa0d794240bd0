"""Tracks a short dialogue with the exported tracker in this folder.

pip install -r requirements.txt
python example.py
"""

from pathlib import Path

from onnx_tracker import OnnxTracker

TURNS = [
    ("", "I need a cheap hotel in the north."),
    ("For how many people?", "For 2 people, from Friday."),
]

if __name__ == "__main__":
    tracker = OnnxTracker(Path(__file__).parent)
    memory = None
    for system, user in TURNS:
        reading = tracker.step(system, user, memory)
        memory = reading.memory
        print(user, reading.state)
