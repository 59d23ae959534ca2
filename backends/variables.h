// The environment variables that a backend's drivers and compilers read.
//
// Backends use each other's drivers: Mesa serves Vulkan, OpenGL, OpenCL and wgpu, and NVIDIA's
// driver serves nearly all of them. So every worker gets what all the backends declare together.
#pragma once

#include <string>
#include <vector>

namespace acceld::backend {

struct Variables {
  // The daemon's variables that begin with one of these are passed to a sandboxed worker. The
  // others may be secrets. "NAME=" matches a whole name.
  std::vector<std::string> passed;
  // NAME=VALUE, whatever the daemon's environment says.
  std::vector<std::string> forced;
  // The same, but only in the sandbox. A driver's disk cache belongs here: it would carry one
  // tenant's code to another.
  std::vector<std::string> forced_in_sandbox;
  // NAME=VALUE, unless the daemon's environment has that name.
  std::vector<std::string> defaults;
  // Names that are set, in the sandbox, to a private folder from which libraries can be loaded.
  std::vector<std::string> scratch_folders;
};

}  // namespace acceld::backend
