# For an NPU, add /dev/accel.
services:
  acceld:
    build:
      args: {DRIVERS: mesa-vulkan-drivers intel-opencl-icd libze1 libze-intel-gpu1}
    devices: [/dev/dri]
    group_add: ["${RENDER_GID:?set it to the group number of /dev/dri/renderD128}"]
