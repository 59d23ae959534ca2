// Session::Save and Restore. docs/api.md has the format of their file.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/internal/state.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/saved.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/crypto.h"
#include "base/os/file.h"
#include "base/os/output_file.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld {
namespace {

constexpr std::string_view kSavedMagic =
    "\x89"
    "acceld\n";
constexpr uint32_t kSavedVersion = 1;
// What is in memory at once.
constexpr uint64_t kPieceBytes = 64 * kMiB;

struct SavedHeader {
  uint32_t version;
  uint32_t contents_size;
};

absl::Status WriteBuffers(OutputFile& file, const v1::SavedBuffers& contents,
                          const NamedBuffers& buffers) {
  const std::string table = contents.SerializeAsString();
  const std::string head = absl::StrCat(
      kSavedMagic, BytesOf(SavedHeader{kSavedVersion, static_cast<uint32_t>(table.size())}), table);
  RETURN_IF_ERROR(file.Write(head + Sha256(head)));
  std::string piece;
  for (const auto& [name, buffer] : buffers) {
    Sha256Stream hash;
    for (uint64_t offset = 0; offset < buffer.size(); offset += piece.size()) {
      piece.resize(std::min(kPieceBytes, buffer.size() - offset));
      RETURN_IF_ERROR(WithContext(buffer.Read(piece.data(), piece.size(), {.offset = offset}),
                                  absl::StrCat("cannot save buffer \"", name, "\"")));
      hash.Add(piece);
      RETURN_IF_ERROR(file.Write(piece));
    }
    RETURN_IF_ERROR(file.Write(hash.Finish()));
  }
  return file.Commit();
}

class SavedFile {
 public:
  absl::Status Open(const std::filesystem::path& path) {
    name_ = path.native();
    file_ = Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat info{};
    if (!file_.valid() || fstat(file_.get(), &info) != 0)
      return absl::ErrnoToStatus(errno, "cannot read " + name_);
    left_ = info.st_size;
    return absl::OkStatus();
  }

  absl::StatusOr<v1::SavedBuffers> ReadContents() {
    std::string head;
    if (!Take(kSavedMagic.size() + sizeof(SavedHeader), head).ok() ||
        !head.starts_with(kSavedMagic))
      return InvalidArgument(name_, " is not a file of saved buffers");
    const auto header = ReadAt<SavedHeader>(head, kSavedMagic.size()).value_or(SavedHeader());
    if (header.version != kSavedVersion) {
      return InvalidArgument(name_, " is of version ", header.version, ", and this client reads ",
                             kSavedVersion);
    }
    std::string table;
    RETURN_IF_ERROR(Take(header.contents_size, table));
    RETURN_IF_ERROR(Verify(Sha256(head + table), "its table of contents"));
    v1::SavedBuffers contents;
    if (!contents.ParseFromString(table)) return Damaged("its table of contents cannot be parsed");
    absl::uint128 promised = 0;
    for (const auto& entry : contents.entries())
      promised += absl::uint128(entry.size()) + kSha256Bytes;
    if (promised != left_)
      return Damaged(absl::StrCat("it has ", left_, " bytes of data, not ", promised));
    return contents;
  }

  absl::Status ReadInto(const Buffer& buffer, std::string_view name) {
    Sha256Stream hash;
    std::string piece;
    for (uint64_t offset = 0; offset < buffer.size(); offset += piece.size()) {
      RETURN_IF_ERROR(Take(std::min(kPieceBytes, buffer.size() - offset), piece));
      hash.Add(piece);
      RETURN_IF_ERROR(buffer.Write(piece, {.offset = offset}));
    }
    return Verify(hash.Finish(), absl::StrCat("buffer \"", name, "\""));
  }

 private:
  absl::Status Damaged(std::string_view how) const {
    return absl::DataLossError(absl::StrCat(name_, " is damaged: ", how));
  }

  absl::Status Take(uint64_t size, std::string& bytes) {
    if (size > left_) return Damaged("it ends too soon");
    bytes.resize(size);
    for (uint64_t filled = 0; filled < size;) {
      const ssize_t got = read(file_.get(), &bytes[filled], size - filled);
      if (got == 0) return Damaged("it ends too soon");
      if (got < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot read " + name_);
      filled += std::max<ssize_t>(got, 0);
    }
    left_ -= size;
    return absl::OkStatus();
  }

  absl::Status Verify(std::string_view sha256, std::string_view what) {
    std::string stored;
    RETURN_IF_ERROR(Take(kSha256Bytes, stored));
    return stored == sha256 ? absl::OkStatus() : Damaged(absl::StrCat(what, " fails its checksum"));
  }

  std::string name_;
  Fd file_;
  uint64_t left_ = 0;
};

// Any memory that can be mapped will do for one that the device lacks.
v1::MemoryType NearestMemory(const v1::Device& device, v1::MemoryType wanted) {
  const auto has = [&](const v1::Heap& heap) {
    return std::ranges::count(heap.memory_types(), wanted) > 0;
  };
  return std::ranges::any_of(device.heaps(), has) ? wanted : v1::MEMORY_TYPE_HOST_VISIBLE;
}

}  // namespace

absl::Status Session::Save(const std::filesystem::path& path, const NamedBuffers& buffers) const {
  v1::SavedBuffers contents;
  for (const auto& [name, buffer] : buffers) {
    const internal::DeviceState& device = *internal::Access::StateOf(buffer)->device;
    if (device.session != state_)
      return InvalidArgument("buffer \"", name, "\" belongs to another session");
    if (name != Printable(name, kKiB))
      return InvalidArgument("a saved buffer's name is up to ", kKiB, " bytes of printable text");
    ASSIGN_OR_RETURN(const v1::BufferInfo info, buffer.Describe());
    v1::SavedBuffers::Entry& entry = *contents.add_entries();
    entry.set_name(name);
    entry.set_size(buffer.size());
    entry.set_device(device.description.device().name());
    entry.set_memory_type(info.memory_type());
  }
  ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  return WriteBuffers(file, contents, buffers);
}

absl::StatusOr<NamedBuffers> Session::Restore(const std::filesystem::path& path,
                                              const std::optional<Device>& device) const {
  SavedFile file;
  RETURN_IF_ERROR(file.Open(path));
  ASSIGN_OR_RETURN(const v1::SavedBuffers contents, file.ReadContents());
  NamedBuffers buffers;
  for (const v1::SavedBuffers::Entry& entry : contents.entries()) {
    ASSIGN_OR_RETURN(const Device place,
                     device ? absl::StatusOr<Device>(*device) : OpenDevice(entry.device()));
    ASSIGN_OR_RETURN(Buffer buffer,
                     place.Allocate(entry.size(), {.memory_type = NearestMemory(
                                                       place.info(), entry.memory_type()),
                                                   .uninitialized = true}));
    RETURN_IF_ERROR(file.ReadInto(buffer, entry.name()));
    buffers.insert_or_assign(entry.name(), std::move(buffer));
  }
  return buffers;
}

}  // namespace acceld
