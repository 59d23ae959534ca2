#include "backends/shaders/signature.h"

#include <algorithm>
#include <array>
#include <bit>
#include <glslang/SPIRV/spirv.hpp11>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "backends/kernel_support.h"
#include "backends/shaders/image_types.h"
#include "backends/shaders/module.h"
#include "backends/shaders/reflection.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::shaders {
namespace {

using Kind = KernelArgument::Kind;

constexpr auto kNumberTypes = std::to_array<std::pair<std::string_view, v1::NumberFormat>>({
    {"char", v1::NUMBER_FORMAT_I8},
    {"uchar", v1::NUMBER_FORMAT_U8},
    {"short", v1::NUMBER_FORMAT_I16},
    {"ushort", v1::NUMBER_FORMAT_U16},
    {"int", v1::NUMBER_FORMAT_I32},
    {"uint", v1::NUMBER_FORMAT_U32},
    {"long", v1::NUMBER_FORMAT_I64},
    {"ulong", v1::NUMBER_FORMAT_U64},
    {"half", v1::NUMBER_FORMAT_F16},
    {"float", v1::NUMBER_FORMAT_F32},
    {"double", v1::NUMBER_FORMAT_F64},
});

// What is known about an id. Each kind of id uses the fields that apply to it.
struct Entity {
  std::string name;
  spv::Op op = spv::Op::OpNop;
  // A parameter's type, or what a pointer points to.
  uint32_t type = 0;
  // A type's, up to UINT32_MAX. For a constant, its low word.
  uint64_t size = 0;
  uint64_t alignment = 1;
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
  spv::StorageClass storage{};
  bool packed = false;
  bool by_value = false;
  bool read_only = false;
  bool is_unsigned = false;
  std::vector<uint32_t> parameters;
  Extent block{};
  // Of an image type.
  std::vector<uint32_t> operands;
};

class SignatureReader {
 public:
  void Add(const spv_parsed_instruction_t& instruction) {
    const auto op = spv::Op{instruction.opcode};
    const Words operands(instruction.words + 1, instruction.num_words - 1);
    if (instruction.result_id == 0) {
      Annotate(op, operands);
      return;
    }
    Entity& entity = entities_[instruction.result_id];
    entity.op = op;
    entity.type = instruction.type_id;
    if (op == spv::Op::OpFunction) {
      function_ = &entity;
    } else if (op == spv::Op::OpFunctionParameter) {
      function_->parameters.push_back(instruction.result_id);
    } else if (op == spv::Op::OpString) {
      strings_.insert(LiteralString(operands.subspan(1)));
    } else if (op == spv::Op::OpConstant) {
      entity.size = operands[2];
    } else {
      DefineType(entity, operands);
    }
  }

  absl::StatusOr<v1::Program> Finish(Buffers buffers) {
    if (!has_wide_addresses_) return InvalidArgument("it is not for 64-bit OpenCL devices");
    v1::Program program;
    for (const auto& [name, id] : entry_points_) program.add_kernels()->set_name(name);
    RETURN_IF_ERROR(PrepareKernels(program, [&](int index, v1::Kernel& kernel) {
      return WithContext(Describe(entities_[entry_points_[index].second], buffers, kernel),
                         "kernel " + kernel.name());
    }));
    return program;
  }

 private:
  absl::Status Describe(const Entity& function, Buffers buffers, v1::Kernel& kernel) {
    if (function.block != Extent{}) *kernel.mutable_block() = ToDim3(function.block);
    const size_t count = function.parameters.size();
    const auto types = Noted(absl::StrCat("kernel_arg_type.", kernel.name(), "."), count);
    const auto qualifiers = Noted(absl::StrCat("kernel_arg_type_qual.", kernel.name(), "."), count);
    for (size_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(KernelArgument argument, Classify(entities_[function.parameters[i]]));
      if (argument.kind == Kind::kImage || argument.kind == Kind::kSampler) {
        if (buffers == Buffers::kAsAddresses)
          return CannotBind(argument.name, "an image or a sampler, which this backend lacks");
      } else {
        if (KernelArgument named = argument;
            ReadTypeName(types[i], named) && named.size == argument.size) {
          argument.format = named.format;
        }
        argument.read_only |= absl::StrContains(qualifiers[i], "const");
      }
      AddArgument(argument, buffers, kernel);
    }
    return absl::OkStatus();
  }

  // LLVM's translator may note the source's types in a string, with a comma after each. They are
  // all empty where it has not.
  std::vector<std::string_view> Noted(const std::string& prefix, size_t count) const {
    std::vector<std::string_view> items;
    if (const auto note = strings_.lower_bound(prefix);
        note != strings_.end() && note->starts_with(prefix)) {
      items = absl::StrSplit(std::string_view(*note).substr(prefix.size()), ',');
    }
    if (items.size() != count + 1) items.assign(count, {});
    return items;
  }

  void Annotate(spv::Op op, Words operands) {
    if (op == spv::Op::OpMemoryModel) {
      has_wide_addresses_ = spv::AddressingModel{operands[0]} == spv::AddressingModel::Physical64;
    } else if (op == spv::Op::OpEntryPoint &&
               spv::ExecutionModel{operands[0]} == spv::ExecutionModel::Kernel) {
      entry_points_.emplace_back(LiteralString(operands.subspan(2)), operands[1]);
    } else if (op == spv::Op::OpExecutionMode &&
               spv::ExecutionMode{operands[1]} == spv::ExecutionMode::LocalSize) {
      entities_[operands[0]].block = {operands[2], operands[3], operands[4]};
    } else if (op == spv::Op::OpName) {
      entities_[operands[0]].name = LiteralString(operands.subspan(1));
    } else if (op == spv::Op::OpDecorate) {
      Decorate(entities_[operands[0]], operands.subspan(1));
    } else if (op == spv::Op::OpGroupDecorate) {
      const Entity group = entities_[operands[0]];
      for (const uint32_t id : operands.subspan(1)) {
        entities_[id].packed |= group.packed;
        entities_[id].by_value |= group.by_value;
        entities_[id].read_only |= group.read_only;
      }
    }
  }

  static void Decorate(Entity& entity, Words operands) {
    const auto decoration = spv::Decoration{operands[0]};
    entity.packed |= decoration == spv::Decoration::CPacked;
    if (decoration != spv::Decoration::FuncParamAttr) return;
    const auto attribute = spv::FunctionParameterAttribute{operands[1]};
    entity.by_value |= attribute == spv::FunctionParameterAttribute::ByVal;
    entity.read_only |= attribute == spv::FunctionParameterAttribute::NoWrite;
    entity.is_unsigned |= attribute == spv::FunctionParameterAttribute::Zext;
  }

  void DefineType(Entity& type, Words operands) {
    switch (type.op) {
      case spv::Op::OpTypeInt:
      case spv::Op::OpTypeFloat:
        type.size = type.alignment = std::max(operands[1] / 8, 1U);
        type.format = FormatOf(type.op, operands);
        break;
      case spv::Op::OpTypeVector:  // One of three has the size of four.
        type.size = type.alignment = entities_[operands[1]].size * std::bit_ceil(operands[2]);
        type.format = entities_[operands[1]].format;
        break;
      case spv::Op::OpTypeArray:
        type.size = entities_[operands[1]].size * entities_[operands[2]].size;
        type.alignment = entities_[operands[1]].alignment;
        break;
      case spv::Op::OpTypeStruct:
        for (const uint32_t member : operands.subspan(1)) {
          const uint64_t alignment = type.packed ? 1 : entities_[member].alignment;
          type.size = RoundUp(type.size, alignment) + entities_[member].size;
          type.alignment = std::max(type.alignment, alignment);
        }
        type.size = RoundUp(type.size, type.alignment);
        break;
      case spv::Op::OpTypeImage:
        type.operands.assign(operands.begin(), operands.end());
        break;
      case spv::Op::OpTypePointer:
        type.size = type.alignment = sizeof(uint64_t);
        type.storage = spv::StorageClass{operands[1]};
        type.type = operands[2];
        break;
      default:
        break;
    }
    type.size = std::min<uint64_t>(type.size, UINT32_MAX);
    type.alignment = std::max<uint64_t>(type.alignment, 1);
  }

  absl::StatusOr<KernelArgument> Classify(const Entity& parameter) {
    const Entity& declared = entities_[parameter.type];
    KernelArgument argument{.name = parameter.name, .read_only = parameter.read_only};
    if (declared.op == spv::Op::OpTypePointer && !parameter.by_value) {
      const bool shared = declared.storage == spv::StorageClass::Workgroup;
      argument.kind = shared ? Kind::kWorkgroupMemory : Kind::kBuffer;
      argument.read_only |= declared.storage == spv::StorageClass::UniformConstant;
      // Integers have no sign here, and `void` is one of them.
      if (const auto format = entities_[declared.type].format; IsFloat(format))
        argument.format = format;
      return argument;
    }
    const Entity& type = parameter.by_value ? entities_[declared.type] : declared;
    if (type.op == spv::Op::OpTypeSampler) {
      argument.kind = Kind::kSampler;
      return argument;
    }
    if (type.op == spv::Op::OpTypeImage) {
      const auto slot = SlotOf(type.operands, v1::NUMBER_FORMAT_UNSPECIFIED);
      if (!slot.ok()) return CannotBind(parameter.name, slot.status().message());
      const spv::AccessQualifier access{type.operands.size() > 8 ? type.operands[8] : 0};
      argument.MakeImage(slot->kind(), access != spv::AccessQualifier::WriteOnly,
                         access != spv::AccessQualifier::ReadOnly);
      return argument;
    }
    if (type.size == 0) return CannotBind(parameter.name, "a queue, a pipe or the like");
    argument.size = type.size;
    argument.format = type.format;
    // A kernel's integers have no sign, but for a hint on narrow ones.
    if (NameOf(type.format).starts_with('u') && !parameter.is_unsigned)
      argument.format =
          ParseName<v1::NumberFormat>(NameOf(type.format).replace(0, 1, "i")).value_or(type.format);
    return argument;
  }

  std::map<uint32_t, Entity> entities_;
  std::vector<std::pair<std::string, uint32_t>> entry_points_;
  std::set<std::string> strings_;
  Entity* function_ = nullptr;
  bool has_wide_addresses_ = false;
};

}  // namespace

void KernelArgument::MakeImage(v1::ImageKind image_kind, bool is_read, bool is_written) {
  kind = Kind::kImage;
  read_only = !is_written;
  image.set_kind(image_kind);
  image.set_usage(is_written ? v1::IMAGE_USAGE_STORAGE : v1::IMAGE_USAGE_SAMPLED);
  image.set_write_only(!is_read);
}

std::span<const std::pair<std::string_view, v1::NumberFormat>> NumberTypes() {
  return kNumberTypes;
}

bool ReadTypeName(std::string_view type, KernelArgument& argument) {
  const bool is_pointer = absl::ConsumeSuffix(&type, "*");
  // So Clang spells an atomic and a vector, once it has resolved their typedefs.
  const std::string usual = absl::StrReplaceAll(
      type, {{"_Atomic(", ""}, {" __attribute__((ext_vector_type(", ""}, {")", ""}});
  type = absl::StripPrefix(absl::StripAsciiWhitespace(usual), "atomic_");
  if (is_pointer && (type == "void" || type == "char")) {
    argument.format = v1::NUMBER_FORMAT_UNSPECIFIED;
    return true;
  }
  for (const auto& [name, format] : kNumberTypes) {
    std::string_view rest = type;
    uint32_t length = 1;
    if (!absl::ConsumePrefix(&rest, name)) continue;
    if (!rest.empty() && !(absl::SimpleAtoi(rest, &length) && length > 1 && length <= 16 &&
                           (length == 3 || std::has_single_bit(length)))) {
      continue;
    }
    argument.format = format;
    if (!is_pointer) argument.size = SizeOf(format) * std::bit_ceil(length);
    return true;
  }
  return false;
}

void AddArgument(const KernelArgument& argument, Buffers buffers, v1::Kernel& kernel) {
  if (argument.kind == Kind::kImage || argument.kind == Kind::kSampler ||
      (argument.kind == Kind::kBuffer && buffers == Buffers::kAsBindings)) {
    const int index = kernel.bindings_size() + kernel.parameters_size();
    v1::Binding& binding = *kernel.add_bindings();
    binding.set_name(argument.name);
    binding.set_type(argument.kind == Kind::kImage     ? v1::Binding::TYPE_IMAGE
                     : argument.kind == Kind::kSampler ? v1::Binding::TYPE_SAMPLER
                                                       : v1::Binding::TYPE_STORAGE);
    if (argument.kind == Kind::kImage) *binding.mutable_image() = argument.image;
    binding.set_binding(index);
    binding.set_read_only(argument.read_only);
    binding.set_element_format(argument.format);
    return;
  }
  v1::Parameter& parameter = *kernel.add_parameters();
  parameter.set_name(argument.name);
  if (argument.kind == Kind::kValue) {
    parameter.set_type(v1::Parameter::TYPE_VALUE);
    parameter.set_size(argument.size);
    parameter.set_number_format(argument.format);
  } else if (argument.kind == Kind::kBuffer) {
    parameter.set_type(v1::Parameter::TYPE_POINTER);
    parameter.set_size(sizeof(uint64_t));
    parameter.set_element_format(argument.format);
    parameter.set_read_only(argument.read_only);
  } else {
    parameter.set_type(v1::Parameter::TYPE_WORKGROUP_MEMORY);
    parameter.set_size(sizeof(uint32_t));
    parameter.set_number_format(v1::NUMBER_FORMAT_U32);
  }
  // Drivers read a number in place.
  const uint64_t offset =
      RoundUp(kernel.parameter_bytes(), std::clamp(std::bit_floor(parameter.size()), 1U, 8U));
  parameter.set_offset(offset);
  kernel.set_parameter_bytes(std::min<uint64_t>(offset + parameter.size(), INT32_MAX));
}

absl::Status SetParameters(const Dispatch& dispatch,
                           absl::FunctionRef<absl::Status(uint32_t, size_t, const void*)> set) {
  const v1::Kernel& kernel = dispatch.layout();
  auto binding = kernel.bindings().begin();
  uint32_t index = 0;
  for (const v1::Parameter& parameter : kernel.parameters()) {
    for (; binding != kernel.bindings().end() && binding->binding() == index; ++binding) ++index;
    if (parameter.type() == v1::Parameter::TYPE_WORKGROUP_MEMORY) {
      // No driver takes 0.
      const auto bytes = ReadAt<uint32_t>(dispatch.parameters, parameter.offset()).value_or(0);
      RETURN_IF_ERROR(set(index++, std::max(bytes, 1U), nullptr));
    } else {
      RETURN_IF_ERROR(set(index++, parameter.size(), &dispatch.parameters[parameter.offset()]));
    }
  }
  return absl::OkStatus();
}

bool HasProgramScopeVariables(std::string_view spirv) {
  const auto words = ToWords("", spirv);
  std::set<uint32_t> constants;
  bool found = false;
  const auto visit = [&](const spv_parsed_instruction_t& next) {
    const Words operands = Words(next.words, next.num_words).subspan(1);
    const auto op = static_cast<spv::Op>(next.opcode);
    if (op == spv::Op::OpDecorate) {
      const spv::Decoration decoration{operands[1]};
      if (decoration == spv::Decoration::Constant || decoration == spv::Decoration::BuiltIn)
        constants.insert(operands[0]);
    } else if (op == spv::Op::OpVariable) {
      found |= spv::StorageClass{operands[2]} == spv::StorageClass::CrossWorkgroup &&
               !constants.contains(operands[1]);
    }
  };
  return !words.ok() || !ForEachInstruction(*words, visit).ok() || found;
}

absl::StatusOr<v1::Program> ReflectKernels(std::string_view name, std::string_view spirv,
                                           Buffers buffers) {
  ASSIGN_OR_RETURN(const std::vector<uint32_t> words, ToWords(name, spirv));
  RETURN_IF_ERROR(Validate(name, words, SPV_ENV_UNIVERSAL_1_6, {}));
  SignatureReader reader;
  RETURN_IF_ERROR(ForEachInstruction(words, [&](const auto& next) { reader.Add(next); }));
  auto program = reader.Finish(buffers);
  RETURN_IF_ERROR(WithContext(program.status(), name));
  return program;
}

}  // namespace acceld::backend::shaders
