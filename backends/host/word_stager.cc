#include "backends/host/word_stager.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "acceld/v1/device.pb.h"
#include "base/api/extent.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::host {
namespace {

constexpr uint64_t kWord = 4;
constexpr uint64_t kMoveBytes = 8 * kMiB;
constexpr uint32_t kMoverThreads = 256;
constexpr uint64_t kReusedTemporaryBytes = kMiB;

bool IsWholeWords(const Range& range) { return (range.offset | range.size) % kWord == 0; }

// The least range around `range` that begins at a multiple of `alignment` and ends with a word.
Range Widened(const Range& range, uint64_t alignment) {
  const uint64_t begin = range.offset / alignment * alignment;
  return {range.buffer, begin, RoundUp(range.offset + range.size, kWord) - begin};
}

// Calls `use` with each chunk of `range`, and how far into it that is.
absl::Status InChunks(const Range& range, uint64_t most,
                      absl::FunctionRef<absl::Status(const Range&, uint64_t)> use) {
  for (uint64_t done = 0; done < range.size; done += most) {
    RETURN_IF_ERROR(
        use({range.buffer, range.offset + done, std::min(most, range.size - done)}, done));
  }
  return absl::OkStatus();
}

}  // namespace

void Rows::Gather(const char* read, char* target) const {
  for (uint64_t i = 0; i < count; ++i)
    std::memcpy(target + i * size, read + first + i * pitch, size);
}

absl::StatusOr<std::shared_ptr<Buffer>> WordStager::Temporary(uint64_t size) {
  if (size > kReusedTemporaryBytes) return device().Allocate(size, v1::MEMORY_TYPE_DEVICE_LOCAL);
  for (const auto& buffer : temporaries_) {
    if (buffer.use_count() == 1) return buffer;
  }
  ASSIGN_OR_RETURN(auto buffer,
                   device().Allocate(kReusedTemporaryBytes, v1::MEMORY_TYPE_DEVICE_LOCAL));
  return temporaries_.emplace_back(std::move(buffer));
}

absl::Status WordStager::Upload(const char* source, const Range& target) {
  return InChunks(target, chunk_bytes_, [&](const Range& chunk, uint64_t done) -> absl::Status {
    const std::string_view bytes(source + done, chunk.size);
    if (IsWholeWords(chunk)) return WriteWords(bytes, chunk);
    std::string padded(bytes);
    padded.resize(RoundUp(padded.size(), kWord));
    ASSIGN_OR_RETURN(const auto words, Temporary(padded.size()));
    RETURN_IF_ERROR(WriteWords(padded, {words.get(), 0, padded.size()}));
    return Move({words.get(), 0, chunk.size}, chunk, std::nullopt);
  });
}

absl::Status WordStager::Download(const Range& source, char* target) {
  return InChunks(source, chunk_bytes_, [&](const Range& chunk, uint64_t done) {
    const Range words = Widened(chunk, kWord);
    return ReadWords(words, {chunk.offset - words.offset, chunk.size}, target + done);
  });
}

absl::Status WordStager::Transfer(const ImageTransfer& transfer) {
  const uint64_t row = transfer.row_bytes();
  if (transfer.bytes.buffer->properties().host != nullptr) {
    return ForEachRun(transfer, chunk_bytes_ / RoundUp(row, kRowAlignment),
                      [this](const ImageTransfer& part) { return TransferPiece(part); });
  }
  if (row % kRowAlignment == 0) return CopyTexels(transfer, row);
  return ForEachRun(transfer, 1, [this](const ImageTransfer& part) {
    return CopyTexels(part, RoundUp(part.bytes.size, kRowAlignment));
  });
}

absl::Status WordStager::TransferPiece(const ImageTransfer& transfer) {
  char* host = transfer.bytes.buffer->properties().host + transfer.bytes.offset;
  if (transfer.to_image) return WriteTexels({host, transfer.bytes.size}, transfer);
  const uint64_t row = transfer.row_bytes();
  const Rows rows{0, row, transfer.bytes.size / row, RoundUp(row, kRowAlignment)};
  ASSIGN_OR_RETURN(const auto padded, Temporary(rows.count * rows.pitch));
  ImageTransfer staged = transfer;
  staged.bytes = {padded.get(), 0, rows.count * rows.pitch};
  RETURN_IF_ERROR(CopyTexels(staged, rows.pitch));
  return ReadWords(staged.bytes, rows, host);
}

absl::Status WordStager::Run(const Copy& copy) {
  const Range target{copy.target, copy.target_offset, copy.source.size};
  if (copy.source.buffer == target.buffer || !IsWholeWords(copy.source) || !IsWholeWords(target))
    return Move(copy.source, target, std::nullopt);
  return CopyWords(copy);
}

absl::Status WordStager::Run(const Fill& fill) {
  return fill.pattern == 0 ? ClearWords(fill.range) : Move({}, fill.range, fill.pattern);
}

absl::Status WordStager::Move(const Range& source, const Range& target,
                              std::optional<uint32_t> pattern) {
  // A fill reads nothing, but must bind something.
  std::shared_ptr<Buffer> unread;
  if (pattern) {
    ASSIGN_OR_RETURN(unread, Temporary(kWord));
  }
  return InChunks(target, kMoveBytes, [&](const Range& to, uint64_t done) {
    const Range from = pattern ? Range{unread.get(), 0, kWord}
                               : Range{source.buffer, source.offset + done, to.size};
    const std::array bindings = {Widened(from, binding_alignment_),
                                 Widened(to, binding_alignment_)};
    const auto begin = static_cast<uint32_t>(to.offset % binding_alignment_);
    const std::array<uint32_t, 5> job = {static_cast<uint32_t>(from.offset % binding_alignment_),
                                         begin, static_cast<uint32_t>(begin + to.size),
                                         pattern.value_or(0), pattern ? 1U : 0U};
    const auto groups = static_cast<uint32_t>(Widened(to, kWord).size / kWord / kMoverThreads + 1);
    return Run(Dispatch{.program = &mover_,
                        .grid = {groups, 1, 1},
                        .block = {kMoverThreads, 1, 1},
                        .parameters = BytesOf(job),
                        .bindings = bindings});
  });
}

absl::Status WordStager::Run(const Dispatch& dispatch) {
  const size_t count = dispatch.bindings.size();
  std::vector<Range> ranges;
  std::vector<std::shared_ptr<Buffer>> copies;
  for (size_t i = 0; i <= count; ++i) {
    Range range = i < count ? dispatch.bindings[i] : dispatch.indirect_grid;
    if (range.buffer == nullptr || !NeedsCopy(dispatch, i)) continue;
    if (i == count) range.size = sizeof(Extent);
    const Range words = Widened(range, kWord);
    ASSIGN_OR_RETURN(copies.emplace_back(), Temporary(words.size));
    RETURN_IF_ERROR(CopyWords({words, copies.back().get(), 0}));
    if (ranges.empty()) {
      ranges.assign(dispatch.bindings.begin(), dispatch.bindings.end());
      ranges.push_back(dispatch.indirect_grid);
    }
    ranges[i] = {copies.back().get(), 0, range.size};
  }
  if (ranges.empty()) return Launch(dispatch);
  Dispatch detached = dispatch;
  detached.bindings = std::span(ranges).first(count);
  detached.indirect_grid = ranges.back();
  return Launch(detached);
}

}  // namespace acceld::backend::host
