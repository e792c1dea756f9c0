"""The code behind the Python commands in tools/. Each command is the `main` of one module."""
