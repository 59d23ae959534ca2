#!/bin/sh
# usage: nvidia-nodes.sh [FOLDER]
# Loads NVIDIA's kernel modules, and makes their device nodes. The driver does that at its first use,
# through the setuid program nvidia-modprobe, but the service may not gain privileges.
proc=${1:-/proc/driver/nvidia}
command -v nvidia-modprobe >/dev/null || exit 0

# Minor number 255 is /dev/nvidiactl. The folder exists only once this has loaded the module.
nvidia-modprobe -c 255 || exit 1
sed -n 's/^Device Minor:[[:space:]]*//p' "$proc"/gpus/*/information | while read -r minor; do
  nvidia-modprobe -c "$minor"
done

# Each MIG instance has nodes in /dev/nvidia-caps.
for access in "$proc"/capabilities/gpu*/mig/gi*/access "$proc"/capabilities/gpu*/mig/gi*/ci*/access; do
  [ ! -e "$access" ] || nvidia-modprobe -f "$access"
done

# With -u, it acts on the module for unified memory, and not on the main one.
nvidia-modprobe -u -c 0
