"""The experiments of the ASSIST paper, each a table and a plot."""
