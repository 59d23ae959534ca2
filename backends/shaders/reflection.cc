#include "backends/shaders/reflection.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "backends/images.h"
#include "backends/kernel_support.h"
#include "backends/shaders/image_types.h"
#include "backends/shaders/module.h"
#include "backends/shaders/writes.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::shaders {
namespace {

using Id = uint32_t;

// Sizes stop here, far beyond any limit, so that no product of two can overflow.
uint64_t Clamp(uint64_t size) { return std::min<uint64_t>(size, UINT32_MAX); }

// An id, or a member of a struct.
struct Annotated {
  std::optional<uint32_t> Find(spv::Decoration decoration) const {
    const auto entry = decorations.find(decoration);
    return entry == decorations.end() ? std::nullopt : std::optional(entry->second);
  }
  void Decorate(Words operands) {
    decorations[spv::Decoration{operands[0]}] = operands.size() > 1 ? operands[1] : 0;
  }

  std::string name;
  std::map<spv::Decoration, uint32_t> decorations;
};

struct Member : Annotated {
  uint64_t offset = 0;
  uint64_t size = 0;
  Id type = 0;
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
};

// What is known about an id. Each kind of id uses the fields that apply to it.
struct Node : Annotated {
  spv::Op op = spv::Op::OpNop;
  // A variable's or constant's type; what a pointer points to; an array's or matrix's element.
  Id type = 0;
  uint64_t size = 0;
  uint64_t alignment = 1;
  // Of an array: its last element at any depth, and where that begins.
  Id last_element = 0;
  uint64_t last_offset = 0;
  // Of a struct: where its last number ends, which is before any padding.
  uint64_t end = 0;
  // A constant's low word; the length of a vector or matrix.
  uint32_t value = 0;
  // Of a number, or of a vector or array that has no gaps.
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
  // Of every number in it, if they all have the same.
  v1::NumberFormat element = v1::NUMBER_FORMAT_UNSPECIFIED;
  spv::StorageClass storage{};
  // Of an image type, with a sampler or without.
  absl::StatusOr<v1::ImageSlot> image;
  std::map<uint32_t, Member> members;
  // A composite constant's parts; the variables and functions that a function mentions.
  std::vector<Id> references;
  // A function's workgroup size, as numbers or as constants.
  Extent local_size{};
  Extent local_size_ids{};
};

bool IsNonWritable(const Annotated& part) {
  return part.Find(spv::Decoration::NonWritable).has_value();
}

bool HasOnlyNonWritableMembers(const Node& type) {
  return type.op == spv::Op::OpTypeStruct &&
         std::ranges::all_of(std::views::values(type.members), IsNonWritable);
}

class Reflector {
 public:
  explicit Reflector(bool web) : web_(web) {}

  void Add(const spv_parsed_instruction_t& instruction) {
    const auto op = spv::Op{instruction.opcode};
    const Words operands(instruction.words + 1, instruction.num_words - 1);
    if (op == spv::Op::OpFunction) function_ = instruction.result_id;
    if (function_ != 0) {
      AddToFunction(instruction);
      writes_.Add(function_, instruction);
    } else if (instruction.result_id == 0) {
      Annotate(op, operands);
    } else if (instruction.type_id == 0) {
      DefineType(op, operands);
    } else {
      DefineValue(op, operands);
    }
  }

  absl::StatusOr<Reflection> Finish() {
    for (const auto& [name, function] : entry_points_) {
      v1::Kernel& kernel = *result_.program.add_kernels();
      kernel.set_name(name);
      *kernel.mutable_block() = ToDim3(BlockOf(nodes_[function]));
      kernel.set_max_block_threads(Clamp(Volume(ToExtent(kernel.block()))));
      result_.declared.add_kernels();
    }
    RETURN_IF_ERROR(PrepareKernels(result_.program, [this](int index, v1::Kernel& kernel) {
      const std::set<Id> reached = Reach(entry_points_[index].second);
      RETURN_IF_ERROR(AddVariables(reached, kernel));
      SortBindings(kernel);
      *result_.declared.mutable_kernels(index) = kernel;
      MarkUnwritten(writes_.In(reached), kernel);
      return absl::OkStatus();
    }));
    return std::move(result_);
  }

 private:
  // A lone kernel takes all that the module declares, so that its arguments follow from its source.
  // Each of several takes what it mentions.
  absl::Status AddVariables(const std::set<Id>& reached, v1::Kernel& kernel) {
    std::vector<Id> unused;
    for (const Id variable : variables_) {
      const bool is_used = reached.contains(variable);
      if (!is_used && entry_points_.size() > 1) continue;
      if (is_used || nodes_[variable].storage != spv::StorageClass::UniformConstant) {
        RETURN_IF_ERROR(AddVariable(nodes_[variable], is_used, kernel));
      } else if (result_.entry_points == 1) {
        unused.push_back(variable);
      }
    }
    // These come last, since they give way to any other that has their binding.
    for (const Id variable : unused) RETURN_IF_ERROR(AddVariable(nodes_[variable], false, kernel));
    return absl::OkStatus();
  }

  void AddToFunction(const spv_parsed_instruction_t& instruction) {
    for (const auto& operand : std::span(instruction.operands, instruction.num_operands)) {
      const Id id = instruction.words[operand.offset];
      if (operand.type == SPV_OPERAND_TYPE_ID &&
          (variables_.contains(id) || spv::Op{instruction.opcode} == spv::Op::OpFunctionCall)) {
        nodes_[function_].references.push_back(id);
      }
    }
  }

  void Annotate(spv::Op op, Words operands) {
    switch (op) {
      case spv::Op::OpCapability:
        result_.capabilities.push_back(operands[0]);
        break;
      case spv::Op::OpExtension:
        result_.extensions.push_back(LiteralString(operands));
        break;
      case spv::Op::OpEntryPoint:
        ++result_.entry_points;
        if (spv::ExecutionModel{operands[0]} == spv::ExecutionModel::GLCompute) {
          entry_points_.emplace_back(LiteralString(operands.subspan(2)), operands[1]);
        }
        break;
      case spv::Op::OpExecutionMode:
      case spv::Op::OpExecutionModeId:
        if (spv::ExecutionMode{operands[1]} == spv::ExecutionMode::LocalSize) {
          nodes_[operands[0]].local_size = {operands[2], operands[3], operands[4]};
        } else if (spv::ExecutionMode{operands[1]} == spv::ExecutionMode::LocalSizeId) {
          nodes_[operands[0]].local_size_ids = {operands[2], operands[3], operands[4]};
        }
        break;
      case spv::Op::OpTypeForwardPointer:  // A struct may hold it before it is defined.
        nodes_[operands[0]].op = spv::Op::OpTypePointer;
        nodes_[operands[0]].size = sizeof(uint64_t);
        break;
      case spv::Op::OpName:
        nodes_[operands[0]].name = LiteralString(operands.subspan(1));
        break;
      case spv::Op::OpMemberName:
        nodes_[operands[0]].members[operands[1]].name = LiteralString(operands.subspan(2));
        break;
      case spv::Op::OpDecorate:
        nodes_[operands[0]].Decorate(operands.subspan(1));
        break;
      case spv::Op::OpMemberDecorate:
        nodes_[operands[0]].members[operands[1]].Decorate(operands.subspan(2));
        break;
      default:
        break;
    }
  }

  // A module defines every type after its parts and its decorations.
  void DefineType(spv::Op op, Words operands) {
    Node& type = nodes_[operands[0]];
    type.op = op;
    switch (op) {
      case spv::Op::OpTypeBool:
        type.size = sizeof(uint32_t);
        break;
      case spv::Op::OpTypeInt:
      case spv::Op::OpTypeFloat:
        type.size = type.alignment = std::max(operands[1] / 8, 1U);
        type.format = type.element = FormatOf(op, operands);
        break;
      case spv::Op::OpTypeVector:
      case spv::Op::OpTypeMatrix:
        DefineSequence(type, operands[1], operands[2]);
        break;
      case spv::Op::OpTypeArray:
        DefineSequence(type, operands[1], nodes_[operands[2]].value);
        break;
      case spv::Op::OpTypeRuntimeArray:
        type.element = nodes_[operands[1]].element;
        if (web_) DefineSequence(type, operands[1], 1);
        break;
      case spv::Op::OpTypeStruct:
        DefineStruct(type, operands.subspan(1));
        break;
      case spv::Op::OpTypeImage:
        type.image = SlotOf(operands, nodes_[operands[1]].format);
        break;
      case spv::Op::OpTypeSampledImage:
        type.image = nodes_[operands[1]].image;
        if (type.image.ok()) type.image->set_combined(true);
        break;
      case spv::Op::OpTypePointer:
        type.type = operands[2];
        type.size = sizeof(uint64_t);
        break;
      default:
        break;
    }
  }

  void DefineSequence(Node& type, Id element_id, uint32_t length) {
    const Node& element = nodes_[element_id];
    const uint64_t stride = type.Find(spv::Decoration::ArrayStride).value_or(element.size);
    type.type = element_id;
    type.value = length;
    type.element = element.element;
    type.size = Clamp(stride * length);
    type.alignment =
        element.alignment * (type.op == spv::Op::OpTypeVector ? std::bit_ceil(length) : 1);
    if (stride == element.size) type.format = element.format;
    if (type.op != spv::Op::OpTypeArray || length == 0) return;
    type.last_element = element.last_element != 0 ? element.last_element : element_id;
    type.last_offset = Clamp(stride * (length - 1) + element.last_offset);
  }

  uint64_t EndOf(const Member& member) {
    const Node& whole = nodes_[member.type];
    const Node& last = whole.last_element != 0 ? nodes_[whole.last_element] : whole;
    uint64_t size = last.op == spv::Op::OpTypeStruct ? last.end : last.size;
    const auto stride = member.Find(spv::Decoration::MatrixStride);
    if (stride && last.op == spv::Op::OpTypeMatrix) {
      const Node& column = nodes_[last.type];
      size = member.Find(spv::Decoration::RowMajor)
                 ? uint64_t{*stride} * (column.value - 1) + last.value * nodes_[column.type].size
                 : uint64_t{*stride} * (last.value - 1) + column.size;
    }
    return Clamp(member.offset + whole.last_offset + size);
  }

  void DefineStruct(Node& type, Words member_types) {
    for (uint32_t i = 0; i < member_types.size(); ++i) {
      const Node& part = nodes_[member_types[i]];
      Member& member = type.members[i];
      member.offset = member.Find(spv::Decoration::Offset).value_or(type.size);
      member.size = part.size;
      member.type = member_types[i];
      type.element =
          i == 0 || part.element == type.element ? part.element : v1::NUMBER_FORMAT_UNSPECIFIED;
      const auto stride = member.Find(spv::Decoration::MatrixStride);
      if (stride && part.op == spv::Op::OpTypeMatrix) {
        const bool by_rows = member.Find(spv::Decoration::RowMajor).has_value();
        member.size = Clamp(uint64_t{*stride} * (by_rows ? nodes_[part.type].value : part.value));
      }
      if (member.size == part.size) member.format = part.format;
      type.size = Clamp(std::max(type.size, member.offset + member.size));
      type.end = std::max(type.end, EndOf(member));
      type.alignment = std::max(type.alignment, part.alignment);
    }
    // HLSL and Slang declare plain bytes as an array of words.
    if (absl::StrContains(type.name, "ByteAddressBuffer"))
      type.element = v1::NUMBER_FORMAT_UNSPECIFIED;
  }

  void DefineValue(spv::Op op, Words operands) {
    Node& node = nodes_[operands[1]];
    node.type = operands[0];
    if (op == spv::Op::OpVariable) {
      node.storage = spv::StorageClass{operands[2]};
      variables_.insert(operands[1]);
    } else if (op == spv::Op::OpConstant || op == spv::Op::OpSpecConstant) {
      node.value = operands[2];
    } else if (op == spv::Op::OpConstantComposite || op == spv::Op::OpSpecConstantComposite) {
      const auto builtin = node.Find(spv::Decoration::BuiltIn);
      if (builtin && spv::BuiltIn{*builtin} == spv::BuiltIn::WorkgroupSize &&
          operands.size() == 5) {
        workgroup_size_ids_ = {operands[2], operands[3], operands[4]};
      }
    }
    if (const auto id = node.Find(spv::Decoration::SpecId)) {
      v1::SpecializationConstant& constant = *result_.program.add_constants();
      constant.set_id(*id);
      constant.set_name(node.name);
      constant.set_number_format(nodes_[node.type].format);
    }
  }

  Extent BlockOf(const Node& function) {
    // The built-in overrides the execution mode.
    const Extent ids = workgroup_size_ids_[0] != 0 ? workgroup_size_ids_ : function.local_size_ids;
    if (ids[0] == 0) return function.local_size;
    return {nodes_[ids[0]].value, nodes_[ids[1]].value, nodes_[ids[2]].value};
  }

  // The function itself, and the functions and variables that it and those mention.
  std::set<Id> Reach(Id entry_point) {
    std::set<Id> seen = {entry_point};
    std::vector<Id> unvisited = {entry_point};
    while (!unvisited.empty()) {
      const Node& node = nodes_[unvisited.back()];
      unvisited.pop_back();
      for (const Id id : node.references) {
        if (seen.insert(id).second) unvisited.push_back(id);
      }
    }
    return seen;
  }

  absl::Status AddVariable(const Node& variable, bool is_used, v1::Kernel& kernel) {
    const Node& type = nodes_[nodes_[variable.type].type];
    switch (variable.storage) {
      case spv::StorageClass::Workgroup:
        kernel.set_static_shared_bytes(Clamp(kernel.static_shared_bytes() + type.size));
        return absl::OkStatus();
      case spv::StorageClass::PushConstant:
        AddPushConstants(type, kernel);
        return absl::OkStatus();
      case spv::StorageClass::Uniform:
      case spv::StorageClass::UniformConstant:
      case spv::StorageClass::StorageBuffer:
        return AddBinding(variable, type, is_used, kernel);
      default:
        return absl::OkStatus();
    }
  }

  void AddPushConstants(const Node& block, v1::Kernel& kernel) {
    for (const auto& [index, member] : block.members) {
      v1::Parameter& parameter = *kernel.add_parameters();
      parameter.set_name(member.name);
      parameter.set_type(v1::Parameter::TYPE_VALUE);
      if (const Node& type = nodes_[member.type]; type.op == spv::Op::OpTypePointer) {
        parameter.set_type(v1::Parameter::TYPE_POINTER);
        parameter.set_element_format(nodes_[type.type].element);
        parameter.set_read_only(HasOnlyNonWritableMembers(nodes_[type.type]));
      }
      parameter.set_offset(member.offset);
      parameter.set_size(member.size);
      parameter.set_number_format(member.format);
    }
    // Push constants are set in whole words.
    kernel.set_parameter_bytes(
        Clamp(std::max<uint64_t>(kernel.parameter_bytes(), (block.size + 3) / 4 * 4)));
  }

  // All but its place. An error goes on from "it is".
  absl::StatusOr<v1::Binding> Classify(const Node& variable, const Node& type) const {
    v1::Binding binding;
    if (type.op == spv::Op::OpTypeStruct) {
      const bool storage = variable.storage == spv::StorageClass::StorageBuffer ||
                           type.Find(spv::Decoration::BufferBlock);
      binding.set_type(storage ? v1::Binding::TYPE_STORAGE : v1::Binding::TYPE_UNIFORM);
      binding.set_min_bytes(web_ ? RoundUp(type.size, type.alignment) : type.end);
      binding.set_read_only(!storage || IsNonWritable(variable) || HasOnlyNonWritableMembers(type));
      binding.set_element_format(type.element);
    } else if (type.op == spv::Op::OpTypeImage || type.op == spv::Op::OpTypeSampledImage) {
      ASSIGN_OR_RETURN(*binding.mutable_image(), type.image);
      binding.set_type(v1::Binding::TYPE_IMAGE);
      binding.set_read_only(!IsStorageImage(binding) || IsNonWritable(variable));
      binding.mutable_image()->set_write_only(
          !binding.read_only() && variable.Find(spv::Decoration::NonReadable).has_value());
    } else if (type.op == spv::Op::OpTypeSampler) {
      binding.set_type(v1::Binding::TYPE_SAMPLER);
      binding.set_read_only(true);
    } else if (type.op == spv::Op::OpTypeRuntimeArray) {
      return Unsupported("an array without a length");
    } else {
      return Unsupported("no buffer, image or sampler, and no plain array of those");
    }
    return binding;
  }

  absl::Status AddBinding(const Node& variable, const Node& declared, bool is_used,
                          v1::Kernel& kernel) {
    const bool is_array = declared.op == spv::Op::OpTypeArray;
    const Node& type = is_array ? nodes_[declared.type] : declared;
    const std::string& name = variable.name.empty() ? type.name : variable.name;
    auto binding = Classify(variable, type);
    if (!binding.ok())
      return is_used ? CannotBind(name, binding.status().message()) : absl::OkStatus();
    binding->set_name(name);
    binding->set_set(variable.Find(spv::Decoration::DescriptorSet).value_or(0));
    binding->set_binding(variable.Find(spv::Decoration::Binding).value_or(0));
    const auto length = is_array ? std::optional<uint64_t>(declared.value) : std::nullopt;
    std::vector<v1::Binding*> others;
    for (v1::Binding& other : *kernel.mutable_bindings()) {
      if (other.set() == binding->set() && other.binding() == binding->binding())
        others.push_back(&other);
    }
    if (others.empty()) return AddBindings(*binding, length, kernel);
    if (!is_used && !IsBuffer(*binding)) return absl::OkStatus();
    // Several blocks may view one buffer.
    if (!IsBuffer(*binding) || others[0]->type() != binding->type() ||
        others.size() != length.value_or(1)) {
      return InvalidArgument(
          "set ", binding->set(), ", binding ", binding->binding(),
          IsBuffer(*binding) && IsBuffer(*others[0]) && !is_array
              ? " is both a uniform and a storage buffer"
              : absl::StrCat(" is both \"", others[0]->name(), "\" and \"", name, "\""));
    }
    for (v1::Binding* other : others) {
      other->set_min_bytes(std::max(other->min_bytes(), binding->min_bytes()));
      other->set_read_only(other->read_only() && binding->read_only());
      if (other->element_format() != binding->element_format()) other->clear_element_format();
    }
    return absl::OkStatus();
  }

  void MarkUnwritten(const std::set<Id>& written, v1::Kernel& kernel) {
    std::set<std::pair<uint32_t, uint32_t>> places;
    for (const Id id : written) {
      if (!variables_.contains(id) || !IsBlock(nodes_[id])) continue;
      places.emplace(nodes_[id].Find(spv::Decoration::DescriptorSet).value_or(0),
                     nodes_[id].Find(spv::Decoration::Binding).value_or(0));
    }
    for (v1::Binding& binding : *kernel.mutable_bindings()) {
      if (IsBuffer(binding) && !places.contains({binding.set(), binding.binding()}))
        binding.set_read_only(true);
    }
  }

  static bool IsBlock(const Node& variable) {
    return variable.storage == spv::StorageClass::Uniform ||
           variable.storage == spv::StorageClass::StorageBuffer;
  }

  const bool web_;
  Writes writes_;
  std::map<Id, Node> nodes_;
  std::set<Id> variables_;
  std::vector<std::pair<std::string, Id>> entry_points_;
  Extent workgroup_size_ids_{};
  Id function_ = 0;
  Reflection result_;
};

}  // namespace

absl::Status AddBindings(const v1::Binding& binding, std::optional<uint64_t> length,
                         v1::Kernel& kernel) {
  if (!length) {
    *kernel.add_bindings() = binding;
    return absl::OkStatus();
  }
  if (*length + kernel.bindings_size() > kMaxArrayBindings) {
    return Unsupported("\"", binding.name(), "\" has ", *length, " elements; a kernel may have ",
                       kMaxArrayBindings, " bindings in all");
  }
  for (uint32_t index = 0; index < *length; ++index) {
    v1::Binding& element = *kernel.add_bindings() = binding;
    absl::StrAppend(element.mutable_name(), "[", index, "]");
    element.set_array_index(index);
  }
  return absl::OkStatus();
}

absl::Status CannotBind(std::string_view name, std::string_view what) {
  return Unsupported("\"", name, "\" cannot be bound: it is ", what);
}

void SortBindings(v1::Kernel& kernel) {
  std::ranges::sort(*kernel.mutable_bindings(), {}, [](const v1::Binding& binding) {
    return std::tuple(binding.set(), binding.binding(), binding.array_index());
  });
}

absl::StatusOr<Reflection> Reflect(std::span<const uint32_t> words, bool web) {
  Reflector reflector(web);
  RETURN_IF_ERROR(ForEachInstruction(words, [&](const auto& next) { reflector.Add(next); }));
  return reflector.Finish();
}

}  // namespace acceld::backend::shaders
