"""The user's data, types, shapes and kernel arguments, checked and converted on the host."""
