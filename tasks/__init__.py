"""One TOML file per task and one Python file per kind of task. Installed as `robot_adb.tasks`."""
