"""The shared-memory transport, for commands, events and bulk bytes on the daemon's own host.

base/ipc/shared_memory_transport.h has the protocol. Where it is not available, gRPC does the same
work more slowly. These modules can be imported on any system, and are used only on Linux.
"""
