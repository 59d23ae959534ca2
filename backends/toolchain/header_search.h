// Of a Device whose compiler looks for headers in folders of its own. For the thread that compiles.
#pragma once

#include <string>
#include <vector>

namespace acceld::backend {

class HeaderSearch {
 public:
  virtual ~HeaderSearch() = default;
  // Where it looks when no option says otherwise.
  virtual std::vector<std::string> IncludeFolders() = 0;
};

}  // namespace acceld::backend
