#include "backends/wgsl/reflection.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "backends/images.h"
#include "backends/kernel_support.h"
#include "backends/shaders/reflection.h"
#include "backends/shaders/spirv.h"
#include "backends/wgsl/declarations.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::wgsl {
namespace {

using Declaration = Declarations::Declaration;

// As written, or else as its value is.
v1::NumberFormat FormatOfOverride(Declarations& module, const Declaration& constant) {
  if (Declarations::Position at = constant.type; at != 0) return module.LayOut(at).format;
  const std::string_view value =
      module.Token(constant.value + (module.Token(constant.value) == "-" ? 1 : 0));
  if (value == "true" || value == "false") return v1::NUMBER_FORMAT_UNSPECIFIED;
  if (value.ends_with('u')) return v1::NUMBER_FORMAT_U32;
  const bool whole = value.find_first_not_of("0123456789i") == std::string_view::npos;
  return whole ? v1::NUMBER_FORMAT_I32 : v1::NUMBER_FORMAT_F32;
}

absl::Status ApplyOverrides(const v1::ProgramSource& source, Declarations& module,
                            WgslModule& result) {
  // Those without an id get one that no @id can be.
  constexpr int64_t kFirstMadeUpId = 1 << 16;
  std::map<uint32_t, const Declaration*> by_id;
  for (const Declaration& declaration : module.all()) {
    if (declaration.keyword != "override") continue;
    v1::SpecializationConstant& constant = *result.program.add_constants();
    constant.set_id(module.Attribute(declaration, "id", kFirstMadeUpId + std::ssize(by_id)));
    constant.set_name(declaration.name);
    constant.set_number_format(FormatOfOverride(module, declaration));
    by_id[constant.id()] = &declaration;
  }
  ASSIGN_OR_RETURN(const auto values, shaders::MatchConstants(source, result.program));
  for (const auto& [id, text] : values) {
    double value = 0;
    if (!absl::SimpleAtod(text, &value)) value = text == "true" ? 1 : 0;
    const std::string_view name = by_id[id]->name;
    result.overrides[id < kFirstMadeUpId ? absl::StrCat(id) : std::string(name)] = value;
    module.Override(name, static_cast<int64_t>(std::clamp(value, -1e18, 1e18)));
  }
  return absl::OkStatus();
}

// What a function mentions, and those that it calls.
std::set<std::string_view> Reach(const Declarations& module, const Declaration& function) {
  std::set<std::string_view> seen;
  for (std::vector<const Declaration*> unvisited = {&function}; !unvisited.empty();) {
    const Declaration& next = *unvisited.back();
    unvisited.pop_back();
    for (const std::string_view name : next.mentions) {
      const Declaration* named = module.Find(name);
      if (named != nullptr && seen.insert(name).second) unvisited.push_back(named);
    }
  }
  return seen;
}

void AddParameters(std::string_view name, Declarations::Layout block, v1::Kernel& kernel) {
  kernel.set_parameter_bytes(RoundUp(block.size, 4));
  block.name = name;
  for (const auto& layout : block.members.empty() ? std::vector{block} : block.members) {
    v1::Parameter& parameter = *kernel.add_parameters();
    parameter.set_name(layout.name);
    parameter.set_type(v1::Parameter::TYPE_VALUE);
    parameter.set_offset(layout.offset);
    parameter.set_size(layout.size);
    parameter.set_number_format(layout.format);
  }
}

// Of the type at `at`. An error goes on from "it is".
absl::StatusOr<v1::Binding> ClassifyOpaque(Declarations& module, Declarations::Position at) {
  // Aliases cannot form a cycle in a valid module, nor be more than its declarations.
  for (size_t depth = 0; depth < module.all().size(); ++depth) {
    const Declaration* alias = module.Find(module.Token(at));
    if (alias == nullptr || alias->keyword != "alias") break;
    at = alias->value;
  }
  v1::Binding binding;
  binding.set_read_only(true);
  std::string_view name = module.Token(at);
  const absl::Status unknown = Unsupported("of type ", name);
  binding.set_type(name == "sampler" ? v1::Binding::TYPE_SAMPLER : v1::Binding::TYPE_IMAGE);
  if (name == "sampler") return binding;
  if (!absl::ConsumePrefix(&name, "texture_")) return unknown;
  const bool is_storage = absl::ConsumePrefix(&name, "storage_");
  const auto kind = ParseName<v1::ImageKind>(name == "2d_array" ? "array" : name);
  if (!kind) return unknown;
  v1::ImageSlot& slot = *binding.mutable_image();
  slot.set_kind(*kind);
  slot.set_usage(is_storage ? v1::IMAGE_USAGE_STORAGE : v1::IMAGE_USAGE_SAMPLED);
  at += 2;
  if (!is_storage) {
    slot.set_channel(TexelFormat{.number = module.LayOut(at).format}.seen_as());
    return binding;
  }
  const auto format = ParseName<v1::ImageFormat>(absl::StrReplaceAll(
      module.Token(at),
      {{"unorm", ""}, {"snorm", "_snorm"}, {"uint", "ui"}, {"sint", "i"}, {"float", "f"}}));
  if (!format) return Unsupported("a texture of the format ", module.Token(at));
  const std::string_view access = module.Token(at + 2);
  if (access == "atomic") return Unsupported("a texture for atomic operations");
  slot.set_format(*format);
  slot.set_write_only(access == "write");
  binding.set_read_only(access == "read");
  return binding;
}

absl::Status AddBinding(Declarations& module, const Declaration& variable, bool is_used,
                        v1::Kernel& kernel) {
  absl::StatusOr<v1::Binding> binding = v1::Binding();
  Declarations::Position at = variable.type;
  if (module.Token(at) == "binding_array") {
    binding = Unsupported("an array, which wgpu does not allow");
  } else if (variable.space.empty()) {
    binding = ClassifyOpaque(module, at);
  } else {
    const Declarations::Layout layout = module.LayOut(at);
    binding->set_type(variable.space == "uniform" ? v1::Binding::TYPE_UNIFORM
                                                  : v1::Binding::TYPE_STORAGE);
    binding->set_min_bytes(layout.size);
    binding->set_read_only(variable.access != "read_write");
    binding->set_element_format(layout.element);
  }
  if (!binding.ok())
    return is_used ? shaders::CannotBind(variable.name, binding.status().message())
                   : absl::OkStatus();
  binding->set_name(variable.name);
  binding->set_set(module.Attribute(variable, "group", 0));
  binding->set_binding(module.Attribute(variable, "binding", 0));
  // Entry points may give one binding different meanings.
  const auto has_its_place = [&](const v1::Binding& other) {
    return other.set() == binding->set() && other.binding() == binding->binding();
  };
  if (is_used || std::ranges::none_of(kernel.bindings(), has_its_place))
    *kernel.add_bindings() = *std::move(binding);
  return absl::OkStatus();
}

absl::Status AddVariable(Declarations& module, const Declaration& variable, bool is_used,
                         v1::Kernel& kernel) {
  Declarations::Position at = variable.type;
  if (variable.space == "workgroup") {
    kernel.set_static_shared_bytes(
        std::min<uint64_t>(kernel.static_shared_bytes() + module.LayOut(at).size, INT32_MAX));
  } else if (variable.space == "push_constant") {
    AddParameters(variable.name, module.LayOut(at), kernel);
  } else if (variable.space != "private") {
    return AddBinding(module, variable, is_used, kernel);
  }
  return absl::OkStatus();
}

bool IsKernel(const Declaration& any) { return any.attributes.contains("compute"); }

// A lone kernel takes all that the module declares, so that its arguments follow from its source.
// But it leaves to a vertex or fragment shader the textures that it does not mention.
absl::Status AddVariables(Declarations& module, const std::set<std::string_view>& reached,
                          v1::Kernel& kernel) {
  for (const Declaration& variable : module.all()) {
    if (variable.keyword == "var" && reached.contains(variable.name))
      RETURN_IF_ERROR(AddVariable(module, variable, /*is_used=*/true, kernel));
  }
  if (std::ranges::count_if(module.all(), IsKernel) > 1) return absl::OkStatus();
  const bool also_draws = std::ranges::any_of(module.all(), [](const Declaration& any) {
    return any.attributes.contains("vertex") || any.attributes.contains("fragment");
  });
  for (const Declaration& variable : module.all()) {
    if (variable.keyword == "var" && !reached.contains(variable.name) &&
        !(also_draws && variable.space.empty())) {
      RETURN_IF_ERROR(AddVariable(module, variable, /*is_used=*/false, kernel));
    }
  }
  return absl::OkStatus();
}

void MarkUnwritten(const Declarations& module, const Declaration& function,
                   const std::set<std::string_view>& reached, v1::Kernel& kernel) {
  std::set<std::string_view> written = function.writes;
  for (const std::string_view name : reached)
    written.insert(module.Find(name)->writes.begin(), module.Find(name)->writes.end());
  for (v1::Binding& binding : *kernel.mutable_bindings()) {
    if (IsBuffer(binding) && !written.contains(binding.name())) binding.set_read_only(true);
  }
}

Extent BlockOf(Declarations& module, const Declaration& function) {
  Extent block = {1, 1, 1};
  const auto attribute = function.attributes.find("workgroup_size");
  if (attribute == function.attributes.end()) return block;
  Declarations::Position at = attribute->second;
  for (uint32_t& length : block) {
    length = std::clamp<int64_t>(module.Evaluate(at), 0, UINT32_MAX);
    if (module.Token(at) != "," || module.Token(++at) == ")") break;
  }
  return block;
}

}  // namespace

absl::StatusOr<WgslModule> ReflectWgsl(const v1::ProgramSource& source, std::string_view text) {
  Declarations module(text);
  WgslModule result;
  RETURN_IF_ERROR(ApplyOverrides(source, module, result));
  for (const Declaration& function : module.all()) {
    if (IsKernel(function)) result.program.add_kernels()->set_name(function.name);
  }
  *result.declared.mutable_kernels() = result.program.kernels();
  RETURN_IF_ERROR(PrepareKernels(result.program, [&](int index, v1::Kernel& kernel) {
    const Declaration& function = *module.Find(kernel.name());
    *kernel.mutable_block() = ToDim3(BlockOf(module, function));
    kernel.set_max_block_threads(std::min<uint64_t>(Volume(ToExtent(kernel.block())), UINT32_MAX));
    const std::set<std::string_view> reached = Reach(module, function);
    RETURN_IF_ERROR(WithContext(AddVariables(module, reached, kernel), source.name()));
    shaders::SortBindings(kernel);
    *result.declared.mutable_kernels(index) = kernel;
    MarkUnwritten(module, function, reached, kernel);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(WithContext(module.status(), source.name()));
  return result;
}

}  // namespace acceld::backend::wgsl
