// Any text as the daemon's config file. A refusal must be an INVALID_ARGUMENT that says something.
#include <array>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "base/os/file.h"
#include "server/config/flags.h"
#include "tests/fuzz/target.h"

namespace acceld::fuzz {
namespace {

void RunConfig(std::string_view input) {
  static const TempDir folder = TempDir::Create().value();
  const std::string path = folder.path() / "acceld.yaml";
  CHECK_OK(WriteFile(path, input));
  const std::array arguments = {"acceld", "--config", path.c_str()};
  const auto config = config::ParseFlags(arguments.size(), arguments.data());
  if (!config.ok()) {
    CHECK(absl::IsInvalidArgument(config.status()) && !config.status().message().empty())
        << config.status();
    return;
  }
  // What starts a daemon must also be good for its reload.
  CHECK_OK(config::Reread(*config).status());
}

}  // namespace

Target MakeTarget() {
  return {
      .run = RunConfig,
      .seeds =
          {"\xEF\xBB\xBFlisten: ['127.0.0.1:1', 'unix:s']\r\nbudget: {cuda: 90%, session: 8 GB}\r\n"
           "sandbox: strict\r\nmax_lease: 1.5h\r\nbackend_option: {dummy.devices: 2}\r\n"
           "quiet: true\r\ncache_size: 1GiB\r\nspare_workers: 2\r\nbackends: [cpu]\r\n",
           R"(anonymous: ci
tenants:
  ops: &ops
    users: [0]
    admin: true
    tokens: ["sha256:00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"]
  ci:
    devices: [cuda, "vulkan:1"]
    budget: {total: 16 GiB, heaps: 50%, "heap:host": 1MB}
    soft_budget: 10%
    max_pinned_memory: 1GiB
    max_sessions: 3
    max_kernel_time: 30s
)",
           "tls: {certificate: acceld.yaml, key: acceld.yaml}\ntenants: {a: &a {certificates: "
           "[x]}, b: *a}\n"},
      .rounds = 1500};
}

}  // namespace acceld::fuzz
