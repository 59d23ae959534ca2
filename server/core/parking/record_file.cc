#include "server/core/parking/record_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::core {
namespace {

static_assert(std::endian::native == std::endian::little);

struct FileHeader {
  std::array<char, 8> magic = {'a', 'c', 'c', 'e', 'l', 'd', 'p', '\n'};
  uint32_t version = 1;
};

struct RecordHeader {
  uint32_t size = 0;
  uint32_t checksum = 0;
};

template <typename T>
std::span<char> WritableBytesOf(T& value) {
  return {reinterpret_cast<char*>(&value), sizeof(T)};
}

#ifdef __x86_64__
// Abseil's packages are built without this instruction, and take four times as long.
[[gnu::target("sse4.2")]] absl::crc32c_t ExtendByWords(absl::crc32c_t checksum,
                                                       std::string_view& bytes) {
  uint64_t state = ~static_cast<uint32_t>(checksum);
  for (; const auto word = ReadAt<uint64_t>(bytes, 0); bytes.remove_prefix(sizeof(uint64_t)))
    state = __builtin_ia32_crc32di(state, *word);
  return absl::crc32c_t{~static_cast<uint32_t>(state)};
}
#endif

// It covers all earlier records too, so that none can be left out or moved.
absl::crc32c_t ExtendChecksum(absl::crc32c_t checksum, std::string_view record) {
  const auto size = static_cast<uint32_t>(record.size());
  checksum = absl::ExtendCrc32c(checksum, BytesOf(size));
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) checksum = ExtendByWords(checksum, record);
#endif
  return absl::ExtendCrc32c(checksum, record);
}

}  // namespace

absl::StatusOr<RecordWriter> RecordWriter::Create(const std::filesystem::path& path, bool durable) {
  const OutputOptions options{
      .existing = OutputOptions::Existing::kDiscard, .mode = 0600, .durable = durable};
  ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path, options));
  RETURN_IF_ERROR(file.Write(BytesOf(FileHeader())));
  RecordWriter writer(std::move(file));
  writer.size_ = sizeof(FileHeader);
  return writer;
}

absl::Status RecordWriter::WriteRecord(std::string_view bytes) {
  checksum_ = ExtendChecksum(checksum_, bytes);
  size_ += sizeof(RecordHeader) + bytes.size();
  const RecordHeader header{static_cast<uint32_t>(bytes.size()), static_cast<uint32_t>(checksum_)};
  RETURN_IF_ERROR(file_.Write(BytesOf(header)));
  return file_.Write(bytes);
}

absl::Status RecordWriter::WriteString(std::string_view bytes) {
  RETURN_IF_ERROR(WriteRecord(BytesOf(uint64_t{bytes.size()})));
  for (size_t offset = 0; offset < bytes.size(); offset += kMaxRecordBytes)
    RETURN_IF_ERROR(WriteRecord(bytes.substr(offset, kMaxRecordBytes)));
  return absl::OkStatus();
}

absl::Status RecordWriter::WriteMessage(const google::protobuf::MessageLite& message) {
  std::string bytes;
  if (!message.SerializeToString(&bytes))
    return LimitExceeded("the description of its objects takes more than 2 GiB");
  return WriteString(bytes);
}

absl::Status RecordWriter::WriteFile(int fd, uint64_t size) {
  std::string chunk;
  for (uint64_t offset = 0; offset < size; offset += chunk.size()) {
    chunk.resize(std::min<uint64_t>(size - offset, kMaxRecordBytes));
    ASSIGN_OR_RETURN(const size_t got, ReadFrom(fd, offset, chunk));
    if (got < chunk.size()) return Internal("a file that it was copying has shrunk");
    RETURN_IF_ERROR(WriteRecord(chunk));
  }
  return absl::OkStatus();
}

absl::Status RecordWriter::Commit() {
  RETURN_IF_ERROR(WriteRecord(""));
  return file_.Commit();
}

absl::StatusOr<RecordReader> RecordReader::Open(const std::filesystem::path& path) {
  Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about{};
  if (!file.valid() || fstat(file.get(), &about) != 0)
    return absl::ErrnoToStatus(errno, "cannot read " + path.native());
  RecordReader reader(std::move(file), about.st_size);
  FileHeader header;
  RETURN_IF_ERROR(reader.ReadExactly(WritableBytesOf(header)));
  if (header.magic != FileHeader().magic || header.version == 0) return reader.Damaged();
  if (header.version > FileHeader().version) {
    return Unsupported("its file has version ", header.version,
                       " of the format, which only a later release of acceld can read");
  }
  return reader;
}

absl::Status RecordReader::Damaged() const {
  return absl::DataLossError(absl::StrCat("its file is damaged before byte ", offset_));
}

absl::Status RecordReader::ReadExactly(std::span<char> destination) {
  ASSIGN_OR_RETURN(const size_t got, ReadFrom(file_.get(), offset_, destination));
  offset_ += destination.size();
  if (got == destination.size()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("its file is damaged: it ends after ", size_, " bytes"));
}

absl::StatusOr<size_t> RecordReader::ReadAnyRecord(std::span<char> destination) {
  RecordHeader header;
  RETURN_IF_ERROR(ReadExactly(WritableBytesOf(header)));
  if (header.size > std::min(destination.size(), kMaxRecordBytes)) return Damaged();
  RETURN_IF_ERROR(ReadExactly(destination.first(header.size)));
  checksum_ = ExtendChecksum(checksum_, {destination.data(), header.size});
  if (static_cast<uint32_t>(checksum_) != header.checksum) return Damaged();
  return header.size;
}

absl::StatusOr<size_t> RecordReader::ReadRecord(std::span<char> destination) {
  auto size = ReadAnyRecord(destination);
  return size.ok() && *size == 0 ? Damaged() : size;
}

absl::StatusOr<std::string> RecordReader::ReadString() {
  uint64_t size = 0;
  ASSIGN_OR_RETURN(const size_t got, ReadRecord(WritableBytesOf(size)));
  if (got != sizeof(size) || size > size_) return Damaged();
  std::string bytes(size, '\0');
  for (std::span<char> rest = bytes; !rest.empty();) {
    ASSIGN_OR_RETURN(const size_t part, ReadRecord(rest));
    rest = rest.subspan(part);
  }
  return bytes;
}

absl::Status RecordReader::ReadMessage(google::protobuf::MessageLite& message) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadString());
  return message.ParseFromString(bytes) ? absl::OkStatus() : Damaged();
}

absl::Status RecordReader::ReadFile(int fd, uint64_t size) {
  std::string chunk;
  while (size > 0) {
    chunk.resize(std::min<uint64_t>(size, kMaxRecordBytes));
    ASSIGN_OR_RETURN(const size_t got, ReadRecord(chunk));
    if (fd >= 0) RETURN_IF_ERROR(WriteAll(fd, {chunk.data(), got}));
    size -= got;
  }
  return absl::OkStatus();
}

absl::Status RecordReader::Finish() {
  RETURN_IF_ERROR(ReadAnyRecord({}).status());
  return offset_ == size_ ? absl::OkStatus() : Damaged();
}

}  // namespace acceld::core
