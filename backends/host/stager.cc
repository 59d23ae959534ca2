#include "backends/host/stager.h"

#include <algorithm>
#include <bit>
#include <map>
#include <span>
#include <variant>

#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::host {
namespace {

constexpr uint64_t kPieceBytes = 16 * kMiB;
// No budget is charged for scratch buffers, so they are kept small.
constexpr uint64_t kMaxLaunchBytes = 256 * kMiB;
// No API asks more of a binding's offset.
constexpr uint64_t kWindowAlignment = 4096;

char* OnHost(const Buffer* buffer, uint64_t offset = 0) {
  char* start = buffer != nullptr ? buffer->properties().host : nullptr;
  return start != nullptr ? start + offset : nullptr;
}

bool IsOnHost(const Range& range) { return OnHost(range.buffer) != nullptr; }

// The part of a host buffer that a launch names, and the device buffer that stands in for it.
struct Window {
  uint64_t begin = UINT64_MAX;
  uint64_t end = 0;
  const Buffer* scratch = nullptr;
};
using Windows = std::map<const Buffer*, Window>;

// Ranges of one buffer share a window, so that they alias as they would in place.
absl::StatusOr<Windows> WindowsOf(const Dispatch& dispatch) {
  Windows windows;
  const auto cover = [&](const Range& range) {
    if (!IsOnHost(range)) return;
    Window& window = windows[range.buffer];
    window.begin = std::min(window.begin, range.offset / kWindowAlignment * kWindowAlignment);
    window.end = std::max(window.end, range.offset + range.size);
  };
  std::ranges::for_each(dispatch.bindings, cover);
  cover(dispatch.indirect_grid);
  uint64_t needed = 0;
  for (const auto& [buffer, window] : windows) needed += window.end - window.begin;
  if (needed <= kMaxLaunchBytes) return windows;
  return LimitExceeded("the launch names ", FormatSize(needed),
                       " of host memory, and this backend takes ", FormatSize(kMaxLaunchBytes),
                       "; copy it to device-local buffers");
}

}  // namespace

absl::Status Stager::CheckSize(const Dispatch& dispatch) { return WindowsOf(dispatch).status(); }

absl::Status Stager::Stage(const Command& command) {
  return std::visit([this](const auto& kind) { return Route(kind); }, command);
}

absl::StatusOr<const Buffer*> Stager::Scratch(size_t slot, uint64_t size) {
  if (slot >= scratch_.size()) scratch_.resize(slot + 1);
  std::unique_ptr<Buffer>& buffer = scratch_[slot];
  if (buffer == nullptr || buffer->properties().size < size) {
    ASSIGN_OR_RETURN(buffer, device_.Allocate(std::bit_ceil(std::max(size, kWindowAlignment)),
                                              v1::MEMORY_TYPE_DEVICE_LOCAL));
  }
  return buffer.get();
}

absl::Status Stager::Route(const Copy& copy) {
  const char* from = OnHost(copy.source.buffer, copy.source.offset);
  char* to = OnHost(copy.target, copy.target_offset);
  const uint64_t size = copy.source.size;
  if (from == nullptr) return to == nullptr ? Run(copy) : Download(copy.source, to);
  if (to == nullptr) return Upload(from, {copy.target, copy.target_offset, size});
  ASSIGN_OR_RETURN(const Buffer* scratch, Scratch(0, std::min(size, kPieceBytes)));
  for (uint64_t done = 0; done < size; done += kPieceBytes) {
    const Range piece{scratch, 0, std::min(kPieceBytes, size - done)};
    RETURN_IF_ERROR(Upload(from + done, piece));
    RETURN_IF_ERROR(Download(piece, to + done));
  }
  return absl::OkStatus();
}

absl::Status Stager::Run(const StridedCopy& copy) {
  return CopyByRows(copy, [this](const Copy& row) { return Route(row); });
}

absl::Status Stager::Route(const StridedCopy& copy) {
  return IsOnHost(copy.source) || IsOnHost(copy.target) ? Stager::Run(copy) : Run(copy);
}

absl::Status Stager::Route(const Fill& fill) {
  if (!IsOnHost(fill.range)) return Run(fill);
  const auto& [buffer, offset, size] = fill.range;
  ASSIGN_OR_RETURN(const Buffer* scratch, Scratch(0, std::min(size, kPieceBytes)));
  RETURN_IF_ERROR(Run(Fill{{scratch, 0, std::min(size, kPieceBytes)}, fill.pattern}));
  for (uint64_t done = 0; done < size; done += kPieceBytes) {
    RETURN_IF_ERROR(
        Download({scratch, 0, std::min(kPieceBytes, size - done)}, OnHost(buffer, offset + done)));
  }
  return absl::OkStatus();
}

absl::Status Stager::Route(const Dispatch& dispatch) {
  ASSIGN_OR_RETURN(Windows windows, WindowsOf(dispatch));
  if (windows.empty()) return Run(dispatch);
  uint64_t kept = 0;
  for (const auto& buffer : scratch_) kept += buffer != nullptr ? buffer->properties().size : 0;
  if (kept > 2 * kMaxLaunchBytes) scratch_.clear();
  for (size_t slot = 0; auto& [buffer, window] : windows) {
    ASSIGN_OR_RETURN(window.scratch, Scratch(slot++, window.end - window.begin));
  }

  std::vector<Range> staged(dispatch.bindings.begin(), dispatch.bindings.end());
  staged.push_back(dispatch.indirect_grid);
  for (Range& range : staged) {
    if (!IsOnHost(range)) continue;
    const char* source = OnHost(range.buffer, range.offset);
    const Window& window = windows[range.buffer];
    range = {window.scratch, range.offset - window.begin, range.size};
    if (range.size > 0) RETURN_IF_ERROR(Upload(source, range));
  }
  Dispatch moved = dispatch;
  moved.bindings = std::span(staged).first(dispatch.bindings.size());
  moved.indirect_grid = staged.back();
  RETURN_IF_ERROR(Run(moved));
  for (size_t i = 0; const v1::Binding& binding : dispatch.layout().bindings()) {
    const Range& named = dispatch.bindings[i];
    if (IsOnHost(named) && named.size > 0 && !binding.read_only())
      RETURN_IF_ERROR(Download(staged[i], OnHost(named.buffer, named.offset)));
    ++i;
  }
  return absl::OkStatus();
}

}  // namespace acceld::backend::host
