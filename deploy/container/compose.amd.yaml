# For ROCm, set the build argument BASE to an Ubuntu or Debian image that has ROCm installed.
services:
  acceld:
    build:
      args: {DRIVERS: mesa-vulkan-drivers}
    devices: [/dev/kfd, /dev/dri]
    group_add: ["${RENDER_GID:?set it to the group number of /dev/dri/renderD128}"]
