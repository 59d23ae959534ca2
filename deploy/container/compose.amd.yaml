# For ROCm, build on an Ubuntu or Debian image that has it, as BASE.
services:
  acceld:
    build:
      args: {DRIVERS: mesa-vulkan-drivers}
    devices: [/dev/kfd, /dev/dri]
    group_add: ["${RENDER_GID:?set it to the group number of /dev/dri/renderD128}"]
