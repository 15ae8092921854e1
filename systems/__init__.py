"""The built-in systems. A file dropped into this folder is registered as it is."""
