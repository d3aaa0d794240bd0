"""Opens a user's files, and reads the records, cells and states that every layout is made of."""
