"""What can be found in a text without any model: tokens, values, numbers, times, dates and negations."""
