# Needs NVIDIA's container toolkit on the host.
services:
  acceld:
    build:
      # NVIDIA's Vulkan and OpenGL drivers need the first two, and OpenCL needs the third, its loader.
      args: {DRIVERS: libegl1 libxext6 ocl-icd-libopencl1}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
