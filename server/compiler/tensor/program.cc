#include "server/compiler/tensor/program.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "acceld/v1/tensor.pb.h"
#include "backends/features.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/api/shapes.h"
#include "base/bytes.h"
#include "base/crypto.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/compiler/composite.h"
#include "server/compiler/tensor/emit/emitter.h"
#include "server/compiler/tensor/emit/launch_shapes.h"
#include "server/compiler/tensor/emit/writer.h"
#include "server/compiler/tensor/graph/check.h"
#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/plan/plan.h"
#include "server/compiler/tensor/stablehlo.h"
#include "server/compiler/tensor/tuning.h"

namespace acceld::compile::tensor {

struct CompiledKernel {
  std::unique_ptr<backend::Program> native;
  // By Workload::Class. Only the worker's main thread uses it.
  absl::flat_hash_map<uint32_t, LaunchShape> tuned;
};

namespace {

// Beyond those that programs use.
constexpr size_t kMaxKeptKernels = 1024;
// Every API allows as many along x.
constexpr int64_t kMaxGridLength = 65535;
// What OpenGL and WebGPU promise.
constexpr int kMaxShaderBuffers = 8;

using Ranges = absl::InlinedVector<backend::Range, 8>;

// A step, ready to launch.
struct Ready {
  std::vector<Place> buffers;
  // Null for the library's, which `product` then tells of.
  std::shared_ptr<CompiledKernel> kernel;
  std::optional<Product> product;
  std::vector<uint32_t> words;
  // For a fused step. Any other has `groups` workgroups of the one candidate's threads.
  std::optional<Workload> workload;
  std::vector<LaunchShape> candidates;
  int64_t groups = 0;
  uint32_t shared_bytes = 0;
};

// The bindings of an updated input and of its output.
struct Alias {
  int input = 0;
  int output = 0;
};

class TensorProgram final : public Composite {
 public:
  TensorProgram(v1::Program description, const Dialect& dialect, std::vector<Ready> steps,
                std::vector<Alias> aliases)
      : dialect_(dialect), steps_(std::move(steps)), aliases_(std::move(aliases)) {
    mutable_description() = std::move(description);
  }

  absl::Status Enqueue(const backend::Dispatch& dispatch, CommandSink& sink) const override {
    // Trials write only what the launch itself will overwrite.
    for (const Ready& step : steps_) {
      if (!step.workload || !IsUntuned(step)) continue;
      Trials* trials = sink.trials();
      if (trials == nullptr) break;
      const auto launch = [&](const LaunchShape& shape, CommandSink& trial) {
        return Launch(step, shape, RangesOf(step, dispatch), trial);
      };
      ASSIGN_OR_RETURN(const LaunchShape best, Tune(*trials, step.candidates, launch));
      step.kernel->tuned[step.workload->Class()] = best;
    }
    for (const Alias& alias : aliases_) RETURN_IF_ERROR(Initialise(alias, dispatch, sink));
    for (const Ready& step : steps_) {
      Ranges ranges = RangesOf(step, dispatch);
      RETURN_IF_ERROR(step.product ? Multiply(*step.product, std::move(ranges), sink)
                                   : Launch(step, ShapeOf(step), std::move(ranges), sink));
    }
    return absl::OkStatus();
  }

  size_t steps() const override { return steps_.size(); }
  size_t UntunedSteps() const override { return std::ranges::count_if(steps_, IsUntuned); }

 private:
  static bool IsUntuned(const Ready& step) {
    return step.workload && step.candidates.size() > 1 &&
           !step.kernel->tuned.contains(step.workload->Class());
  }

  // Steps update the output, so one that is not the input itself begins as a copy of that.
  static absl::Status Initialise(const Alias& alias, const backend::Dispatch& dispatch,
                                 CommandSink& sink) {
    const backend::Range& input = dispatch.bindings[alias.input];
    const backend::Range& output = dispatch.bindings[alias.output];
    const uint64_t bytes = dispatch.layout().bindings(alias.input).min_bytes();
    const auto [low, high] = std::minmax(input.offset, output.offset);
    if (bytes == 0 || (input.buffer == output.buffer && low == high)) return absl::OkStatus();
    if (input.buffer == output.buffer && high - low < bytes)
      return InvalidArgument("input ", alias.input, " overlaps its update only in part");
    return sink.Enqueue(
        backend::Copy{{input.buffer, input.offset, bytes}, output.buffer, output.offset});
  }

  // Every buffer ends with a whole word.
  static Ranges RangesOf(const Ready& step, const backend::Dispatch& dispatch) {
    Ranges ranges;
    for (const Place& place : step.buffers) {
      const backend::Range& given = dispatch.bindings[place.binding];
      ranges.push_back({given.buffer, given.offset + place.offset, RoundUp(place.bytes, 4)});
    }
    return ranges;
  }

  static const LaunchShape& ShapeOf(const Ready& step) {
    if (!step.workload || step.candidates.size() < 2) return step.candidates[0];
    const auto best = step.kernel->tuned.find(step.workload->Class());
    return best != step.kernel->tuned.end() ? best->second : step.candidates[0];
  }

  static absl::Status Multiply(const Product& product, Ranges ranges, CommandSink& sink) {
    ranges[0].offset += product.a.offset * SizeOf(product.a.format);
    ranges[1].offset += product.b.offset * SizeOf(product.b.format);
    return sink.Enqueue(
        backend::Gemm{ranges[0], ranges[1], ranges[2], product.gemm.value_or(GemmShape())});
  }

  absl::Status Launch(const Ready& step, const LaunchShape& shape, Ranges ranges,
                      CommandSink& sink) const {
    absl::InlinedVector<uint32_t, 64> words(step.words.begin(), step.words.end());
    const int64_t groups = step.workload ? step.workload->Describe(shape, words) : step.groups;
    const std::string_view bytes(reinterpret_cast<const char*>(words.data()),
                                 words.size() * sizeof(uint32_t));
    const backend::Program& native = *step.kernel->native;
    const v1::Kernel& layout = native.description().kernels(0);
    std::string parameters;
    if (dialect_.is_shader && words.size() > dialect_.pushed_words) {
      ASSIGN_OR_RETURN(const backend::Range staged, sink.Stage(bytes, kUniformAlignment));
      ranges.insert(ranges.begin(), staged);
    } else {
      // The addresses, where buffers are no bindings, and then the words.
      if (layout.bindings().empty()) {
        for (const backend::Range& range : ranges)
          parameters += BytesOf(range.buffer->properties().address + range.offset);
        ranges.clear();
      }
      parameters += bytes;
    }
    const int64_t height = DivideUp(groups, kMaxGridLength);
    return sink.Enqueue(backend::Dispatch{
        .program = &native,
        .grid = {static_cast<uint32_t>(DivideUp(groups, height)), static_cast<uint32_t>(height), 1},
        .block = {static_cast<uint32_t>(shape.threads), 1, 1},
        .shared_bytes = step.shared_bytes,
        .parameters = parameters,
        .bindings = ranges});
  }

  const Dialect& dialect_;
  const std::vector<Ready> steps_;
  const std::vector<Alias> aliases_;
};

// For a device whose own compiler takes whole programs.
class LoweredProgram final : public Composite {
 public:
  LoweredProgram(v1::Program description, std::unique_ptr<backend::Program> native)
      : native_(std::move(native)) {
    mutable_description() = std::move(description);
    set_variable_bytes(native_->variable_bytes());
  }

  absl::Status Enqueue(const backend::Dispatch& dispatch, CommandSink& sink) const override {
    backend::Dispatch inner = dispatch;
    inner.program = native_.get();
    return sink.Enqueue(inner);
  }

 private:
  const std::unique_ptr<backend::Program> native_;
};

uint32_t MaxThreads(const v1::Device& device, const Dialect& dialect) {
  if (!dialect.has_workgroups) return 1;
  return std::bit_floor(
      std::min({device.limits().max_block_threads(), device.limits().max_block().x(),
                dialect.any_block ? 1024U : 256U}));
}

// Its kernel is for compute capability 8.0 and later. It keeps up to three tiles of 64 rows.
int64_t AttentionPanels(const v1::Device& device, const Dialect& dialect) {
  int capability = 0;
  if (dialect.format != v1::KERNEL_FORMAT_CUDA ||
      !absl::SimpleAtoi(absl::StripPrefix(device.architecture(), "sm_"), &capability) ||
      capability < 80) {
    return 0;
  }
  return int64_t{device.limits().max_shared_bytes()} / (3 * 64 * 64 * 2);
}

absl::StatusOr<Plan> PlanFor(const Graph& graph, const v1::Device& device, const Dialect& dialect) {
  RETURN_IF_ERROR(CheckF64(graph, device, dialect.format));
  Target target{.has_workgroups = dialect.has_workgroups,
                .has_gemm = std::ranges::count(device.features(), v1::FEATURE_GEMM) > 0,
                .attention_panels = AttentionPanels(device, dialect)};
  if (dialect.is_shader) target.max_buffers = kMaxShaderBuffers;
  target.alignment =
      std::max<uint64_t>(target.alignment, device.limits().storage_offset_alignment());
  Plan plan = MakePlan(graph, target);
  const uint64_t most = device.limits().max_storage_binding_bytes();
  for (const Place& place : plan.places) {
    if (most == 0 || place.bytes <= most) continue;
    return LimitExceeded("a tensor has ", FormatSize(place.bytes),
                         ", but the device binds at most ", FormatSize(most), " at once; split it");
  }
  return plan;
}

void AddWorkspace(uint64_t bytes, v1::Kernel& kernel) {
  if (bytes == 0) return;
  v1::Binding& binding = *kernel.add_bindings();
  binding.set_name("workspace");
  binding.set_type(v1::Binding::TYPE_WORKSPACE);
  binding.set_binding(kernel.bindings_size() - 1);
  binding.set_min_bytes(bytes);
  binding.set_number_format(v1::NUMBER_FORMAT_U8);
  binding.add_shape(bytes);
}

Tiled EmitTiled(const Step& step, const v1::Device& device, const Dialect& dialect) {
  const auto* product = std::get_if<Product>(&step);
  if (product == nullptr) return EmitAttention(std::get<Attention>(step), dialect);
  if (auto tiled = EmitCooperative(*product, dialect, device)) return *std::move(tiled);
  return EmitProduct(*product, dialect, device.limits(), MaxThreads(device, dialect));
}

// Returns the text of its kernel, or nothing for the library's.
std::string Prepare(const Step& step, const v1::Device& device, const Dialect& dialect,
                    Ready& ready) {
  Source source;
  if (const auto* fused = std::get_if<Fused>(&step)) {
    const uint32_t max_threads = MaxThreads(device, dialect);
    source = EmitFused(*fused, dialect, max_threads);
    ready.candidates = ready.workload.emplace(*fused, dialect, max_threads).Candidates();
  } else if (const auto* product = std::get_if<Product>(&step); product && product->gemm) {
    ready.product = *product;
  } else {
    Tiled tiled = EmitTiled(step, device, dialect);
    source = std::move(tiled.source);
    ready.groups = tiled.groups;
    ready.shared_bytes = tiled.shared_bytes;
    ready.candidates = {{.threads = tiled.threads}};
  }
  ready.words = std::move(source.words);
  return std::move(source.text);
}

}  // namespace

bool RunsTensors(const v1::Device& device) {
  return HasDialect(device) ||
         std::ranges::count(device.kernel_formats(), v1::KERNEL_FORMAT_STABLEHLO) > 0;
}

absl::StatusOr<std::shared_ptr<CompiledKernel>> Loader::KernelFor(Builder& builder,
                                                                  const v1::ProgramSource& source) {
  const std::string key = Sha256(source.code());
  if (const auto known = kernels_.find(key); known != kernels_.end()) return known->second;
  auto kernel = std::make_shared<CompiledKernel>();
  ASSIGN_OR_RETURN(kernel->native, builder.Build(source));
  if (kernels_.size() >= kMaxKeptKernels)
    absl::erase_if(kernels_, [](const auto& entry) { return entry.second.use_count() == 1; });
  return kernels_[key] = kernel;
}

absl::StatusOr<std::unique_ptr<backend::Program>> Loader::Load(Builder& builder,
                                                               const v1::ProgramSource& source) {
  const v1::TensorProgram& given = source.tensor_program();
  if (dialect_ == nullptr) dialect_ = DialectOf(builder.info());
  const Dialect* dialect = dialect_.get();
  const auto graph = Check(given, /*has_sorts=*/dialect == nullptr);
  RETURN_IF_ERROR(WithContext(graph.status(), source.name()));
  v1::Program description;
  v1::Kernel& layout = *description.add_kernels() = graph->Layout();
  v1::TensorPlan& report = *description.mutable_tensor_plan();
  description.set_target(dialect != nullptr ? dialect->format : v1::KERNEL_FORMAT_STABLEHLO);
  v1::ProgramSource generated;
  generated.set_name(source.name());
  generated.set_format(description.target());
  if (dialect == nullptr) {
    generated.set_code(ToStableHlo(*graph));
    ASSIGN_OR_RETURN(auto native, builder.Build(generated));
    return std::make_unique<LoweredProgram>(std::move(description), std::move(native));
  }

  if (!dialect->option.empty()) generated.add_options(dialect->option);
  ASSIGN_OR_RETURN(const Plan plan, PlanFor(*graph, builder.info(), *dialect));
  AddWorkspace(plan.workspace_bytes, layout);
  std::vector<Alias> aliases;
  aliases.reserve(graph->updated.size());
  for (const int input : graph->updated) aliases.push_back({input, plan.places[input].binding});
  std::vector<Ready> steps;
  for (const Step& step : plan.steps) {
    Ready& ready = steps.emplace_back();
    for (const int buffer : BuffersOf(step)) ready.buffers.push_back(plan.places[buffer]);
    generated.set_code(Prepare(step, builder.info(), *dialect, ready));
    if (ready.product) {
      report.set_library_calls(report.library_calls() + 1);
      continue;
    }
    // A trial must not write an input, and only those are numbered this low.
    const bool updates = BuffersOf(step).back() < std::ssize(graph->inputs);
    if (given.untuned() || updates) ready.candidates.resize(1);
    ASSIGN_OR_RETURN(ready.kernel, KernelFor(builder, generated));
    report.set_kernels(report.kernels() + 1);
  }
  report.set_compiled_kernels(builder.compiles());
  builder.log().clear();  // Its warnings are about no code of the client's.
  return std::make_unique<TensorProgram>(std::move(description), *dialect, std::move(steps),
                                         std::move(aliases));
}

}  // namespace acceld::compile::tensor
