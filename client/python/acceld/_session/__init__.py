"""The inside of a session: its calls and their retries, its transfers and its objects."""
