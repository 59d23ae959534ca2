// Admits agents, and keeps the catalog's attached devices as they are. It also keeps the daemon's
// own browser running. Thread-safe.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/attach/agent.h"
#include "server/attach/tokens.h"
#include "server/attach/web_server.h"
#include "server/config/flags.h"
#include "server/config/tls_files.h"
#include "server/core/core.h"
#include "server/core/process/probe.h"
#include "server/core/tenancy/tenants.h"

namespace acceld::attach {

class Gateway {
 public:
  // If the daemon is to have a browser, this waits until that has attached or failed. Both
  // arguments outlive the result.
  static absl::StatusOr<std::unique_ptr<Gateway>> Start(const config::Config& config,
                                                        core::Core& core);
  ~Gateway();

  absl::StatusOr<v1::AttachToken> CreateToken(const core::Caller& caller);
  void ReplaceTls(const config::TlsFiles& tls);

 private:
  struct Attachment {
    std::string tenant;
    // The lowest that its tenant had free. Its UUID follows from that, so UUIDs are used again.
    size_t slot = 0;
    std::shared_ptr<Agent> agent;
    std::vector<worker::ProbeResult> devices = {};
  };
  using Place = std::list<Attachment>::iterator;

  Gateway(const config::Config& config, core::Core& core);

  void Serve(WebSocket& socket);
  absl::Status Admit(WebSocket& socket);
  absl::Status ServeAgent(const Owner& owner, WebSocket& socket);
  absl::StatusOr<Place> Reserve(const Owner& owner);
  // Returns the names of the devices.
  absl::StatusOr<std::string> AddDevices(Place place, std::string_view hello);
  void Remove(Place place);
  absl::Status Publish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::string OwnPage(std::string_view purpose, std::string_view secret) const;
  void KeepBrowserRunning();
  // Returns why it no longer serves.
  absl::Status RunBrowser();
  bool HasOwnDevices() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const config::Config& config_;
  core::Core& core_;
  // The backends that the daemon's own browser is for.
  std::vector<v1::BackendKind> own_kinds_;
  Tokens tokens_;
  absl::Mutex mutex_;
  std::list<Attachment> attachments_ ABSL_GUARDED_BY(mutex_);
  // What the own browser's page has said against itself, and why the browser last failed.
  absl::Status own_refusal_ ABSL_GUARDED_BY(mutex_);
  std::string own_failure_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::unique_ptr<WebServer> public_server_;
  std::unique_ptr<WebServer> own_server_;
  int own_port_ = 0;
  std::thread browser_thread_;
};

}  // namespace acceld::attach
