"""The table of labels, people's labels for its rows, and its audit."""
