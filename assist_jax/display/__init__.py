"""Tables and HTML pages, in which a user's text stays text."""
