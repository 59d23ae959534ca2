#include "backends/opengl/dialects.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "backends/shaders/tokens.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::opengl {
namespace {

using shaders::ApplyReplacements;
using shaders::FindOutside;
using shaders::Replacement;
using shaders::Spanned;
using shaders::Tokens;
using Place = Dialects::Place;
using Space = Dialects::Space;

// Takes the tokens before the first of `signs`, and drops that.
Tokens TakeUntil(Tokens& tokens, std::string_view signs) {
  const Tokens taken = tokens.first(FindOutside(tokens, signs));
  tokens = tokens.subspan(std::min(taken.size() + 1, tokens.size()));
  return taken;
}

// A function, or anything else up to its semicolon.
Tokens TakeDeclaration(Tokens& tokens) {
  size_t length = FindOutside(tokens, ";{");
  if (length > 0 && length < tokens.size() && tokens[length] == "{" && tokens[length - 1] == ")") {
    length += 1 + FindOutside(tokens.subspan(length + 1), "}");
  } else {
    length = FindOutside(tokens, ";");
  }
  const Tokens taken = tokens.first(std::min(length + 1, tokens.size()));
  tokens = tokens.subspan(taken.size());
  return taken;
}

// A declaration of a uniform, or of a uniform or storage block. An image counts as a block.
struct Resource {
  enum class Kind : uint8_t { kBlock, kPushConstants, kLoose };

  // From its start to its storage keyword or an image's type, and what follows that.
  Tokens head;
  Tokens tail;
  Kind kind = Kind::kBlock;
  Place place;
  bool is_placed = false;
  // Those that both dialects keep: each begins with a comma, or with a space.
  std::string layout;
  std::string qualifiers;
};

absl::Status ReadLayout(Tokens list, Resource& resource) {
  while (!list.empty()) {
    const Tokens item = TakeUntil(list, ",");
    const std::string_view key = item.empty() ? "" : item[0];
    if (key == "set" || key == "binding") {
      uint32_t& number = key == "set" ? resource.place.set : resource.place.binding;
      resource.is_placed |= key == "binding";
      if (item.size() != 3 || !absl::SimpleAtoi(absl::StripSuffix(item[2], "u"), &number))
        return Unsupported("\"", Spanned(item), "\": on OpenGL it must be a plain number");
    } else if (key == "push_constant") {
      resource.kind = Resource::Kind::kPushConstants;
    } else if (key != "shared" && key != "packed") {  // A client could not know those layouts.
      absl::StrAppend(&resource.layout, ", ", Spanned(item));
    }
  }
  return absl::OkStatus();
}

// Of a type such as `usampler2D`. Nothing for any other word.
std::optional<Space> SpaceOfType(std::string_view word) {
  if (word == "sampler" || word == "samplerShadow") return Space::kSampler;
  if (!word.starts_with("image"))
    absl::ConsumePrefix(&word, "i") || absl::ConsumePrefix(&word, "u");
  const bool is_image = absl::ConsumePrefix(&word, "image");
  if (!is_image && !absl::ConsumePrefix(&word, "sampler") && !absl::ConsumePrefix(&word, "texture"))
    return std::nullopt;
  absl::ConsumeSuffix(&word, "Shadow");
  absl::ConsumeSuffix(&word, "Array");
  constexpr std::array<std::string_view, 7> kKinds = {"1D",     "2D",   "3D",    "Cube",
                                                      "2DRect", "2DMS", "Buffer"};
  if (std::ranges::count(kKinds, word) == 0) return std::nullopt;
  return is_image ? Space::kImage : Space::kTexture;
}

// Nothing for any other declaration, and for a default such as `layout(std430) buffer;`.
absl::StatusOr<std::optional<Resource>> ReadResource(Tokens declaration) {
  const Tokens front = declaration.first(FindOutside(declaration, "{"));
  const auto keyword = std::ranges::find_if(
      front, [](std::string_view token) { return token == "uniform" || token == "buffer"; });
  if (front.end() - keyword < 2 || keyword[1] == ";") return std::nullopt;
  const auto type = std::ranges::find_if(
      keyword, front.end(), [](std::string_view token) { return SpaceOfType(token).has_value(); });
  const bool is_opaque = front.size() == declaration.size() && type != front.end();
  const size_t length = (is_opaque ? type : keyword) - front.begin() + 1;
  Resource resource{.head = declaration.first(length), .tail = declaration.subspan(length)};
  resource.place.space = *keyword == "uniform" ? Space::kUniform : Space::kStorage;
  if (is_opaque) resource.place.space = SpaceOfType(*type).value_or(Space::kImage);
  for (Tokens rest = resource.head.first(length - 1); !rest.empty();) {
    if (rest.size() > 1 && rest[0] == "layout" && rest[1] == "(") {
      rest = rest.subspan(2);
      RETURN_IF_ERROR(ReadLayout(TakeUntil(rest, ")"), resource));
    } else {
      absl::StrAppend(&resource.qualifiers, " ", rest[0]);
      rest = rest.subspan(1);
    }
  }
  if (is_opaque && FindOutside(resource.tail, ",") < resource.tail.size())
    return Unsupported("\"", Spanned(declaration), "\": declare each image by itself");
  if (is_opaque || front.size() < declaration.size()) return resource;
  if (std::ranges::count(resource.tail, "atomic_uint") > 0)
    return Unsupported("\"", Spanned(declaration), "\": use a buffer for an atomic counter");
  resource.kind = Resource::Kind::kLoose;
  return resource;
}

// The uniforms outside any block, without their initial values, as the body of one.
std::string Gather(const std::vector<Resource>& resources) {
  std::string members;
  for (const Resource& resource : resources) {
    if (resource.kind != Resource::Kind::kLoose) continue;
    std::vector<std::string> names;
    for (Tokens rest = resource.tail; !rest.empty();) {
      Tokens declarator = TakeUntil(rest, ",;");
      names.push_back(absl::StrJoin(TakeUntil(declarator, "="), " "));
    }
    absl::StrAppend(&members, absl::StrJoin(names, ", "), "; ");
  }
  return absl::StrCat(" acceld_Uniforms { ", members, "};");
}

// Blocks without a binding come last, in the order declared.
std::vector<Place> AssignPlaces(std::vector<Resource>& resources) {
  Place last;
  for (const Resource& resource : resources) {
    if (resource.is_placed) last = std::max(last, {resource.place.set, resource.place.binding + 1});
  }
  std::vector<Place> places;
  for (Resource& resource : resources) {
    if (resource.kind != Resource::Kind::kBlock) continue;
    if (!resource.is_placed) resource.place = {last.set, last.binding++, resource.place.space};
    places.push_back(resource.place);
  }
  std::ranges::sort(places);
  places.erase(std::ranges::unique(places).begin(), places.end());
  return places;
}

// The preprocessor leaves these to name the files that were included. OpenGL also needs no
// extension to read a texture without a sampler.
std::string WithoutGlslangDirectives(std::string_view text) {
  std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  for (std::string_view& line : lines) {
    if (line.starts_with("#extension GL_GOOGLE_") ||
        line.starts_with("#extension GL_EXT_samplerless_"))
      line = {};
    if (line.starts_with("#line")) line = line.substr(0, line.find('"'));
  }
  return absl::StrJoin(lines, "\n");
}

// Makes each of Vulkan's textures a combined sampler, and each sampler a number that nothing reads.
std::string CombineSamplers(std::string_view text) {
  const std::vector<std::string_view> all = shaders::Tokenize(text);
  std::vector<Replacement> edits;
  for (Tokens rest = all; rest.size() > 1; rest = rest.subspan(1)) {
    const std::string_view word = rest[0];
    const auto space = SpaceOfType(word);
    if (space == Space::kSampler) {
      edits.emplace_back(word, "int");
    } else if (space == Space::kTexture && rest[1] == "(") {
      // As in `sampler2D(picture, smooth)`.
      Tokens inside = rest.subspan(2);
      inside = inside.first(FindOutside(inside, ")"));
      const size_t length = inside.size() + 2;
      const std::string picture = absl::StrJoin(TakeUntil(inside, ","), " ");
      edits.emplace_back(Spanned(rest.first(std::min(length + 1, rest.size()))), picture);
      rest = rest.subspan(std::min(length, rest.size() - 1));
    } else if (space == Space::kTexture) {
      edits.emplace_back(word, absl::StrReplaceAll(word, {{"texture", "sampler"}}));
    }
  }
  return ApplyReplacements(text, std::move(edits));
}

// How many bindings of `space` those places take.
uint32_t CountSlots(Space space, std::span<const Place> before, std::span<const uint32_t> lengths) {
  uint32_t slot = 0;
  for (size_t i = 0; i < std::min(before.size(), lengths.size()); ++i)
    slot += before[i].space == space ? lengths[i] : 0;
  return slot;
}

}  // namespace

absl::StatusOr<Dialects> Translate(std::string_view text, std::span<const uint32_t> lengths) {
  const std::vector<std::string_view> tokens = shaders::Tokenize(text);
  std::vector<Resource> resources;
  for (Tokens rest = tokens; !rest.empty();) {
    ASSIGN_OR_RETURN(auto resource, ReadResource(TakeDeclaration(rest)));
    if (resource) resources.push_back(*std::move(resource));
  }
  Dialects result{.places = AssignPlaces(resources)};
  std::vector<Replacement> vulkan;
  std::vector<Replacement> opengl;
  if (!tokens.empty()) {
    // Vulkan's defaults. OpenGL's own leave the offsets to the driver.
    opengl.emplace_back(tokens[0].substr(0, 0), "layout(std430) buffer; layout(std140) uniform; ");
  }
  const auto parameters_slot = CountSlots(Space::kStorage, result.places, lengths);
  std::string gathered = Gather(resources);
  for (const Resource& resource : resources) {
    std::string_view replaced = Spanned(resource.head);
    if (resource.kind == Resource::Kind::kBlock) {
      const auto place = std::ranges::lower_bound(result.places, resource.place);
      const auto declare = [&](int64_t binding) {
        return absl::StrCat("layout(binding = ", binding, resource.layout, ")", resource.qualifiers,
                            " ", resource.head.back());
      };
      vulkan.emplace_back(replaced, declare(place - result.places.begin()));
      const Space space = resource.place.space;
      opengl.emplace_back(
          replaced, space == Space::kSampler
                        ? "int"
                        : declare(CountSlots(space, {result.places.begin(), place}, lengths)));
      continue;
    }
    const bool loose = resource.kind == Resource::Kind::kLoose;
    if (loose) replaced = {replaced.begin(), resource.tail.back().end()};
    const std::string body = loose ? std::exchange(gathered, "") : "";
    const std::string layout = loose ? "" : resource.layout;
    const bool dropped = loose && body.empty();
    vulkan.emplace_back(
        replaced, dropped ? "" : absl::StrCat("layout(push_constant", layout, ") uniform", body));
    opengl.emplace_back(replaced, dropped
                                      ? ""
                                      : absl::StrCat("layout(std430, binding = ", parameters_slot,
                                                     layout, ") readonly buffer", body));
  }
  result.vulkan = ApplyReplacements(text, std::move(vulkan));
  result.opengl =
      WithoutGlslangDirectives(CombineSamplers(ApplyReplacements(text, std::move(opengl))));
  if (!absl::StrContains(text, "local_size_")) result.opengl += "\nlayout(local_size_x = 1) in;\n";
  return result;
}

}  // namespace acceld::backend::opengl
