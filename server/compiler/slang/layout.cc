#include "server/compiler/slang/layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/compiler/slang/types.h"

namespace acceld::compile::slang {
namespace {

constexpr auto kBytes = SLANG_PARAMETER_CATEGORY_UNIFORM;
// HLSL numbers each of the last four apart. Metal has all buffers in the second, and the other
// shaders have only the first.
constexpr std::array kSlots = {
    SLANG_PARAMETER_CATEGORY_DESCRIPTOR_TABLE_SLOT, SLANG_PARAMETER_CATEGORY_CONSTANT_BUFFER,
    SLANG_PARAMETER_CATEGORY_SHADER_RESOURCE, SLANG_PARAMETER_CATEGORY_UNORDERED_ACCESS,
    SLANG_PARAMETER_CATEGORY_SAMPLER_STATE};
constexpr size_t kMaxDataBytes = 16 << 10;

bool IsResource(const Api& api, SlangReflectionTypeLayout* type) {
  const SlangTypeKind kind = api.spReflectionTypeLayout_getKind(type);
  return kind == SLANG_TYPE_KIND_RESOURCE || kind == SLANG_TYPE_KIND_SAMPLER_STATE;
}

bool IsBufferType(const Api& api, SlangReflectionTypeLayout* type) {
  const SlangResourceShape shape =
      api.spReflectionType_GetResourceShape(api.spReflectionTypeLayout_GetType(type));
  return shape == SLANG_STRUCTURED_BUFFER || shape == SLANG_BYTE_ADDRESS_BUFFER ||
         shape == SLANG_TEXTURE_BUFFER;
}

class Walker {
 public:
  Walker(const Api& api, v1::KernelFormat target, const std::set<std::string>& left_out,
         Kernel& kernel)
      : api_(api),
        target_(target),
        has_slots_(target != v1::KERNEL_FORMAT_CUDA && target != v1::KERNEL_FORMAT_CPP),
        left_out_(left_out),
        kernel_(kernel) {}

  // The globals first, and then the entry point.
  absl::Status AddScope(SlangReflectionVariableLayout* scope, bool is_entry) {
    in_globals_ = !is_entry;
    if (has_slots_) return Visit(scope, {});
    SlangReflectionTypeLayout* type = TypeOf(scope);
    if (api_.spReflectionTypeLayout_getKind(type) == SLANG_TYPE_KIND_CONSTANT_BUFFER)
      type = TypeOf(api_.spReflectionTypeLayout_GetElementVarLayout(type));
    ASSIGN_OR_RETURN(const Kernel::Span block, AddBlock(type));
    if (is_entry) kernel_.set_entry_offset(block.offset());
    RETURN_IF_ERROR(VisitType(type, {.offset = block.offset(), .in_entry = is_entry}));
    kernel_.mutable_parameters()->set_size(kernel_.data_bytes());
    return absl::OkStatus();
  }

 private:
  struct Place {
    std::string name;
    size_t offset = 0;
    // By kSlots.
    std::array<size_t, kSlots.size()> sets{};
    std::array<size_t, kSlots.size()> bindings{};
    size_t array_index = 0;
    SlangImageFormat format = SLANG_IMAGE_FORMAT_unknown;
    bool in_array = false;
    bool in_entry = false;
  };

  SlangReflectionTypeLayout* TypeOf(SlangReflectionVariableLayout* variable) const {
    return api_.spReflectionVariableLayout_GetTypeLayout(variable);
  }
  // Of an array, a structured buffer or a pointer.
  SlangReflectionTypeLayout* ContentsOf(SlangReflectionTypeLayout* type) const {
    return api_.spReflectionTypeLayout_GetElementTypeLayout(type);
  }
  size_t SizeIn(SlangReflectionTypeLayout* type, SlangParameterCategory category = kBytes) const {
    return api_.spReflectionTypeLayout_GetSize(type, category);
  }
  static absl::Status Unbindable(const Place& place) {
    return Unsupported("\"", place.name,
                       "\" cannot be an argument; a kernel takes structured and byte-address "
                       "buffers, textures, samplers, arrays of those, pointers, and numbers, alone "
                       "or in vectors, matrices, arrays and structs");
  }

  absl::StatusOr<Kernel::Span> AddBlock(SlangReflectionTypeLayout* type) {
    if (!RangeFits(kernel_.data_bytes(), SizeIn(type), kMaxDataBytes))
      return LimitExceeded("its values take more than ", kMaxDataBytes, " bytes");
    Kernel::Span block;
    block.set_offset(kernel_.data_bytes());
    block.set_size(RoundUp(SizeIn(type), 16));
    kernel_.set_data_bytes(block.offset() + block.size());
    return block;
  }

  Place Enter(SlangReflectionVariableLayout* variable, Place place) const {
    const char* name =
        api_.spReflectionVariable_GetName(api_.spReflectionVariableLayout_GetVariable(variable));
    if (name != nullptr) absl::StrAppend(&place.name, place.name.empty() ? "" : ".", name);
    place.offset += api_.spReflectionVariableLayout_GetOffset(variable, kBytes);
    for (size_t i = 0; i < kSlots.size(); ++i) {
      place.bindings[i] += api_.spReflectionVariableLayout_GetOffset(variable, kSlots[i]);
      place.sets[i] += api_.spReflectionVariableLayout_GetSpace(variable, kSlots[i]);
    }
    return place;
  }

  Kernel::Slot SlotAt(const Place& place, SlangParameterCategory in_hlsl) const {
    const auto category = target_ == v1::KERNEL_FORMAT_HLSL  ? in_hlsl
                          : target_ == v1::KERNEL_FORMAT_MSL ? SLANG_PARAMETER_CATEGORY_METAL_BUFFER
                                                             : kSlots[0];
    const size_t index = std::ranges::find(kSlots, category) - kSlots.begin();
    Kernel::Slot slot;
    slot.set_set(place.sets[index]);
    slot.set_binding(place.bindings[index]);
    slot.set_array_index(place.array_index);
    return slot;
  }
  static SlangParameterCategory CategoryOf(bool read_only) {
    return read_only ? SLANG_PARAMETER_CATEGORY_SHADER_RESOURCE
                     : SLANG_PARAMETER_CATEGORY_UNORDERED_ACCESS;
  }

  // NOLINTBEGIN(misc-no-recursion): no deeper than the compiler itself has gone.
  absl::Status Visit(SlangReflectionVariableLayout* variable, const Place& outer) {
    Place place = Enter(variable, outer);
    if (in_globals_ && left_out_.contains(place.name)) return absl::OkStatus();
    place.format = api_.spReflectionVariableLayout_GetImageFormat(variable);
    return VisitType(TypeOf(variable), place);
  }

  absl::Status VisitType(SlangReflectionTypeLayout* type, const Place& place) {
    switch (api_.spReflectionTypeLayout_getKind(type)) {
      case SLANG_TYPE_KIND_STRUCT:
        for (uint32_t i = 0; i < api_.spReflectionTypeLayout_GetFieldCount(type); ++i)
          RETURN_IF_ERROR(Visit(api_.spReflectionTypeLayout_GetFieldByIndex(type, i), place));
        return absl::OkStatus();
      case SLANG_TYPE_KIND_SCALAR:
      case SLANG_TYPE_KIND_VECTOR:
        // A system value or a specialization constant takes no bytes.
        return SizeIn(type) == 0 ? absl::OkStatus() : AddValue(type, place);
      case SLANG_TYPE_KIND_MATRIX:
        return AddMatrix(type, place);
      case SLANG_TYPE_KIND_SAMPLER_STATE:
        return AddSampler(place);
      case SLANG_TYPE_KIND_ARRAY:
        return VisitArray(type, place);
      case SLANG_TYPE_KIND_CONSTANT_BUFFER:
        return VisitConstants(type, place);
      case SLANG_TYPE_KIND_RESOURCE:
        return AddResource(type, place);
      case SLANG_TYPE_KIND_POINTER:
        AddBuffer(place, /*read_only=*/false, FormatIn(ContentsOf(type))).set_offset(place.offset);
        return absl::OkStatus();
      default:
        return Unbindable(place);
    }
  }

  absl::Status VisitArray(SlangReflectionTypeLayout* type, const Place& place) {
    const size_t count =
        api_.spReflectionType_GetElementCount(api_.spReflectionTypeLayout_GetType(type));
    const bool of_resources = IsResource(api_, ContentsOf(type)) && !place.in_array;
    if (count == 0 || count > kMaxDataBytes || (SizeIn(type) == 0 && !of_resources))
      return Unbindable(place);
    for (size_t i = 0; i < count; ++i) {
      Place element = place;
      absl::StrAppend(&element.name, "[", i, "]");
      element.offset += i * api_.spReflectionTypeLayout_GetElementStride(type, kBytes);
      element.in_array = !of_resources;
      element.array_index = i;
      RETURN_IF_ERROR(VisitType(ContentsOf(type), element));
    }
    return absl::OkStatus();
  }

  // Its members are values, since each target lays such a block out in its own way.
  absl::Status VisitConstants(SlangReflectionTypeLayout* type, Place place) {
    if (place.in_array || place.in_entry) return Unbindable(place);
    SlangReflectionVariableLayout* contents = api_.spReflectionTypeLayout_GetElementVarLayout(type);
    SlangReflectionVariableLayout* holder = api_.spReflectionTypeLayout_getContainerVarLayout(type);
    ASSIGN_OR_RETURN(const Kernel::Span block, AddBlock(TypeOf(contents)));
    if (!has_slots_) {
      (*kernel_.mutable_pointers())[place.offset] = block.offset();
    } else if (SizeIn(TypeOf(holder), SLANG_PARAMETER_CATEGORY_PUSH_CONSTANT_BUFFER) > 0) {
      if (kernel_.has_parameters())
        return Unsupported("it has both push constants and uniform parameters; keep one of them");
      *kernel_.mutable_parameters() = block;
    } else if (block.size() > 0) {
      Kernel::Uniform& uniform = *kernel_.add_uniforms();
      *uniform.mutable_slot() =
          SlotAt(Enter(holder, place), SLANG_PARAMETER_CATEGORY_CONSTANT_BUFFER);
      *uniform.mutable_span() = block;
    }
    place.offset = block.offset();
    return Visit(contents, place);
  }

  // Of every number in it, if they all have the same.
  v1::NumberFormat FormatIn(SlangReflectionTypeLayout* layout) const {
    SlangReflectionType* type = api_.spReflectionTypeLayout_GetType(layout);
    switch (api_.spReflectionTypeLayout_getKind(layout)) {
      case SLANG_TYPE_KIND_SCALAR:
      case SLANG_TYPE_KIND_VECTOR:
      case SLANG_TYPE_KIND_MATRIX: {
        // A bool has one byte on some targets, and four on others.
        const SlangScalarType scalar = api_.spReflectionType_GetScalarType(type);
        return scalar == SLANG_SCALAR_TYPE_BOOL ? v1::NUMBER_FORMAT_UNSPECIFIED : FormatOf(scalar);
      }
      case SLANG_TYPE_KIND_ARRAY:
        return FormatIn(ContentsOf(layout));
      case SLANG_TYPE_KIND_STRUCT: {
        std::set<v1::NumberFormat> formats;
        for (uint32_t i = 0; i < api_.spReflectionTypeLayout_GetFieldCount(layout); ++i)
          formats.insert(FormatIn(TypeOf(api_.spReflectionTypeLayout_GetFieldByIndex(layout, i))));
        return formats.size() == 1 ? *formats.begin() : v1::NUMBER_FORMAT_UNSPECIFIED;
      }
      default:
        return v1::NUMBER_FORMAT_UNSPECIFIED;
    }
  }
  // NOLINTEND(misc-no-recursion)

  absl::Status AddValue(SlangReflectionTypeLayout* layout, const Place& place) {
    SlangReflectionType* type = api_.spReflectionTypeLayout_GetType(layout);
    const SlangScalarType scalar = api_.spReflectionType_GetScalarType(type);
    const v1::NumberFormat format = FormatOf(scalar);
    const size_t count = std::max<size_t>(api_.spReflectionType_GetElementCount(type), 1);
    if (SizeOf(format) == 0 || (scalar == SLANG_SCALAR_TYPE_BOOL && count > 1))
      return Unbindable(place);
    const v1::Parameter& parameter = AddParameter(place, format, count);
    // A bool has one byte on some targets.
    AddPiece(parameter.offset(), place.offset, std::min<size_t>(parameter.size(), SizeIn(layout)));
    return absl::OkStatus();
  }

  // Its argument has the rows one after another, however the target stores it.
  absl::Status AddMatrix(SlangReflectionTypeLayout* layout, const Place& place) {
    SlangReflectionType* type = api_.spReflectionTypeLayout_GetType(layout);
    const v1::NumberFormat format = FormatIn(layout);
    const size_t unit = SizeOf(format);
    if (unit == 0) return Unbindable(place);
    const size_t rows = api_.spReflectionType_GetRowCount(type);
    const size_t columns = api_.spReflectionType_GetColumnCount(type);
    const bool by_columns =
        api_.spReflectionTypeLayout_GetMatrixLayoutMode(layout) == SLANG_MATRIX_LAYOUT_COLUMN_MAJOR;
    const size_t lines = by_columns ? columns : rows;
    // Slang does not tell the stride. Where there is padding, it is a power of two.
    size_t stride = rows * columns / lines * unit;
    if (stride * lines < SizeIn(layout))
      stride = std::bit_ceil((SizeIn(layout) + lines - 1) / lines);
    size_t from = AddParameter(place, format, rows * columns).offset();
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column, from += unit) {
        const size_t to = by_columns ? column * stride + row * unit : row * stride + column * unit;
        AddPiece(from, place.offset + to, unit);
      }
    }
    return absl::OkStatus();
  }

  const v1::Parameter& AddParameter(const Place& place, v1::NumberFormat format, size_t count) {
    v1::Kernel& given = *kernel_.mutable_layout();
    v1::Parameter& parameter = *given.add_parameters();
    parameter.set_name(place.name);
    parameter.set_type(v1::Parameter::TYPE_VALUE);
    parameter.set_number_format(format);
    parameter.set_offset(RoundUp(given.parameter_bytes(), SizeOf(format)));
    parameter.set_size(SizeOf(format) * count);
    given.set_parameter_bytes(parameter.offset() + parameter.size());
    return parameter;
  }

  void AddPiece(size_t from, size_t to, size_t size) {
    Kernel::Value& value = *kernel_.add_values();
    value.set_from(from);
    value.mutable_to()->set_offset(to);
    value.mutable_to()->set_size(size);
  }

  static absl::Status Refuse(const Place& place, std::string_view what) {
    return Unsupported("\"", place.name, "\" cannot be an argument: it is ", what);
  }

  absl::StatusOr<v1::Binding*> AddOpaque(const Place& place, v1::Binding::Type type,
                                         bool read_only) {
    if (place.in_array) return Unbindable(place);
    if (target_ == v1::KERNEL_FORMAT_CPP || target_ == v1::KERNEL_FORMAT_MSL)
      return Refuse(place, "a texture or a sampler, and this device has no images");
    Kernel::Buffer& buffer = AddBuffer(place, read_only, v1::NUMBER_FORMAT_UNSPECIFIED);
    buffer.set_offset(place.offset);
    if (has_slots_) {
      *buffer.mutable_slot() =
          SlotAt(place, type == v1::Binding::TYPE_SAMPLER ? SLANG_PARAMETER_CATEGORY_SAMPLER_STATE
                                                          : CategoryOf(read_only));
    }
    v1::Binding& binding = *kernel_.mutable_layout()->mutable_bindings()->rbegin();
    binding.set_type(type);
    return &binding;
  }

  absl::Status AddSampler(const Place& place) {
    return AddOpaque(place, v1::Binding::TYPE_SAMPLER, /*read_only=*/true).status();
  }

  absl::Status AddTexture(SlangReflectionType* type, const Place& place) {
    auto texture = TextureOf(api_, type, place.format);
    if (!texture.ok()) return Refuse(place, texture.status().message());
    if (target_ == v1::KERNEL_FORMAT_CUDA && !texture->read_only)
      RETURN_IF_ERROR(FixSurfaceFormat(*texture, place));
    ASSIGN_OR_RETURN(v1::Binding * binding,
                     AddOpaque(place, v1::Binding::TYPE_IMAGE, texture->read_only));
    *binding->mutable_image() = texture->slot;
    if (target_ == v1::KERNEL_FORMAT_HLSL && texture->slot.combined()) {
      *kernel_.mutable_buffers()->rbegin()->mutable_sampler_slot() =
          SlotAt(place, SLANG_PARAMETER_CATEGORY_SAMPLER_STATE);
    } else if (target_ == v1::KERNEL_FORMAT_WGSL && texture->slot.combined()) {
      Kernel::Buffer& buffer = *kernel_.mutable_buffers()->rbegin();
      (*buffer.mutable_sampler_slot() = buffer.slot()).set_binding(buffer.slot().binding() + 1);
    }
    return absl::OkStatus();
  }

  // A CUDA surface is plain bytes, so the code has to know its format.
  absl::Status FixSurfaceFormat(Texture& texture, const Place& place) {
    v1::ImageSlot& slot = texture.slot;
    if (slot.format() == v1::IMAGE_FORMAT_UNSPECIFIED) slot.set_format(texture.plain_format);
    if (slot.format() == v1::IMAGE_FORMAT_UNSPECIFIED)
      return Refuse(place, "a texture without a [format], which CUDA needs");
    if (slot.format() == texture.plain_format) return absl::OkStatus();
    const v1::ImageFormat other = kernel_.converted_format();
    if (SizeOf(texture.number) != sizeof(float) || slot.format() == v1::IMAGE_FORMAT_BGRA8 ||
        (other != v1::IMAGE_FORMAT_UNSPECIFIED && other != slot.format())) {
      return Refuse(place,
                    "a texture whose format differs from its elements. On CUDA a kernel can have "
                    "one such format, with 32-bit elements and red first");
    }
    kernel_.set_converted_format(slot.format());
    return absl::OkStatus();
  }

  Kernel::Buffer& AddBuffer(const Place& place, bool read_only, v1::NumberFormat format) {
    v1::Binding& binding = *kernel_.mutable_layout()->add_bindings();
    binding.set_name(place.name);
    binding.set_type(v1::Binding::TYPE_STORAGE);
    binding.set_binding(kernel_.buffers_size());
    binding.set_read_only(read_only);
    binding.set_element_format(format);
    return *kernel_.add_buffers();
  }

  absl::Status AddResource(SlangReflectionTypeLayout* layout, const Place& place) {
    SlangReflectionType* type = api_.spReflectionTypeLayout_GetType(layout);
    const SlangResourceShape shape = api_.spReflectionType_GetResourceShape(type);
    const SlangResourceAccess access = api_.spReflectionType_GetResourceAccess(type);
    if (!IsBufferType(api_, layout) ||
        (shape == SLANG_TEXTURE_BUFFER && target_ != v1::KERNEL_FORMAT_HLSL)) {
      return AddTexture(type, place);
    }
    if ((access != SLANG_RESOURCE_ACCESS_READ && access != SLANG_RESOURCE_ACCESS_READ_WRITE) ||
        place.in_array) {
      return Unbindable(place);
    }
    Kernel::Buffer& buffer =
        AddBuffer(place, access == SLANG_RESOURCE_ACCESS_READ,
                  shape == SLANG_STRUCTURED_BUFFER ? FormatIn(ContentsOf(layout))
                                                   : v1::NUMBER_FORMAT_UNSPECIFIED);
    if (has_slots_) {
      *buffer.mutable_slot() = SlotAt(place, CategoryOf(access == SLANG_RESOURCE_ACCESS_READ));
      return absl::OkStatus();
    }
    buffer.set_offset(place.offset);
    const size_t stride = shape == SLANG_STRUCTURED_BUFFER
                              ? api_.spReflectionTypeLayout_GetStride(ContentsOf(layout), kBytes)
                              : 1;
    buffer.set_element_bytes(std::max<size_t>(stride, 1));
    return absl::OkStatus();
  }

  const Api& api_;
  const v1::KernelFormat target_;
  const bool has_slots_;
  const std::set<std::string>& left_out_;
  bool in_globals_ = true;
  Kernel& kernel_;
};

}  // namespace

absl::StatusOr<Kernel> LayOut(const Api& api, SlangReflection* program,
                              SlangReflectionEntryPoint* entry, v1::KernelFormat target,
                              const std::set<std::string>& left_out) {
  Kernel kernel;
  v1::Kernel& layout = *kernel.mutable_layout();
  layout.set_name(api.spReflectionEntryPoint_getName(entry));
  std::array<SlangUInt, 3> block{};
  api.spReflectionEntryPoint_getComputeThreadGroupSize(entry, block.size(), block.data());
  *layout.mutable_block() = ToDim3(Narrow({block[0], block[1], block[2]}));
  Walker walker(api, target, left_out, kernel);
  absl::Status status = walker.AddScope(api.spReflection_getGlobalParamsVarLayout(program), false);
  if (status.ok()) status = walker.AddScope(api.spReflectionEntryPoint_getVarLayout(entry), true);
  RETURN_IF_ERROR(WithContext(status, "kernel " + layout.name()));
  return kernel;
}

std::map<std::string, SlangReflectionVariableLayout*> OpaqueGlobals(const Api& api,
                                                                    SlangReflection* program) {
  std::map<std::string, SlangReflectionVariableLayout*> globals;
  for (unsigned i = 0; i < api.spReflection_GetParameterCount(program); ++i) {
    SlangReflectionVariableLayout* global = api.spReflection_GetParameterByIndex(program, i);
    SlangReflectionTypeLayout* type = api.spReflectionVariableLayout_GetTypeLayout(global);
    if (api.spReflectionTypeLayout_getKind(type) == SLANG_TYPE_KIND_ARRAY
            ? IsResource(api, api.spReflectionTypeLayout_GetElementTypeLayout(type))
            : IsResource(api, type) && !IsBufferType(api, type)) {
      globals[api.spReflectionVariable_GetName(
          api.spReflectionVariableLayout_GetVariable(global))] = global;
    }
  }
  return globals;
}

}  // namespace acceld::compile::slang
