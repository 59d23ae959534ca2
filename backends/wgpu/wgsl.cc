#include "backends/wgpu/wgsl.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "backends/shaders/reflection.h"
#include "backends/shaders/spirv.h"
#include "backends/wgpu/declarations.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::wgpu {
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

absl::Status AddVariable(Declarations& module, const Declaration& variable, v1::Kernel& kernel) {
  if (variable.space == "private") return absl::OkStatus();
  Declarations::Position at = variable.type;
  if (variable.space.empty() || module.Token(at) == "binding_array") {
    return Unsupported(
        "\"", variable.name,
        "\" is a texture, a sampler or an array of buffers; only buffers can be bound");
  }
  const Declarations::Layout layout = module.LayOut(at);
  if (variable.space == "workgroup") {
    kernel.set_static_shared_bytes(
        std::min<uint64_t>(kernel.static_shared_bytes() + layout.size, INT32_MAX));
  } else if (variable.space == "push_constant") {
    AddParameters(variable.name, layout, kernel);
  } else {
    v1::Binding& binding = *kernel.add_bindings();
    binding.set_name(variable.name);
    binding.set_type(variable.space == "uniform" ? v1::Binding::TYPE_UNIFORM
                                                 : v1::Binding::TYPE_STORAGE);
    binding.set_set(module.Attribute(variable, "group", 0));
    binding.set_binding(module.Attribute(variable, "binding", 0));
    binding.set_min_bytes(layout.size);
    binding.set_read_only(variable.access != "read_write");
    binding.set_element_format(layout.element);
  }
  return absl::OkStatus();
}

void MarkUnwritten(const Declarations& module, const Declaration& function,
                   const std::set<std::string_view>& reached, v1::Kernel& kernel) {
  std::set<std::string_view> written = function.writes;
  for (const std::string_view name : reached)
    written.insert(module.Find(name)->writes.begin(), module.Find(name)->writes.end());
  for (v1::Binding& binding : *kernel.mutable_bindings()) {
    if (!written.contains(binding.name())) binding.set_read_only(true);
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
  const auto is_kernel = [](const Declaration& any) { return any.attributes.contains("compute"); };
  // A lone kernel takes all that the module declares, so that its arguments follow from its source.
  const bool lone = std::ranges::count_if(module.all(), is_kernel) == 1;
  for (const Declaration& function : module.all()) {
    if (!is_kernel(function)) continue;
    v1::Kernel& kernel = *result.program.add_kernels();
    kernel.set_name(function.name);
    *kernel.mutable_block() = ToDim3(BlockOf(module, function));
    kernel.set_max_block_threads(std::min<uint64_t>(Volume(ToExtent(kernel.block())), UINT32_MAX));
    const std::set<std::string_view> reached = Reach(module, function);
    for (const Declaration& variable : module.all()) {
      if (variable.keyword == "var" && (lone || reached.contains(variable.name)))
        RETURN_IF_ERROR(WithContext(AddVariable(module, variable, kernel), source.name()));
    }
    shaders::SortBindings(kernel);
    *result.declared.add_kernels() = kernel;
    MarkUnwritten(module, function, reached, kernel);
  }
  RETURN_IF_ERROR(WithContext(module.status(), source.name()));
  return result;
}

}  // namespace acceld::backend::wgpu
