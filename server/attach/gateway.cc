#include "server/attach/gateway.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "backends/attached/protocol.h"
#include "backends/webgpu/page/page.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/attach/browser.h"
#include "server/core/catalog/catalog.h"
#include "server/core/util/durations.h"
#include "server/protocol/control.pb.h"

namespace acceld::attach {
namespace {

constexpr size_t kMaxAgentsOfATenant = 8;
constexpr size_t kMaxHelloBytes = 16 * kKiB;
constexpr absl::Duration kBrowserStartTime = absl::Seconds(45);
constexpr absl::Duration kLongestRestartDelay = absl::Minutes(5);

bool Contains(const auto& list, const auto& item) { return std::ranges::count(list, item) > 0; }

}  // namespace

Gateway::Gateway(const config::Config& config, core::Core& core)
    : config_(config), core_(core), tokens_(config.attach_token_lifetime) {
  for (const auto kind : {v1::BACKEND_KIND_WEBGPU, v1::BACKEND_KIND_WEBCODECS}) {
    if (config.probe.backends && Contains(*config.probe.backends, kind)) own_kinds_.push_back(kind);
  }
}

absl::StatusOr<std::unique_ptr<Gateway>> Gateway::Start(const config::Config& config,
                                                        core::Core& core) {
  std::unique_ptr<Gateway> gateway(new Gateway(config, core));
  Gateway& self = *gateway;
  const Site site{kPageHtml, kPageScript, std::bind_front(&Gateway::Serve, &self)};
  if (config.attach_listen) {
    ASSIGN_OR_RETURN(self.public_server_,
                     WebServer::Start(*config.attach_listen, config.file.tls, site));
  }
  if (self.own_kinds_.empty()) return gateway;
  ASSIGN_OR_RETURN(self.own_server_, WebServer::Start({"127.0.0.1", 0}, {}, site));
  self.own_port_ = self.own_server_->port();
  self.browser_thread_ = std::thread([&self] { self.KeepBrowserRunning(); });
  const auto is_decided = [&self] {
    self.mutex_.AssertHeld();
    return self.HasOwnDevices() || !self.own_failure_.empty();
  };
  const absl::MutexLock lock(self.mutex_, absl::Condition(&is_decided));
  return gateway;
}

Gateway::~Gateway() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  if (browser_thread_.joinable()) browser_thread_.join();
  public_server_ = nullptr;
  own_server_ = nullptr;
}

absl::StatusOr<v1::AttachToken> Gateway::CreateToken(const core::Caller& caller) {
  const auto& address = config_.attach_listen;
  if (!address)
    return Unsupported("attaching is off; start the daemon with --attach_listen=127.0.0.1:7421");
  if (core_.tenants().IsOpenToAll(*caller.tenant)) {
    return MakeError(v1::ERROR_REASON_PERMISSION_DENIED,
                     absl::StrCat("anyone can be tenant \"", caller.tenant->name(),
                                  "\", and an agent would see their data; attach as a tenant that "
                                  "has credentials"));
  }
  v1::AttachToken token;
  token.set_token(tokens_.Create(caller));
  if (address->host != "0.0.0.0" && address->host != "::") token.set_host(address->host);
  token.set_port(public_server_->port());
  token.set_tls(config_.file.tls.has_value());
  *token.mutable_lifetime() = core::ToDurationProto(config_.attach_token_lifetime);
  return token;
}

void Gateway::ReplaceTls(const config::TlsFiles& tls) {
  if (public_server_ != nullptr) public_server_->ReplaceTls(tls);
}

void Gateway::Serve(WebSocket& socket) {
  const absl::Status refusal = Admit(socket);
  if (!refusal.ok()) socket.SendText("refused " + Printable(refusal.message(), kKiB));
}

absl::Status Gateway::Admit(WebSocket& socket) {
  const std::vector<std::string>& offers = socket.offers();
  if (offers.size() != 2 || offers[0] != agent::kProtocol) {
    return InvalidArgument("the daemon speaks ", agent::kProtocol,
                           "; use the agent that came with it");
  }
  std::string_view secret = offers[1];
  if (!absl::ConsumePrefix(&secret, "channel-")) {
    ASSIGN_OR_RETURN(const Owner owner, tokens_.Redeem(absl::StripPrefix(secret, "token-")));
    const absl::Status served = ServeAgent(owner, socket);
    const absl::MutexLock lock(mutex_);
    if (!owner) own_refusal_ = served;
    return served;
  }
  std::vector<std::shared_ptr<Agent>> agents;
  {
    const absl::MutexLock lock(mutex_);
    for (const Attachment& attachment : attachments_) agents.push_back(attachment.agent);
  }
  for (const auto& agent : agents) {
    if (agent->ServeChannel(secret, socket)) return absl::OkStatus();
  }
  return InvalidArgument("no session waits for that channel");
}

absl::Status Gateway::ServeAgent(const Owner& owner, WebSocket& socket) {
  if (owner && !core_.tenants().Knows(*owner)) return core::Revoked();
  std::string hello;
  if (!socket.Receive(hello) || hello.size() > kMaxHelloBytes)
    return InvalidArgument("the agent has not described its device");
  if (hello.starts_with("bye ")) return Unavailable(PrintableLine(hello.substr(4), 400));
  ASSIGN_OR_RETURN(const Place place, Reserve(owner));
  const auto names = AddDevices(place, hello);
  if (!names.ok()) {
    Remove(place);
    return names.status();
  }
  socket.Admit();
  LOG(INFO) << *names << " attached from " << socket.peer() << ", for "
            << (owner ? owner->Describe() : "all tenants");
  socket.SendText("attached " + *names);
  const std::shared_ptr<Agent> agent = place->agent;
  agent->ServeControl(socket, [&](std::string_view why) {
    Remove(place);
    LOG(INFO) << *names << " left: the agent " << why;
  });
  return absl::OkStatus();
}

absl::StatusOr<Gateway::Place> Gateway::Reserve(const Owner& owner) {
  const auto is_allowed = [this, owner] { return !owner || core_.tenants().Knows(*owner); };
  const Agent::BrowserStarter start_browser = [this](const std::string& key) {
    return Browser::Start(config_.browser, OwnPage("channel", key), /*is_watched=*/false);
  };
  Attachment added{TenantOf(owner), 0,
                   owner ? std::make_shared<Agent>(config_.attach_timeout, is_allowed)
                         : std::make_shared<Agent>(kBrowserStartTime, is_allowed, start_browser)};
  const absl::MutexLock lock(mutex_);
  std::set<size_t> taken;
  for (const Attachment& other : attachments_) {
    if (other.tenant == added.tenant) taken.insert(other.slot);
  }
  if (taken.size() >= kMaxAgentsOfATenant)
    return LimitExceeded("the tenant has ", taken.size(), " agents, which is the limit");
  while (taken.contains(added.slot)) ++added.slot;
  return attachments_.insert(attachments_.end(), std::move(added));
}

absl::StatusOr<std::string> Gateway::AddDevices(Place place, std::string_view hello) {
  const std::vector<std::string_view> words = absl::StrSplit(hello, absl::MaxSplits(' ', 2));
  if (words.size() != 3 || words[0] != "attach")
    return InvalidArgument("the first message must be: attach BACKENDS DESCRIPTION");
  const std::set<std::string_view> offered = absl::StrSplit(words[1], ',');
  const auto catalog = core_.catalog();
  std::vector<worker::ProbeResult> devices;
  for (const worker::ProbeResult& backend : catalog->probes()) {
    const v1::BackendKind kind = backend.driver.backend();
    if (!backend.attaches || !offered.contains(NameOf(kind)) ||
        (place->tenant.empty() && !Contains(own_kinds_, kind))) {
      continue;
    }
    worker::DriverConfig driver = backend.driver;
    auto& options = *driver.mutable_options();
    options["description"] = Printable(words[2], kMaxHelloBytes);
    if (!place->tenant.empty()) options["owner"] = place->tenant;
    options["slot"] = absl::StrCat(place->slot);
    ASSIGN_OR_RETURN(devices.emplace_back(), worker::ProbeAgent(config_.probe, driver));
    devices.back().agent = place->agent;
  }
  if (devices.empty()) return InvalidArgument("the agent has none of the backends that can attach");

  const absl::MutexLock lock(mutex_);
  place->devices = std::move(devices);
  RETURN_IF_ERROR(Publish());
  const auto updated = core_.catalog();
  std::vector<std::string> names;
  for (const core::CatalogDevice& device : updated->devices()) {
    if (device.agent == place->agent) names.push_back(device.info.name());
  }
  return absl::StrJoin(names, " ");
}

void Gateway::Remove(Place place) {
  const absl::MutexLock lock(mutex_);
  attachments_.erase(place);
  Publish().IgnoreError();
}

absl::Status Gateway::Publish() {
  std::vector<worker::ProbeResult> all;
  if (!own_failure_.empty() && !HasOwnDevices()) {
    for (const v1::BackendKind kind : own_kinds_) {
      all.push_back({.reason = own_failure_});
      all.back().driver.set_backend(kind);
    }
  }
  for (const Attachment& each : attachments_)
    all.insert(all.end(), each.devices.begin(), each.devices.end());
  return core_.UpdateAttached(std::move(all));
}

bool Gateway::HasOwnDevices() const {
  return std::ranges::any_of(attachments_, [](const Attachment& attachment) {
    return attachment.tenant.empty() && !attachment.devices.empty();
  });
}

std::string Gateway::OwnPage(std::string_view purpose, std::string_view secret) const {
  return absl::StrCat("http://127.0.0.1:", own_port_, "/?", purpose, "#", secret);
}

void Gateway::KeepBrowserRunning() {
  for (absl::Duration delay = absl::Milliseconds(500);;) {
    const absl::Time started = MonotonicNow();
    const absl::Status ended = RunBrowser();
    const absl::MutexLock lock(mutex_);
    if (stopping_) return;
    const std::string failure = absl::StrCat(ended.message(), "; the daemon will try again");
    LOG_IF(WARNING, failure != own_failure_) << "webgpu: " << failure;
    own_failure_ = failure;
    Publish().IgnoreError();
    delay = MonotonicNow() - started > 2 * kBrowserStartTime
                ? absl::Seconds(1)
                : std::min(2 * delay, kLongestRestartDelay);
    if (mutex_.AwaitWithTimeout(absl::Condition(&stopping_), delay)) return;
  }
}

absl::Status Gateway::RunBrowser() {
  {
    const absl::MutexLock lock(mutex_);
    own_refusal_ = absl::OkStatus();
  }
  ASSIGN_OR_RETURN(
      Browser browser,
      Browser::Start(config_.browser, OwnPage("report", tokens_.Create({})), /*is_watched=*/true));
  const absl::Time deadline = MonotonicNow() + kBrowserStartTime;
  for (bool has_served = false; browser.RunFor(absl::Milliseconds(250));) {
    const absl::MutexLock lock(mutex_);
    if (stopping_) return absl::OkStatus();
    RETURN_IF_ERROR(WithContext(own_refusal_, "the daemon's Chromium cannot serve"));
    const bool serves = HasOwnDevices();
    if (has_served && !serves) return Unavailable("the daemon's Chromium has stopped serving");
    has_served = serves;
    if (!serves && MonotonicNow() > deadline)
      return Unavailable("the daemon's Chromium has not attached: ", browser.last_error());
  }
  return Unavailable("the daemon's Chromium has ended: ", browser.last_error());
}

}  // namespace acceld::attach
