"""Task files, the task base class, and the Gymnasium and SB3 interfaces to them."""
