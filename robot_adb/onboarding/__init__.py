"""Creates a task file from a vendor's description, and validates a task."""
