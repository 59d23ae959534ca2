#include "backends/access.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"

namespace acceld::backend {

std::string ExplainLockedNode(const HostNeeds& needs) {
  for (const std::string& pattern : needs.devices) {
    for (const std::string& path : Glob(pattern + "{,/*}")) {
      struct stat node{};
      // Displays and the partitioning of a GPU are not for those who compute.
      if (path.starts_with("/dev/dri/card") || path.starts_with("/dev/nvidia-caps")) continue;
      if (stat(path.c_str(), &node) != 0 || S_ISDIR(node.st_mode) ||
          access(path.c_str(), R_OK | W_OK) == 0)
        continue;
      const group* owner =
          getgrgid(node.st_gid);  // NOLINT(concurrency-mt-unsafe): nothing else asks.
      return absl::StrCat("no permission on ", path, "; add the daemon's user to the group ",
                          owner != nullptr ? owner->gr_name : absl::StrCat(node.st_gid),
                          ", or change the node's mode");
    }
  }
  return "";
}

}  // namespace acceld::backend
