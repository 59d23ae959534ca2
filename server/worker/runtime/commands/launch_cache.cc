#include "server/worker/runtime/commands/launch_cache.h"

#include <algorithm>
#include <span>

#include "backends/features.h"
#include "base/status_macros.h"
#include "server/worker/runtime/commands/recording.h"
#include "server/worker/runtime/memory/host_arena.h"

namespace acceld::worker {
namespace {

// A graph's launch costs about as much as a few kernels', and building it as a few launches of it.
constexpr size_t kLeastGraphCommands = 4;
constexpr uint64_t kLaunchesBeforeGraph = 4;
// These bound the driver's memory.
constexpr size_t kMaxLaunchEntries = 128;
constexpr size_t kMaxRecordedSteps = 8192;

}  // namespace

// A graph for each long run of commands between library calls.
class LaunchCache::Recorded : public std::enable_shared_from_this<Recorded> {
 public:
  explicit Recorded(backend::Device& device) : device_(device), constants_(device) {}

  Recording& recording() { return recording_; }
  bool has_graphs() const {
    return std::ranges::any_of(runs_, [](const Run& run) { return run.graph != nullptr; });
  }

  // Returns false if the backend declines.
  bool BuildGraphs() {
    const std::span<const backend::Command> commands = recording_.commands();
    size_t start = 0;
    for (const auto& [end, call] : recording_.library_calls()) {
      runs_.push_back({commands.subspan(start, end - start), nullptr, &call});
      start = end;
    }
    runs_.push_back({commands.subspan(start)});
    return std::ranges::all_of(runs_, [&](Run& run) {
      return run.commands.size() < kLeastGraphCommands ||
             (run.graph = device_.CreateGraph(run.commands)) != nullptr;
    });
  }

  // It has graphs, through which the sink keeps all of it.
  absl::Status EnqueueOn(compile::CommandSink& sink) {
    for (const Run& run : runs_) {
      if (run.graph != nullptr) {
        RETURN_IF_ERROR(sink.Replay({shared_from_this(), run.graph.get()}));
      } else {
        for (const backend::Command& command : run.commands) RETURN_IF_ERROR(sink.Enqueue(command));
      }
      if (run.call != nullptr) RETURN_IF_ERROR(sink.Enqueue(*run.call));
    }
    return absl::OkStatus();
  }

 private:
  struct Run {
    std::span<const backend::Command> commands;
    std::unique_ptr<backend::Graph> graph;
    // What follows them.
    const backend::LibraryCall* call = nullptr;
  };

  backend::Device& device_;
  HostArena constants_;
  Recording recording_{&constants_};
  std::vector<Run> runs_;
};

absl::Status LaunchCache::Enqueue(ProgramId id, const compile::Composite& program,
                                  const backend::Dispatch& dispatch, compile::CommandSink& sink) {
  const size_t steps = program.steps();
  if (!uses_graphs_ || steps < kLeastGraphCommands || steps > kMaxRecordedSteps ||
      !sink.takes_graphs()) {
    return program.Enqueue(dispatch, sink);
  }
  const size_t untuned = program.UntunedSteps();
  if (untuned > 0 && sink.trials() != nullptr) return program.Enqueue(dispatch, sink);

  Key key(id, {untuned});
  for (const backend::Range& range : dispatch.bindings)
    key.second.insert(key.second.end(), {range.buffer->serial(), range.offset});
  Entry& entry = entries_[std::move(key)];
  entry.last_use = ++clock_;
  if (++entry.launches == kLaunchesBeforeGraph) {
    auto recorded = std::make_shared<Recorded>(device_);
    if (program.Enqueue(dispatch, recorded->recording()).ok())
      uses_graphs_ = recorded->BuildGraphs();
    if (recorded->has_graphs()) {
      entry.recorded = std::move(recorded);
      weight_ += entry.weight = steps;
    }
  }
  const std::shared_ptr<Recorded> recorded = entry.recorded;
  Trim();
  return recorded != nullptr ? recorded->EnqueueOn(sink) : program.Enqueue(dispatch, sink);
}

void LaunchCache::Trim() {
  while (entries_.size() > kMaxLaunchEntries || weight_ > kMaxRecordedSteps) {
    const auto oldest = std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; });
    weight_ -= oldest->second.weight;
    entries_.erase(oldest);
  }
}

void LaunchCache::Forget(ProgramId id) {
  absl::erase_if(entries_, [&](const auto& entry) {
    if (entry.first.first == id) weight_ -= entry.second.weight;
    return entry.first.first == id;
  });
}

}  // namespace acceld::worker
