#include "server/core/parking/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/api/errors.h"
#include "base/crypto.h"
#include "base/os/output_file.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "google/protobuf/util/time_util.h"
#include "server/core/util/durations.h"

namespace acceld::core {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSessionEnding = ".session";
// For each tenant, of parked sessions and again of dropped ones.
constexpr size_t kMaxEntries = 1024;
constexpr absl::Duration kNoticeLifetime = absl::Hours(30 * 24);
constexpr absl::Duration kDeadClientInterval = absl::Milliseconds(250);
// Timers do not count the time for which the host is suspended.
constexpr absl::Duration kMaxSweepInterval = absl::Minutes(10);
// What parking leaves free for everything else on the disk: this much, or a twentieth of it.
constexpr uint64_t kSpareDiskBytes = kGiB;

absl::Time TimeOf(const parked::Summary& summary) {
  return absl::FromUnixMillis(summary.time_millis());
}

}  // namespace

std::string ParkingStore::KeyOf(std::string_view token) {
  return absl::BytesToHexString(Sha256(token));
}

ParkingStore::ParkingStore(const Settings& settings) : settings_(settings) {
  if (settings.state_dir.empty() || settings.max_parked_time == absl::ZeroDuration()) return;
  const fs::path folder = fs::path(settings.state_dir) / "sessions";
  std::error_code error;
  if (fs::create_directories(settings.state_dir, error))
    fs::permissions(settings.state_dir, fs::perms::owner_all, error);
  if (!error) fs::create_directory(folder, error);
  if (!error) fs::permissions(folder, fs::perms::owner_all, error);
  if (!error) lock_ = Fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!error && (!lock_.valid() || access(folder.c_str(), W_OK) != 0))
    error.assign(errno, std::generic_category());
  if (error) {
    LOG(WARNING) << "sessions cannot be parked, and end with their lease or this daemon: " << folder
                 << ": " << error.message() << "; choose another --state_dir";
    return;
  }
  folder_ = folder;
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    LOG(INFO) << "waiting for another daemon to finish parking its sessions in " << folder;
    flock(lock_.get(), LOCK_EX);
  }
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    Load(file->path());
  }
  flock(lock_.get(), LOCK_UN);
}

void ParkingStore::Load(const fs::path& file) {
  struct stat about{};
  if (stat(file.c_str(), &about) != 0) return;
  const absl::Time changed = absl::FromTimeT(about.st_mtime);
  // A running daemon may be writing a newer one.
  if (file.extension() == kPartialEnding && changed < absl::Now() - absl::Hours(1))
    unlink(file.c_str());
  if (file.extension() != kSessionEnding) return;
  Entry entry{.bytes = static_cast<uint64_t>(about.st_size)};
  auto reader = RecordReader::Open(file);
  const absl::Status status = reader.ok() ? reader->ReadMessage(entry.summary) : reader.status();
  if (!status.ok()) {
    // The file stays as it is, for a daemon that can read it.
    LOG(WARNING) << "cannot resume the session in " << file << ": " << status.message();
    entry.summary.Clear();
    entry.summary.set_dropped(absl::StrCat("it was parked, but ", status.message()));
    entry.summary.set_time_millis(absl::ToUnixMillis(changed));
  }
  entry.client = LocalProcess::Find(entry.summary.client_process());
  entry.listed = !settings_.state_dir_is_default;
  const absl::MutexLock lock(mutex_);
  entries_.emplace(file.stem(), std::move(entry));
}

void ParkingStore::SetAddresses(const std::vector<std::string>& addresses) {
  const absl::MutexLock lock(mutex_);
  addresses_ = addresses;
  for (auto& [key, entry] : entries_) {
    entry.listed |=
        std::ranges::find_first_of(addresses, entry.summary.addresses()) != addresses.end();
  }
}

void ParkingStore::ExcludeSuccessors() {
  if (enabled()) flock(lock_.get(), LOCK_SH);
}

fs::path ParkingStore::PathOf(const std::string& key) const {
  return folder_ / absl::StrCat(key, kSessionEnding);
}

std::optional<parked::Summary> ParkingStore::Find(const std::string& key) const {
  const absl::MutexLock lock(mutex_);
  const auto entry = entries_.find(key);
  return entry != entries_.end() ? std::optional(entry->second.summary) : std::nullopt;
}

std::vector<std::pair<std::string, v1::SessionInfo>> ParkingStore::List() const {
  std::vector<std::pair<std::string, v1::SessionInfo>> sessions;
  const absl::Time now = absl::Now();
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    if (!entry.is_parked()) continue;
    v1::SessionInfo& info = sessions.emplace_back(key, entry.summary.info()).second;
    info.set_parked_bytes(entry.bytes);
    *info.mutable_age() += ToDurationProto(std::max(now - TimeOf(entry.summary), {}));
  }
  return sessions;
}

uint64_t ParkingStore::HighestId() const {
  uint64_t highest = 0;
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    if (entry.summary.dropped().empty()) highest = std::max(highest, entry.summary.info().id());
  }
  return highest;
}

absl::Status ParkingStore::WriteNotice(const std::string& key,
                                       const parked::Summary& summary) const {
  ASSIGN_OR_RETURN(RecordWriter writer, RecordWriter::Create(PathOf(key), /*durable=*/false));
  RETURN_IF_ERROR(writer.WriteMessage(summary));
  return writer.Commit();
}

void ParkingStore::MarkDropped(Entries::value_type& entry, std::string_view why, Dropped& dropped) {
  parked::Summary& summary = entry.second.summary;
  LOG(INFO) << "parked session " << summary.info().id() << " is dropped: " << why;
  summary.set_dropped(why);
  summary.set_time_millis(absl::ToUnixMillis(absl::Now()));
  entry.second.bytes = 0;
  entry.second.busy = false;
  dropped.emplace_back(entry.first, entry.second.summary);
}

void ParkingStore::WriteNotices(const Dropped& dropped) const {
  for (const auto& [key, summary] : dropped) {
    if (!WriteNotice(key, summary).ok()) {
      // On a full disk, the data must make way for the notice.
      unlink(PathOf(key).c_str());
      WriteNotice(key, summary).IgnoreError();
    }
    // It has been removed meanwhile.
    if (!Find(key)) unlink(PathOf(key).c_str());
  }
}

std::vector<ParkingStore::Entries::value_type*> ParkingStore::EntriesOf(const std::string& tenant) {
  std::vector<Entries::value_type*> own;
  for (auto& entry : entries_) {
    if (entry.second.listed && entry.second.summary.info().tenant() == tenant)
      own.push_back(&entry);
  }
  std::ranges::sort(own, {}, [](const auto* entry) { return entry->second.summary.time_millis(); });
  return own;
}

void ParkingStore::LimitCount(const std::string& tenant) {
  Dropped dropped;
  std::vector<std::string> forgotten;
  {
    const absl::MutexLock lock(mutex_);
    std::vector<Entries::value_type*> parked;
    for (auto* entry : EntriesOf(tenant)) {
      if (entry->second.is_parked()) parked.push_back(entry);
      if (!entry->second.summary.dropped().empty()) forgotten.push_back(entry->first);
    }
    forgotten.resize(forgotten.size() - std::min(forgotten.size(), kMaxEntries));
    parked.resize(parked.size() - std::min(parked.size(), kMaxEntries));
    for (auto* entry : parked) {
      MarkDropped(*entry,
                  absl::StrCat("it was the oldest of its tenant's parked sessions, of which ",
                               kMaxEntries, " are kept"),
                  dropped);
    }
  }
  WriteNotices(dropped);
  for (const std::string& key : forgotten) Remove(key).IgnoreError();
}

absl::StatusOr<RecordWriter> ParkingStore::Begin(const std::string& key, parked::Summary summary) {
  summary.set_time_millis(absl::ToUnixMillis(absl::Now()));
  summary.set_keep_millis(absl::ToInt64Milliseconds(settings_.max_parked_time));
  {
    const absl::MutexLock lock(mutex_);
    summary.mutable_addresses()->Assign(addresses_.begin(), addresses_.end());
    entries_.insert_or_assign(key, Entry{.summary = summary,
                                         .client = LocalProcess::Find(summary.client_process()),
                                         .busy = true});
  }
  parked::Summary notice = summary;
  notice.set_dropped("the daemon was stopped before it had finished saving it");
  RETURN_IF_ERROR(WriteNotice(key, notice));
  ASSIGN_OR_RETURN(RecordWriter writer, RecordWriter::Create(PathOf(key), /*durable=*/true));
  RETURN_IF_ERROR(writer.WriteMessage(summary));
  return writer;
}

absl::Status ParkingStore::Reserve(const std::string& key, uint64_t bytes) {
  std::error_code unknown;
  const fs::space_info disk = fs::space(folder_, unknown);
  const uint64_t spare = std::min(kSpareDiskBytes, disk.capacity / 20);
  const uint64_t free = unknown ? UINT64_MAX : disk.available - std::min(disk.available, spare);
  const uint64_t limit = settings_.max_parked_bytes;
  Dropped dropped;
  {
    const absl::MutexLock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return Unavailable("it has been closed");
    auto own = EntriesOf(found->second.summary.info().tenant());
    uint64_t total = bytes;
    uint64_t droppable = 0;
    for (const auto* entry : own) {
      total += entry->second.bytes;
      if (entry->second.is_parked()) droppable += entry->second.bytes;
    }
    const uint64_t over_limit = total - std::min(total, limit);
    const uint64_t over_disk = bytes - std::min(bytes, free);
    if (over_limit > droppable) {
      return LimitExceeded("it needs ", FormatSize(found->second.bytes + bytes),
                           ", and its tenant's parked sessions may take ", FormatSize(limit),
                           " (--max_parked_size)");
    }
    if (over_disk > droppable) {
      return LimitExceeded("it needs ", FormatSize(bytes), ", and the disk of ", folder_.native(),
                           " is full: it has ", FormatSize(free), " to spare");
    }
    const std::string why =
        absl::StrCat("it was parked, and had to make way for a later session of its tenant, ",
                     over_limit > 0 ? "within --max_parked_size" : "on a full disk");
    uint64_t missing = std::max(over_limit, over_disk);
    for (auto* entry : own) {
      if (missing == 0 || !entry->second.is_parked()) continue;
      missing -= std::min(missing, entry->second.bytes);
      MarkDropped(*entry, why, dropped);
    }
    found->second.bytes += bytes;
  }
  WriteNotices(dropped);
  return absl::OkStatus();
}

absl::Status ParkingStore::Commit(const std::string& key, RecordWriter& writer) {
  RETURN_IF_ERROR(writer.Commit());
  std::string tenant;
  {
    const absl::MutexLock lock(mutex_);
    const auto entry = entries_.find(key);
    if (entry != entries_.end()) {
      entry->second.bytes = writer.size();
      entry->second.busy = false;
      tenant = entry->second.summary.info().tenant();
    }
  }
  // The session has been closed meanwhile.
  if (tenant.empty()) unlink(PathOf(key).c_str());
  LimitCount(tenant);
  return absl::OkStatus();
}

absl::StatusOr<RecordReader> ParkingStore::Read(const std::string& key) {
  {
    const absl::MutexLock lock(mutex_);
    const auto entry = entries_.find(key);
    if (entry == entries_.end() || !entry->second.summary.dropped().empty())
      return Unavailable("it has just been dropped");
    entry->second.busy = true;
  }
  auto reader = RecordReader::Open(PathOf(key));
  if (absl::IsNotFound(reader.status())) return absl::DataLossError("its file has been removed");
  RETURN_IF_ERROR(reader.status());
  parked::Summary summary;
  RETURN_IF_ERROR(reader->ReadMessage(summary));
  // By another daemon with the same folder.
  if (!summary.dropped().empty()) return absl::DataLossError(summary.dropped());
  return reader;
}

void ParkingStore::Keep(const std::string& key) {
  const absl::MutexLock lock(mutex_);
  if (const auto entry = entries_.find(key); entry != entries_.end()) entry->second.busy = false;
}

void ParkingStore::Drop(const std::string& key, std::string_view why) {
  Dropped dropped;
  {
    const absl::MutexLock lock(mutex_);
    const auto entry = entries_.find(key);
    if (entry == entries_.end()) return;
    MarkDropped(*entry, why, dropped);
  }
  WriteNotices(dropped);
  LimitCount(dropped.front().second.info().tenant());
}

absl::Status ParkingStore::Remove(const std::string& key) {
  if (!enabled()) return absl::OkStatus();
  // The entry goes first, so that whoever is writing the file removes it afterwards.
  absl::ReleasableMutexLock lock(mutex_);
  auto entry = entries_.extract(key);
  lock.Release();
  // If the file came back after a power cut, it would pass for the session's latest state.
  const fs::path file = PathOf(key);
  const bool is_gone = unlink(file.c_str()) == 0 ? fsync(lock_.get()) == 0 : errno == ENOENT;
  if (is_gone || entry.empty()) return absl::OkStatus();
  const absl::Status error = absl::ErrnoToStatus(errno, "cannot remove " + file.native());
  const absl::MutexLock again(mutex_);
  entries_.insert(std::move(entry));
  return error;
}

absl::Time ParkingStore::ExpiryOf(const Entry& entry) const {
  const parked::Summary& summary = entry.summary;
  if (!summary.dropped().empty()) return TimeOf(summary) + kNoticeLifetime;
  return TimeOf(summary) +
         (entry.listed ? settings_.max_parked_time : absl::Milliseconds(summary.keep_millis()));
}

std::optional<absl::Duration> ParkingStore::Sweep() {
  const absl::Time now = absl::Now();
  std::optional<absl::Duration> next;
  Dropped dropped;
  std::vector<std::string> forgotten;
  {
    const absl::MutexLock lock(mutex_);
    for (auto& keyed : entries_) {
      Entry& entry = keyed.second;
      const bool client_has_ended = entry.client
                                        ? entry.client->HasEnded()
                                        : LocalProcess::HasEnded(entry.summary.client_process());
      const absl::Duration left = ExpiryOf(entry) - now;
      if (entry.busy) continue;
      if (client_has_ended || (left <= absl::ZeroDuration() && !entry.summary.dropped().empty())) {
        forgotten.push_back(keyed.first);
        continue;
      }
      next = std::min(next.value_or(kMaxSweepInterval), entry.client ? kDeadClientInterval : left);
      if (left > absl::ZeroDuration()) continue;
      const absl::Duration kept = ExpiryOf(entry) - TimeOf(entry.summary);
      MarkDropped(keyed,
                  absl::StrCat("it was parked for longer than ", absl::FormatDuration(kept),
                               " (--max_parked_time)"),
                  dropped);
    }
  }
  WriteNotices(dropped);
  for (const std::string& key : forgotten) Remove(key).IgnoreError();
  return next;
}

}  // namespace acceld::core
