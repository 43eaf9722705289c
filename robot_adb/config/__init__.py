"""Task files: loading, inheritance and the shared schema."""
