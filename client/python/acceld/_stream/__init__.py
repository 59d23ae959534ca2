"""A session's command stream: batches of commands out, and events in."""
