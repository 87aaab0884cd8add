"""The CollagePrompt paper: arranging collages, learning to, and measuring what it gains."""
