"""One module or folder a format. `registry` lists them, and `choice` picks a file's."""
