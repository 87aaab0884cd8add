"""Files that hold other files: zip and tar archives, and Parquet files with images in them."""
