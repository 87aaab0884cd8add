"""Reading and writing rows, in the formats that people save."""
