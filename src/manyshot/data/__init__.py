"""Reading and writing what users have: images, tables and class lists."""
