"""What to send, and what it should cost. Nothing here sends anything."""
