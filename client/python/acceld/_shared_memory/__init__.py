"""The same-host lane: commands, events and bulk bytes through shared memory.

The daemon's base/local_lane.h has the protocol. Wherever the lane cannot be had, gRPC does the same
work more slowly. These modules can be imported on any system, and are used only on Linux.
"""
