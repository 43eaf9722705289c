"""A scene as plain data, the engine protocol, and the engines that implement it."""
