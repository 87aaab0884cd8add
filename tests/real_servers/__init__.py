"""Real model servers for tests to start on this machine."""
