"""The emulator and checker."""
