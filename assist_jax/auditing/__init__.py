"""`audit`: suspect labels, and the corpus with the reviewed ones corrected."""
