#include "server/attach/browser.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::attach {
namespace {

// Chromium has no sandbox for root, so that starts it as nobody.
constexpr uid_t kNobody = 65534;

std::string SearchPath() {
  const char* path = std::getenv("PATH");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return path != nullptr ? path : "/usr/bin:/bin";
}

absl::StatusOr<std::string> FindBrowser(const std::string& named) {
  if (!named.empty()) return named;
  for (const char* name : {"chromium-headless-shell", "chrome-headless-shell", "chromium",
                           "chromium-browser", "google-chrome"}) {
    for (const std::string_view folder : absl::StrSplit(SearchPath(), ':')) {
      std::string path = absl::StrCat(folder, "/", name);
      if (access(path.c_str(), X_OK) == 0) return path;
    }
  }
  return Unavailable(
      "there is no Chromium on PATH; install chromium-headless-shell, or set --browser");
}

bool HostHasGpu() {
  return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dri/renderD128", F_OK) == 0;
}

std::vector<std::string> BrowserFlags(const std::filesystem::path& home) {
  const std::string driver = HostHasGpu() ? "native" : "swiftshader";
  return {"--headless", "--no-first-run", "--user-data-dir=" + (home / "profile").native(),
          // It has no business with any other host.
          "--no-proxy-server", "--disable-background-networking", "--disable-component-update",
          "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
          // Containers have little of that.
          "--disable-dev-shm-usage",
          // The daemon has its own limit on a kernel's time.
          "--disable-gpu-watchdog", "--enable-unsafe-webgpu", "--enable-features=Vulkan",
          "--use-vulkan=" + driver, "--use-angle=" + (HostHasGpu() ? "vulkan" : driver),
          "file://" + (home / "start.html").native()};
}

}  // namespace

absl::StatusOr<Browser> Browser::Start(const std::string& program, const std::string& url,
                                       bool is_watched) {
  const bool is_root = geteuid() == 0;
  ASSIGN_OR_RETURN(const std::string found, FindBrowser(program));
  ASSIGN_OR_RETURN(TempDir folder, is_root ? TempDir::CreateIn("/tmp") : TempDir::Create());
  const std::filesystem::path home = folder.path() / "home";
  if (mkdir(home.c_str(), S_IRWXU) != 0) return SystemError("mkdir");
  // Any user can read a command line.
  const std::filesystem::path start = home / "start.html";
  RETURN_IF_ERROR(
      WriteFile(start, absl::StrCat("<meta http-equiv=refresh content='0;url=", url, "'>")));
  std::vector<std::string> command;
  if (is_root) {
    if (chown(start.c_str(), kNobody, kNobody) != 0 || chown(home.c_str(), kNobody, kNobody) != 0 ||
        chmod(folder.path().c_str(), S_IRWXU | S_IXGRP | S_IXOTH) != 0) {
      return SystemError("chown");
    }
    command = {"setpriv", absl::StrCat("--reuid=", kNobody), absl::StrCat("--regid=", kNobody),
               "--clear-groups"};
  }
  command.push_back(found);
  for (std::string& flag : BrowserFlags(home)) command.push_back(std::move(flag));
  ASSIGN_OR_RETURN(Pipe output, Pipe::Create());
  if (!is_watched) output.write = Fd(open("/dev/null", O_WRONLY | O_CLOEXEC));
  const SpawnOptions options{.environment = {{"PATH=" + SearchPath(), "HOME=" + home.native(),
                                              "TMPDIR=" + home.native()}}};
  ASSIGN_OR_RETURN(Process process,
                   Process::Spawn(command, {output.write.get(), output.write.get()}, options));
  return Browser(std::move(folder), std::move(output.read), std::move(process));
}

bool Browser::RunFor(absl::Duration time) {
  const absl::Time end = MonotonicNow() + time;
  std::array<char, 4096> chunk;
  while (MonotonicNow() < end && WaitReadable(output_.get(), end)) {
    const ssize_t size = read(output_.get(), chunk.data(), chunk.size());
    if (size == 0) return false;
    const std::string_view text(chunk.data(), size > 0 ? size : 0);
    for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
      if (!absl::StrContains(last_error_, "FATAL")) last_error_ = PrintableLine(line, 400);
    }
  }
  return true;
}

}  // namespace acceld::attach
