#include "backends/metal/signatures.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "acceld/v1/device.pb.h"
#include "backends/shaders/tokens.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::metal {
namespace {

using shaders::HasToken;
using shaders::PastBrackets;
using shaders::Spanned;
using shaders::Tokens;

constexpr uint32_t kMaxBufferIndex = 30;

struct Numbers {
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
  uint32_t count = 1;
  bool is_packed = false;
};

// Such as "float", "packed_half3" or "atomic_uint".
Numbers NumbersIn(std::string_view type) {
  using enum v1::NumberFormat;
  constexpr auto kScalars = std::to_array<std::pair<std::string_view, v1::NumberFormat>>({
      {"float", NUMBER_FORMAT_F32},   {"half", NUMBER_FORMAT_F16},
      {"int", NUMBER_FORMAT_I32},     {"uint", NUMBER_FORMAT_U32},
      {"short", NUMBER_FORMAT_I16},   {"ushort", NUMBER_FORMAT_U16},
      {"char", NUMBER_FORMAT_I8},     {"uchar", NUMBER_FORMAT_U8},
      {"long", NUMBER_FORMAT_I64},    {"ulong", NUMBER_FORMAT_U64},
      {"int8_t", NUMBER_FORMAT_I8},   {"uint8_t", NUMBER_FORMAT_U8},
      {"int16_t", NUMBER_FORMAT_I16}, {"uint16_t", NUMBER_FORMAT_U16},
      {"int32_t", NUMBER_FORMAT_I32}, {"uint32_t", NUMBER_FORMAT_U32},
      {"int64_t", NUMBER_FORMAT_I64}, {"uint64_t", NUMBER_FORMAT_U64},
      {"size_t", NUMBER_FORMAT_U64},  {"unsigned", NUMBER_FORMAT_U32},
      {"bfloat", NUMBER_FORMAT_BF16}, {"bool", NUMBER_FORMAT_U8},
  });
  Numbers numbers{.is_packed = absl::ConsumePrefix(&type, "packed_")};
  absl::ConsumePrefix(&type, "atomic_");
  if (!type.empty() && type.back() >= '2' && type.back() <= '4') {
    numbers.count = type.back() - '0';
    type.remove_suffix(1);
  }
  for (const auto& [name, format] : kScalars) {
    if (type == name) numbers.format = format;
  }
  return numbers;
}

bool IsAttributeAt(Tokens tokens, size_t at) {
  return at + 1 < tokens.size() && tokens[at] == "[" && tokens[at + 1] == "[";
}

struct Argument {
  bool is_buffer() const { return space == "device" || space == "constant"; }

  std::string_view name;
  // Empty for a position in the grid, a texture or a sampler.
  std::string_view space;
  std::vector<std::string_view> type;
  bool is_const = false;
  bool is_pointer = false;
  bool is_reference = false;
  // What is between the brackets of [[buffer()]] or [[threadgroup()]].
  Tokens index;
};

Argument ReadArgument(Tokens tokens) {
  Argument argument;
  for (size_t at = 0; at < tokens.size(); ++at) {
    const std::string_view token = tokens[at];
    if (IsAttributeAt(tokens, at)) {
      const size_t end = PastBrackets(tokens, at);
      for (; at + 2 < end; ++at) {
        if ((tokens[at] != "buffer" && tokens[at] != "threadgroup") || tokens[at + 1] != "(")
          continue;
        argument.index =
            tokens.subspan(at + 2, std::max(PastBrackets(tokens, at + 1), at + 3) - at - 3);
      }
      at = end - 1;
    } else if (token == "device" || token == "constant" || token == "threadgroup") {
      argument.space = token;
    } else if (token == "*" || token == "&") {
      (token == "*" ? argument.is_pointer : argument.is_reference) = true;
    } else if (token == "const") {
      argument.is_const |= !argument.is_pointer;
    } else if (!HasToken({{"metal", ":", "volatile", "restrict", "__restrict"}}, token)) {
      if (!argument.name.empty()) argument.type.push_back(argument.name);
      argument.name = token;
    }
  }
  return argument;
}

std::vector<Argument> ReadArguments(Tokens tokens) {
  std::vector<Argument> arguments;
  int angles = 0;
  for (size_t at = 0, begin = 0; begin < tokens.size();) {
    if (at == tokens.size() || (tokens[at] == "," && angles == 0)) {
      arguments.push_back(ReadArgument(tokens.subspan(begin, at - begin)));
      begin = ++at;
      continue;
    }
    angles += static_cast<int>(tokens[at] == "<") - static_cast<int>(tokens[at] == ">");
    at = tokens[at] == "(" || tokens[at] == "[" ? PastBrackets(tokens, at) : at + 1;
  }
  return arguments;
}

Numbers NumbersIn(const Argument& argument) {
  const auto& type = argument.type;
  if (type.size() == 2 && type[0] == "unsigned") return NumbersIn(absl::StrCat("u", type[1]));
  return type.size() == 1 ? NumbersIn(type[0]) : Numbers();
}

void AddBuffer(const Argument& argument, uint32_t index, Signature& signature) {
  const Numbers numbers = NumbersIn(argument);
  v1::Kernel& layout = signature.layout;
  const bool is_constant = argument.space == "constant";
  if (is_constant && argument.is_reference && numbers.format != v1::NUMBER_FORMAT_UNSPECIFIED) {
    const uint32_t size = SizeOf(numbers.format) * numbers.count;
    signature.values.push_back({index, numbers.is_packed ? size : std::bit_ceil(size)});
    v1::Parameter& parameter = *layout.add_parameters();
    parameter.set_name(argument.name);
    parameter.set_type(v1::Parameter::TYPE_VALUE);
    parameter.set_number_format(numbers.format);
    parameter.set_offset(RoundUp(layout.parameter_bytes(), SizeOf(numbers.format)));
    parameter.set_size(size);
    layout.set_parameter_bytes(parameter.offset() + signature.values.back().size);
    return;
  }
  v1::Binding& binding = *layout.add_bindings();
  binding.set_name(argument.name);
  binding.set_type(is_constant ? v1::Binding::TYPE_UNIFORM : v1::Binding::TYPE_STORAGE);
  binding.set_binding(index);
  binding.set_read_only(is_constant || argument.is_const);
  // Plain bytes stand for anything.
  if (SizeOf(numbers.format) > 1) binding.set_element_format(numbers.format);
}

class Reader {
 public:
  explicit Reader(std::string_view text) : text_(text), tokens_(shaders::Tokenize(text)) {}

  Signatures Read() && {
    std::map<std::string, size_t> by_name;
    for (size_t at = 0; at < tokens_.size(); ++at) {
      const bool follows_template = at > 0 && tokens_[at - 1] == ">";
      if (tokens_[at] != "kernel" || follows_template) continue;
      const size_t open = ArgumentsAfter(at);
      const size_t end = PastBrackets(tokens_, open);
      if (end == tokens_.size() || tokens_[end] != "{") continue;
      Signature signature;
      signature.layout.set_name(tokens_[open - 1]);
      signature.refusal =
          WithContext(Describe(Tokens(tokens_).subspan(open, end - open), signature),
                      "kernel " + signature.layout.name());
      const auto [first, is_new] = by_name.emplace(signature.layout.name(), result_.kernels.size());
      if (is_new) {
        result_.kernels.push_back(std::move(signature));
      } else if (Signature& other = result_.kernels[first->second];
                 other.layout.SerializeAsString() != signature.layout.SerializeAsString()) {
        other.refusal =
            Unsupported("kernel ", first->first, " is defined twice, with different arguments");
      }
      at = end;
    }
    result_.text = shaders::ApplyReplacements(text_, std::move(indices_));
    result_.has_function_constants = HasToken(tokens_, "function_constant");
    return std::move(result_);
  }

 private:
  // The bracket after `void NAME`, or the end if this is no kernel.
  size_t ArgumentsAfter(size_t at) const {
    // Only attributes may come between.
    for (const size_t most = std::min(at + 64, tokens_.size()); at + 2 < most; ++at) {
      if (tokens_[at] == ";" || tokens_[at] == "{") break;
      if (tokens_[at] == "void" && tokens_[at + 2] == "(") return at + 2;
    }
    return tokens_.size();
  }

  // `list` has its brackets.
  absl::Status Describe(Tokens list, Signature& signature) {
    if (absl::StrContains(absl::StrReplaceAll(Spanned(list), {{" ", ""}, {"\t", ""}}), "\n#if"))
      return Unsupported("which arguments it has depends on the preprocessor");
    const std::vector<Argument> arguments = ReadArguments(list.subspan(1, list.size() - 2));
    const bool has_numbers = std::ranges::all_of(arguments, [](const Argument& argument) {
      return argument.space.empty() || NumberIn(argument).has_value();
    });
    uint32_t next = 0;
    for (const Argument& argument : arguments) {
      RETURN_IF_ERROR(CheckKind(argument, signature));
      if (argument.space.empty()) continue;
      const uint32_t own = argument.is_buffer() ? next++ : 0;
      const uint32_t index = has_numbers ? NumberIn(argument).value_or(0) : own;
      if (index > kMaxBufferIndex) return Unsupported("it has more buffers than Metal's 31");
      if (!has_numbers) WriteIndex(argument, index);
      if (argument.is_buffer()) {
        AddBuffer(argument, index, signature);
      } else {
        signature.shared_index = index;
      }
    }
    std::ranges::sort(*signature.layout.mutable_bindings(), {}, &v1::Binding::binding);
    return absl::OkStatus();
  }

  static absl::Status CheckKind(const Argument& argument, const Signature& signature) {
    const auto refuse = [&](std::string_view what) {
      return Unsupported("\"", argument.name, "\" cannot be an argument: ", what);
    };
    if (argument.name.empty()) return Unsupported("one of its arguments has no name");
    if (argument.space == "threadgroup" && signature.shared_index)
      return refuse("a launch has only one piece of threadgroup memory");
    if (!absl::ascii_isalpha(argument.name[0]) && argument.name[0] != '_')
      return refuse("it has no name, or is an array");
    if (!argument.space.empty()) return absl::OkStatus();
    if (NumbersIn(argument).format != v1::NUMBER_FORMAT_UNSPECIFIED) return absl::OkStatus();
    return refuse("a kernel takes buffers, numbers and positions, and no textures or macros");
  }

  static std::optional<uint32_t> NumberIn(const Argument& argument) {
    uint32_t number = 0;
    if (argument.index.size() != 1 || !absl::SimpleAtoi(argument.index[0], &number)) return {};
    return number;
  }

  void WriteIndex(const Argument& argument, uint32_t index) {
    if (argument.index.empty()) {
      indices_.push_back(
          {argument.name.substr(argument.name.size()),
           absl::StrCat(argument.is_buffer() ? " [[buffer(" : " [[threadgroup(", index, ")]]")});
    } else {
      indices_.push_back({Spanned(argument.index), absl::StrCat(index)});
    }
  }

  const std::string_view text_;
  const std::vector<std::string_view> tokens_;
  std::vector<shaders::Replacement> indices_;
  Signatures result_;
};

}  // namespace

Signatures ReadSignatures(std::string_view text) { return Reader(text).Read(); }

}  // namespace acceld::backend::metal
