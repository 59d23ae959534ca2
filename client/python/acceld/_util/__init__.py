"""Threads, timeouts, atomic steps and files. Nothing here knows of a daemon."""
