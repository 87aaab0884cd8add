"""A table's labels in the forms that other tools take."""
