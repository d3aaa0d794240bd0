"""The trackers, one file each, behind one interface whose unit is the dialogue."""
