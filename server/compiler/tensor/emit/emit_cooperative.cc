#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/substitute.h"
#include "acceld/v1/device.pb.h"
#include "base/api/extent.h"
#include "base/bytes.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/emit/emitter.h"
#include "server/compiler/tensor/emit/writer.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/kernels_text.h"
#include "server/compiler/tensor/plan/expression.h"
#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {
namespace {

constexpr std::string_view kExtensions = R"(#pragma use_vulkan_memory_model
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
)";

// What a load gives.
constexpr int64_t kPiece = 8;

// Writes the definitions and the call for product.comp.
class CooperativeEmitter {
 public:
  CooperativeEmitter(const Product& product, const Dialect& dialect, const v1::Device& device)
      : product_(product),
        limits_(device.limits()),
        matrix_(ToExtent(limits_.cooperative_matrix())),
        // A software driver takes seconds to compile each step.
        depth_(int64_t{matrix_[2]} * (device.type() == v1::DEVICE_TYPE_SOFTWARE ? 1 : 4)),
        out_(dialect, {kF16, kF16, kF16}) {}

  // Whether the threads can share out the pieces evenly, and those fit in shared memory.
  bool SuitsDevice() const {
    const int64_t row_of_sums = kDown * matrix_[0] * width();
    const int64_t shared =
        std::max(2 * (height() + width() + kPiece) * (depth_ + kPiece), 4 * row_of_sums);
    const auto is_shared_out = [&](int64_t count) { return count % (kPiece * threads()) == 0; };
    return threads() > 0 && threads() <= limits_.max_block_threads() &&
           shared <= limits_.max_shared_bytes() &&
           std::ranges::all_of(matrix_, [](uint32_t length) { return length % kPiece == 0; }) &&
           std::ranges::all_of(std::array{height() * depth_, width() * depth_, row_of_sums},
                               is_shared_out);
  }

  Tiled Run() && {
    out_.Define(absl::StrFormat(
        "%s#define M %du\n#define N %du\n#define K %du\n#define SUBGROUP %du\n#define DOWN %du\n"
        "#define ALONG %du\n#define ROWS %du\n#define COLUMNS %du\n#define DEPTH %du\n",
        kExtensions, matrix_[0], matrix_[1], matrix_[2], limits_.subgroup_size(), kDown, kAlong,
        height() / kDown, width() / kAlong, depth_));
    const int64_t down = DivideUp(product_.m, height());
    const int64_t along = DivideUp(product_.n, width());
    const int64_t groups = Elements(product_.batch) * down * along;
    out_.Line("if (wg >= ", out_.Word(groups), ") return;");
    out_.Line("let u32 down = ", out_.Word(down), ";");
    out_.Line("let u32 along = ", out_.Word(along), ";");
    out_.Line("matrix = wg / along / down;");
    out_.Unravel("batch", "matrix", product_.batch);
    const std::span<const int64_t> a = std::span(product_.a.outer).last(2);
    const std::span<const int64_t> b = std::span(product_.b.outer).last(2);
    DefineLoad(0, product_.a, {product_.m, a[0]}, {product_.k, a[1]});
    DefineLoad(1, product_.b, {product_.n, b[1]}, {product_.k, b[0]});
    DefineStore();
    out_.Define(kProductText);
    out_.Line("multiply(wg / along % down * HEIGHT, wg % along * WIDTH, ", out_.Word(product_.k),
              ");");
    const auto block = static_cast<uint32_t>(threads());
    return {std::move(out_).Finish(block, 1), groups, block};
  }

 private:
  struct Axis {
    int64_t length;
    int64_t stride;
  };

  // The subgroups. Each has 4 x 2 matrices of sums.
  static constexpr int64_t kDown = 2;
  static constexpr int64_t kAlong = 4;

  int64_t threads() const { return kDown * kAlong * limits_.subgroup_size(); }
  int64_t height() const { return kDown * 4 * matrix_[0]; }
  int64_t width() const { return kAlong * 2 * matrix_[1]; }

  // A piece is one load where all pieces are whole and aligned, and else one for each element.
  void DefineLoad(int buffer, const Term& view, Axis outer, Axis inner) {
    const bool by_k = outer.stride != 1;
    const auto [lines, along] = by_k ? std::pair(outer, inner) : std::pair(inner, outer);
    const std::span<const int64_t> batch = std::span(view.outer).first(product_.batch.size());
    const auto is_whole = [](int64_t count) { return count % kPiece == 0; };
    const bool is_aligned =
        along.stride == 1 && std::ranges::all_of(batch, is_whole) &&
        std::ranges::all_of(std::array{view.offset, lines.stride, along.length}, is_whole);
    const std::string offset = out_.Word(view.offset);
    out_.Line("start", buffer, " = ", offset, out_.Steps("batch", batch), ";");
    const std::string length = out_.Word(along.length);
    std::string body = absl::Substitute("piece = b$0[(start + first) / 8u];", buffer);
    if (is_aligned) {
      out_.SetElement(buffer, "uvec4");
    } else {
      body = absl::Substitute(
          "[[unroll]] for (uint e = 0u; e < 8u; ++e) {\nuint place = start + (first + e) * $0;\n"
          "if (first + e < $1) piece[e / 2u] |= $2 << e % 2u * 16u;\n}",
          out_.Word(along.stride), length, out_.LoadBits(buffer, "place"));
    }
    const std::string count = out_.Word(lines.length);
    out_.Define(absl::Substitute(
        "#define $0_BY_K $1\nuint start$2;\nuvec4 load_$3(uint line, uint first) {\n"
        "uvec4 piece = uvec4(0u);\nuint start = start$2 + line * $4;\n"
        "if (line < $5 && first < $6) {\n$7\n}\nreturn piece;\n}\n",
        buffer == 0 ? "A" : "B", by_k, buffer, buffer == 0 ? "a" : "b", out_.Word(lines.stride),
        count, length, body));
  }

  void DefineStore() {
    const std::string n = out_.Word(product_.n);
    std::string body =
        "b2[start / 8u] = uvec4(pair(low.xy), pair(low.zw), pair(high.xy), pair(high.zw));";
    if (product_.n % kPiece == 0) {
      out_.SetElement(2, "uvec4");
    } else {
      body = absl::Substitute(
          "for (uint e = 0u; e < min(8u, $0 - first); ++e) {\nuint place = start + e;\n"
          "float value = e < 4u ? low[e % 4u] : high[e % 4u];\n$1}",
          n, out_.StoreText("place", "value"));
    }
    out_.Define(absl::Substitute(
        "uint matrix;\nuint pair(vec2 two) { return half_bits(two.x) | half_bits(two.y) << 16u; }\n"
        "void store(uint row, uint first, vec4 low, vec4 high) {\n"
        "if (row >= $0 || first >= $1) return;\nuint start = (matrix * $0 + row) * $1 + first;\n"
        "$2\n}\n",
        out_.Word(product_.m), n, body));
  }

  const Product& product_;
  const v1::DeviceLimits& limits_;
  const Extent matrix_;
  const int64_t depth_;
  Writer out_;
};

}  // namespace

std::optional<Tiled> EmitCooperative(const Product& product, const Dialect& dialect,
                                     const v1::Device& device) {
  if (product.a.format != kF16 || !device.limits().has_cooperative_matrix()) return std::nullopt;
  CooperativeEmitter emitter(product, dialect, device);
  return emitter.SuitsDevice() ? std::optional(std::move(emitter).Run()) : std::nullopt;
}

}  // namespace acceld::compile::tensor
