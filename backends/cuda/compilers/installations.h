// Finds the parts of CUDA toolkits, as NVIDIA, conda, pip, Debian and acceld's own packages lay
// them out. It lists no folder, which the sandbox would refuse, so every process finds the same.
// Thread-safe.
#pragma once

#include <string>
#include <vector>

namespace acceld::backend::cuda {

// Each list has the preferred one first.

// Paths of NVRTC `major`, besides any that the dynamic loader finds by itself.
std::vector<std::string> FindNvrtcLibraries(int major);
std::vector<std::string> FindNvccPrograms();

// The headers for the NVRTC at `library`: its own, and those of one more toolkit of that major
// version, since neither pip's package nor ours has them all.
std::vector<std::string> FindIncludeFolders(const std::string& library, int major);

// The folders of all those, and of the programs that nvcc runs, for the sandbox.
std::vector<std::string> ToolkitFolders();
std::vector<std::string> FoldersOfNvcc(const std::string& nvcc);

}  // namespace acceld::backend::cuda
