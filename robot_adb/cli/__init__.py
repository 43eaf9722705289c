"""The `robot-adb` command."""
