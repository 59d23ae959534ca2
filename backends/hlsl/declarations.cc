#include "backends/hlsl/declarations.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace acceld::backend::hlsl {
namespace {

using shaders::Closing;
using shaders::FindOutside;
using shaders::HasToken;
using shaders::Tokens;

Tokens From(Tokens tokens, size_t index) { return tokens.subspan(std::min(index, tokens.size())); }

// The name that a declarator introduces is the last word before any of these signs.
std::string NameIn(Tokens declarator) {
  const size_t end = FindOutside(declarator, "[:=;,");
  return std::string(end > 0 ? declarator[end - 1] : "");
}

// Reads such as ": register(t3, space1)".
void ReadRegister(Tokens tokens, Declaration& declaration) {
  for (std::string_view word : Tokens(std::ranges::find(tokens, "register"), tokens.end())) {
    uint32_t value = 0;
    const bool is_space = absl::ConsumePrefix(&word, "space");
    if (absl::SimpleAtoi(word.substr(is_space ? 0 : 1), &value))
      (is_space ? declaration.space : declaration.number) = value;
  }
}

// The product of the lengths in such as "[2][3]", of which the preprocessor has left only numbers.
// Any other expression counts as 1.
uint32_t LengthIn(Tokens declarator) {
  constexpr uint64_t kLongest = 1 << 16;
  uint64_t length = 0;
  for (size_t at = FindOutside(declarator, "[:");
       at + 1 < declarator.size() && declarator[at] == "["; at = Closing(declarator, at) + 1) {
    uint32_t axis = 0;
    if (Closing(declarator, at) != at + 2 || !absl::SimpleAtoi(declarator[at + 1], &axis)) axis = 1;
    length = std::min(std::max<uint64_t>(length, 1) * axis, kLongest);
  }
  return length;
}

class DeclarationReader {
 public:
  Declarations Read(Tokens tokens) && {
    while (!tokens.empty()) tokens = From(tokens, ReadOne(tokens));
    return std::move(found_);
  }

 private:
  // Returns how many tokens it has.
  size_t ReadOne(Tokens tokens) {
    if (tokens[0] == "[") {
      const size_t end = Closing(tokens, 0);
      is_entry_ |= end > 1 && absl::AsciiStrToLower(tokens[1]) == "numthreads";
      return end + 1;
    }
    const bool is_entry = std::exchange(is_entry_, false);
    const size_t end = FindOutside(tokens, ";{=");
    const Tokens head = tokens.first(end);
    const bool has_body = end < tokens.size() && tokens[end] == "{";
    if (has_body && head.size() > 1 && head[0] == "cbuffer") {
      Declaration& buffer = found_.resources.emplace_back(std::string(head[1]), "cbuffer");
      ReadRegister(head, buffer);
      return Closing(tokens, end) + 1;
    }
    if (const size_t open = FindOutside(head, "(:"); open > 0 && open < end && head[open] == "(") {
      found_.functions.emplace(head[open - 1]);
      if (is_entry && has_body) found_.entry_points.emplace_back(head[open - 1]);
      return (has_body ? Closing(tokens, end) : end) + 1;
    }
    const Tokens statement = tokens.first(FindOutside(tokens, ";"));
    ReadVariables(head, statement);
    return statement.size() + 1;
  }

  void ReadVariables(Tokens head, Tokens statement) {
    if (head.empty() || HasToken(head, "static") || HasToken(head, "groupshared") ||
        HasToken(head, "typedef") || (HasToken(head, "struct") && statement.back() == "}")) {
      return;
    }
    const auto type = std::ranges::find_if(head, IsResourceType);
    if (type == head.end()) {
      if (!std::exchange(has_globals_, true))
        found_.resources.push_back({std::string(kGlobals), "cbuffer"});
      return;
    }
    Tokens rest = From(statement, type - head.begin() + 1);
    std::string element;
    if (!rest.empty() && rest[0] == "<") {
      const auto close = std::ranges::find(rest.rbegin(), rest.rend(), ">");
      // Of `vector<float, 4>`, the number's type.
      const Tokens inside(rest.begin(), std::max(close.base(), rest.begin() + 2) - 1);
      element = NameIn(inside);
      rest = From(rest, inside.size() + 1);
    }
    while (!rest.empty()) {
      const Tokens declarator = rest.first(FindOutside(rest, ","));
      const Tokens before_body = declarator.first(FindOutside(declarator, "{"));
      Declaration& resource = found_.resources.emplace_back(NameIn(before_body), std::string(*type),
                                                            element, LengthIn(before_body));
      ReadRegister(before_body, resource);
      rest = From(rest, declarator.size() + 1);
    }
  }

  Declarations found_;
  bool is_entry_ = false;
  bool has_globals_ = false;
};

}  // namespace

bool IsResourceType(std::string_view word) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"Buffer", "ByteAddressBuffer", "SamplerComparisonState", "SamplerState", "StructuredBuffer",
       "Texture1D", "Texture1DArray", "Texture2D", "Texture2DArray", "Texture2DMS",
       "Texture2DMSArray", "Texture3D", "TextureCube", "TextureCubeArray", "sampler"});
  return HasToken(kTypes, absl::StripPrefix(word, "RW"));
}

Declarations FindDeclarations(Tokens tokens) { return DeclarationReader().Read(tokens); }

}  // namespace acceld::backend::hlsl
