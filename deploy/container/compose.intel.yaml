# For an NPU, add /dev/accel. For a GPU that is newer than Alchemist, set the build argument BASE to
# an image that has Intel's current drivers, and empty DRIVERS.
services:
  acceld:
    build:
      # Debian 12's intel-opencl-icd also has the Level Zero driver, and libze1 is its loader.
      args: {DRIVERS: mesa-vulkan-drivers intel-opencl-icd libze1}
    devices: [/dev/dri]
    group_add: ["${RENDER_GID:?set it to the group number of /dev/dri/renderD128}"]
