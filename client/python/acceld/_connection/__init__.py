"""Finding a daemon, choosing among several, and making gRPC calls to one.

The relay of a forked child imports this package, so this file must import nothing.
"""
