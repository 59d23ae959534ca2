// The folders that one worker may write, which go with this object.
//
// Landlock ties a worker's rights to the folders themselves, so one that is removed cannot be made
// again. A worker therefore gets a folder in each of the host's temporary places, and moves on to
// the next when one has gone.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/os/file.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

class Scratch {
 public:
  // It has as many folders as can be made. Without any, a worker can still do all but compile C
  // and headers.
  Scratch();

  std::vector<std::filesystem::path> paths() const;
  // NAME=VALUE, for the worker's environment.
  std::vector<std::string> Variables(const DriverConfig& driver) const;

 private:
  std::vector<TempDir> folders_;
};

// For the daemon: removes the folders of workers whose daemon was killed.
void RemoveAbandonedScratch();

// For a worker: its folders, in the order of their use.
std::vector<std::string> OwnScratchFolders();
// For a worker, before it compiles: points $TMPDIR at the first of them that is still there.
void ChooseScratchFolder();

}  // namespace acceld::worker
