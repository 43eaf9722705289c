"""Robot presets and pretrained policies. Installed as `robot_adb.assets`."""
