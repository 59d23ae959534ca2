#include "base/os/folder_watch.h"

#include <sys/inotify.h>
#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "base/os/file.h"

namespace acceld {

// One for the process, since a user may have only 128.
class FolderWatch::Inotify {
 public:
  std::optional<Names> Take(FolderWatch& folder) {
    constexpr uint32_t kEvents =
        IN_CREATE | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE | IN_DELETE | IN_EXCL_UNLINK | IN_ONLYDIR;
    const absl::MutexLock lock(mutex_);
    if (!fd_.valid()) fd_ = Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    // It gives the same number for as long as the path leads to the same folder.
    const int watch = inotify_add_watch(fd_.get(), folder.folder_.c_str(), kEvents);
    ReadEvents();
    if (std::exchange(folder.watch_, watch) != watch) {
      folder.changes_ = watch < 0 ? nullptr : std::make_shared<std::optional<Names>>();
      if (watch >= 0) listeners_.emplace(watch, folder.changes_);
    }
    if (folder.changes_ == nullptr) return std::nullopt;
    return std::exchange(*folder.changes_, Names());
  }

 private:
  static constexpr size_t kMaxNames = 16384;

  void ReadEvents() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::array<char, 16384> buffer;
    for (ssize_t size = 0; (size = read(fd_.get(), buffer.data(), buffer.size())) > 0;) {
      for (std::string_view rest(buffer.data(), size); !rest.empty();) {
        inotify_event event{};
        std::memcpy(&event, rest.data(), sizeof(event));
        const std::string_view padded = rest.substr(sizeof(event), event.len);
        Note(event.wd, event.mask, padded.substr(0, padded.find('\0')));
        rest.remove_prefix(sizeof(event) + event.len);
      }
    }
  }

  void Note(int watch, uint32_t mask, std::string_view name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool overflowed = (mask & IN_Q_OVERFLOW) != 0;
    const auto [first, last] = overflowed ? std::pair(listeners_.begin(), listeners_.end())
                                          : listeners_.equal_range(watch);
    for (auto listener = first; listener != last; ++listener) {
      const auto changes = listener->second.lock();
      if (changes == nullptr) continue;
      std::optional<Names>& names = *changes;
      if (names && !name.empty()) names->emplace(name);
      if (overflowed || (names && names->size() > kMaxNames)) names.reset();
    }
    if ((mask & IN_IGNORED) != 0) listeners_.erase(watch);
  }

  absl::Mutex mutex_;
  Fd fd_ ABSL_GUARDED_BY(mutex_);
  std::multimap<int, std::weak_ptr<std::optional<Names>>> listeners_ ABSL_GUARDED_BY(mutex_);
};

std::optional<FolderWatch::Names> FolderWatch::TakeChanges() {
  static absl::NoDestructor<Inotify> inotify;
  return inotify->Take(*this);
}

}  // namespace acceld
