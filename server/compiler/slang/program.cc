#include "server/compiler/slang/program.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/image.pb.h"
#include "backends/features.h"
#include "backends/images.h"
#include "backends/kernel_support.h"
#include "backends/sole_sampler.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/compiler/composite.h"
#include "server/compiler/slang/compiler.h"
#include "server/compiler/slang/module.pb.h"

namespace acceld::compile::slang {
namespace {

// HLSL numbers what is read, what is written and its constant buffers apart.
bool IsSameSort(const v1::Binding& ours, const v1::Binding& native, v1::KernelFormat target) {
  if (target == v1::KERNEL_FORMAT_HLSL)
    return ours.type() == native.type() && ours.read_only() == native.read_only();
  if (backend::IsBuffer(ours)) return backend::IsBuffer(native);
  return ours.type() == native.type() &&
         (target == v1::KERNEL_FORMAT_WGSL || ours.image().combined() == native.image().combined());
}

// Of the image in that binding, on CUDA.
absl::StatusOr<uint64_t> HandleAt(const backend::Dispatch& dispatch, int index) {
  backend::ImageView view = dispatch.images[index];
  if (view.access.usage == v1::IMAGE_USAGE_SAMPLED) {
    ASSIGN_OR_RETURN(view.access.sampler, backend::SamplerFor(view, dispatch));
  }
  return backend::HandleOf(view);
}

class SlangProgram final : public Composite {
 public:
  using Build = absl::FunctionRef<absl::StatusOr<std::unique_ptr<backend::Program>>(const Kernel&)>;

  absl::Status Load(v1::KernelFormat target, const Module& module, Build build) {
    mutable_description().set_target(target);
    for (const Kernel& kernel : module.kernels()) {
      *mutable_description().add_kernels() = kernel.layout();
      entries_.emplace_back(kernel).kernel.clear_code();
    }
    return backend::PrepareKernels(mutable_description(), [&](int index, v1::Kernel& layout) {
      ASSIGN_OR_RETURN(entries_[index].native, build(module.kernels(index)));
      return Connect(entries_[index], layout);
    });
  }

  absl::Status Enqueue(const backend::Dispatch& dispatch, CommandSink& sink) const override {
    const auto& [kernel, native, fillers] = entries_[dispatch.kernel];
    ASSIGN_OR_RETURN(const std::string data, DataOf(kernel, dispatch));
    absl::InlinedVector<backend::ImageView, 4> images;
    absl::InlinedVector<backend::Range, 8> bindings;
    for (const auto& [buffer, block] : fillers) {
      if (!dispatch.images.empty())
        images.push_back(buffer >= 0 ? dispatch.images[buffer] : backend::ImageView());
      if (buffer >= 0) {
        bindings.push_back(dispatch.bindings[buffer]);
      } else {
        ASSIGN_OR_RETURN(bindings.emplace_back(),
                         sink.Stage(std::string_view(data).substr(block.offset(), block.size()),
                                    kUniformAlignment));
      }
    }
    std::string parameters = data.substr(kernel.parameters().offset(), kernel.parameters().size());
    parameters.resize(native->description().kernels(0).parameter_bytes());
    backend::Dispatch inner = dispatch;
    inner.program = native.get();
    inner.kernel = 0;
    inner.parameters = parameters;
    inner.bindings = bindings;
    inner.images = images;
    return sink.Enqueue(inner);
  }

  // Slang itself has no such variables, but it can include code of the target's.
  std::vector<const backend::Program*> StatefulParts() const override {
    std::vector<const backend::Program*> parts;
    parts.reserve(entries_.size());
    for (const Entry& entry : entries_) {
      if (entry.native != nullptr) parts.push_back(entry.native.get());
    }
    return parts;
  }

 private:
  // What fills one of the target's bindings: a buffer argument, or else part of the data.
  struct Filler {
    int buffer = -1;
    Kernel::Span block;
  };
  struct Entry {
    Kernel kernel;
    std::unique_ptr<backend::Program> native = {};
    std::vector<Filler> fillers = {};
  };

  // Globals that belong to different stages may have been given the same binding.
  absl::StatusOr<Filler> FillerOf(const Kernel& kernel, const v1::Binding& binding) const {
    const auto is_at = [&](const Kernel::Slot& slot) {
      return slot.set() == binding.set() && slot.binding() == binding.binding() &&
             slot.array_index() == binding.array_index();
    };
    const auto is_there = [&](const auto& use) { return use.has_slot() && is_at(use.slot()); };
    std::vector<Filler> found;
    for (int index = 0; index < kernel.buffers_size(); ++index) {
      const v1::Binding& ours = kernel.layout().bindings(index);
      if (binding.type() == v1::Binding::TYPE_SAMPLER && kernel.buffers(index).has_sampler_slot() &&
          is_at(kernel.buffers(index).sampler_slot())) {
        return Filler{.buffer = index};
      }
      if (!is_there(kernel.buffers(index)) || !IsSameSort(ours, binding, description().target()))
        continue;
      if (ours.name() == binding.name()) return Filler{.buffer = index};
      found.push_back({.buffer = index});
    }
    for (const Kernel::Uniform& uniform : kernel.uniforms()) {
      if (is_there(uniform) && binding.type() == v1::Binding::TYPE_UNIFORM)
        found.push_back({.block = uniform.span()});
    }
    if (found.size() == 1) return found[0];
    return Unsupported(
        "kernel ", kernel.layout().name(), " needs \"", binding.name(), "\", which ",
        found.empty() ? "is none of its arguments" : "shares its binding with another global");
  }

  absl::Status Connect(Entry& entry, v1::Kernel& layout) {
    const auto& native = entry.native;
    const v1::Kernel& inner = native->description().kernels(0);
    if (inner.has_block()) *layout.mutable_block() = inner.block();
    layout.set_max_block_threads(inner.max_block_threads());
    layout.set_static_shared_bytes(inner.static_shared_bytes());
    layout.set_registers(inner.registers());
    layout.set_local_bytes(inner.local_bytes());
    *mutable_description().mutable_constants() = native->description().constants();
    set_variable_bytes(variable_bytes() + native->variable_bytes());
    for (const v1::Binding& binding : inner.bindings()) {
      ASSIGN_OR_RETURN(const Filler filler, FillerOf(entry.kernel, binding));
      entry.fillers.push_back(filler);
      if (filler.buffer < 0) continue;
      v1::Binding& ours = *layout.mutable_bindings(filler.buffer);
      ours.set_min_bytes(binding.min_bytes());
      if (ours.element_format() == v1::NUMBER_FORMAT_UNSPECIFIED &&
          description().target() == v1::KERNEL_FORMAT_HLSL)
        ours.set_element_format(binding.element_format());
      if (binding.read_only()) ours.set_read_only(true);
      if (!binding.has_image()) continue;
      *ours.mutable_image() = binding.image();
      if (entry.kernel.buffers(filler.buffer).has_sampler_slot())
        ours.mutable_image()->set_combined(true);
    }
    return absl::OkStatus();
  }

  static absl::StatusOr<std::string> DataOf(const Kernel& kernel,
                                            const backend::Dispatch& dispatch) {
    std::string data(kernel.data_bytes(), '\0');
    const auto put = [&](size_t offset, std::string_view bytes) {
      data.replace(offset, bytes.size(), bytes);
    };
    for (const Kernel::Value& value : kernel.values())
      put(value.to().offset(), dispatch.parameters.substr(value.from(), value.to().size()));
    for (int i = 0; i < kernel.buffers_size(); ++i) {
      const Kernel::Buffer& buffer = kernel.buffers(i);
      const backend::Range& range = dispatch.bindings[i];
      const v1::Binding::Type type = kernel.layout().bindings(i).type();
      if (buffer.has_slot() || type == v1::Binding::TYPE_SAMPLER) continue;
      if (type == v1::Binding::TYPE_IMAGE) {
        ASSIGN_OR_RETURN(const uint64_t handle, HandleAt(dispatch, i));
        put(buffer.offset(), BytesOf(handle));
        continue;
      }
      put(buffer.offset(), BytesOf(range.buffer->properties().address + range.offset));
      if (buffer.element_bytes() > 0)
        put(buffer.offset() + sizeof(uint64_t), BytesOf(range.size / buffer.element_bytes()));
    }
    return data;
  }

  std::vector<Entry> entries_;
};

absl::StatusOr<std::unique_ptr<backend::Program>> LoadFor(Builder& builder,
                                                          const v1::ProgramSource& source,
                                                          v1::KernelFormat target) {
  ASSIGN_OR_RETURN(const std::string compiler, CompilerIdentity());
  const auto compile = [&] { return builder.compiler().CompileSlang(target, source); };
  ASSIGN_OR_RETURN(const backend::Binary binary,
                   builder.Cached(compiler + NameOf(target), source, compile));
  Module module;
  if (!module.ParseFromString(binary.code)) return Internal("the compiled program is damaged");
  auto program = std::make_unique<SlangProgram>();
  RETURN_IF_ERROR(program->Load(target, module, [&](const Kernel& kernel) {
    v1::ProgramSource native;
    native.set_format(target);
    native.set_name(source.name());
    native.set_code(kernel.code());
    *native.mutable_constants() = source.constants();
    // Slang's prelude has many functions that NVRTC would warn are unused. Under nvcc it
    // would take longer, and include headers that it does not need.
    if (target == v1::KERNEL_FORMAT_CUDA) {
      native.add_options("-w");
      native.add_options("--compiler=nvrtc");
    }
    if (target == v1::KERNEL_FORMAT_HLSL) native.add_options("--uniform-buffers");
    return builder.Build(native);
  }));
  return program;
}

}  // namespace

bool Reads(const v1::ProgramSource& source) {
  return source.format() == v1::KERNEL_FORMAT_SLANG ||
         (source.format() == v1::KERNEL_FORMAT_HLSL &&
          std::ranges::count(source.options(), "--explicit-casts") == 0);
}

std::vector<v1::KernelFormat> TargetsOf(const v1::Device& device) {
  std::vector<v1::KernelFormat> targets;
  for (const auto format : {v1::KERNEL_FORMAT_CUDA, v1::KERNEL_FORMAT_SPIRV, v1::KERNEL_FORMAT_WGSL,
                            v1::KERNEL_FORMAT_GLSL, v1::KERNEL_FORMAT_HLSL, v1::KERNEL_FORMAT_MSL,
                            v1::KERNEL_FORMAT_C}) {
    if (std::ranges::count(device.kernel_formats(), format) > 0)
      targets.push_back(format == v1::KERNEL_FORMAT_C ? v1::KERNEL_FORMAT_CPP : format);
  }
  return targets;
}

absl::StatusOr<std::unique_ptr<backend::Program>> Load(Builder& builder,
                                                       const v1::ProgramSource& source) {
  const std::vector<v1::KernelFormat> targets = TargetsOf(builder.info());
  if (source.target() != v1::KERNEL_FORMAT_UNSPECIFIED) {
    if (std::ranges::count(targets, source.target()) > 0)
      return LoadFor(builder, source, source.target());
    return Unsupported("the target is ", NameOf(source.target()), ", but the device runs only ",
                       JoinNames<v1::KernelFormat>(targets));
  }
  absl::Status first;
  // The first that has only some of the kernels.
  std::unique_ptr<backend::Program> partial;
  std::string passed_over;
  for (const v1::KernelFormat target : targets) {
    builder.log() = passed_over;
    auto program = LoadFor(builder, source, target);
    std::string reason(program.status().message());
    if (program.ok()) {
      for (const v1::Kernel& kernel : (*program)->description().kernels())
        reason += kernel.unsupported();
      if (reason.empty()) return program;
      if (partial == nullptr) partial = *std::move(program);
    } else {
      const v1::ErrorDetail detail = DetailOf(program.status());
      if (detail.reason() == v1::ERROR_REASON_DEVICE_LOST || !detail.call().empty()) return program;
      first.Update(program.status());
    }
    absl::StrAppend(&passed_over, "note: not as ", NameOf(target), ": ", reason, "\n");
  }
  if (partial == nullptr) return first;
  return partial;
}

}  // namespace acceld::compile::slang
