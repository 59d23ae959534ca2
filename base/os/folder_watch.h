// Tells which files of a folder have changed, through inotify, whichever process of this host
// changed them. A FolderWatch belongs to one thread at a time.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

namespace acceld {

class FolderWatch {
 public:
  using Names = std::set<std::string>;

  explicit FolderWatch(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Those made, written, touched or removed since the last call. Unset if any may have been: the
  // first time, once the folder has been replaced, after very many changes, or without inotify.
  std::optional<Names> TakeChanges();

 private:
  class Inotify;

  const std::filesystem::path folder_;
  // Null while the folder is not watched. Inotify's mutex guards what it points to.
  std::shared_ptr<std::optional<Names>> changes_;
  int watch_ = -1;
};

}  // namespace acceld
