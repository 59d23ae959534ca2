// Copies of images' regions, and clears.
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/image.pb.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/images.h"
#include "server/core/validation/operation_builder.h"
#include "server/core/validation/operations/operations.h"
#include "server/core/validation/operations/places.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

struct CheckedRegion {
  const ImageShape* shape;
  wire::Place place;
};

absl::StatusOr<CheckedRegion> UseRegion(const v1::ImageRegion& region, OperationBuilder& builder,
                                        bool any_device) {
  ASSIGN_OR_RETURN(const ImageShape* shape, builder.UseImage(region.image(), any_device));
  ASSIGN_OR_RETURN(const ImageBox box, CheckRegion(region, *shape));
  return CheckedRegion{shape,
                       {{BufferId{region.image()}, 0, box.texels() * shape->texel_bytes()}, box}};
}

absl::StatusOr<wire::Place> UseBytesFor(const CheckedRegion& region, const v1::BufferRange& wanted,
                                        v1::BufferUsage usage, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(wire::Range range, builder.Use(wanted, usage, /*any_device=*/true));
  RETURN_IF_ERROR(CheckNotImage(***builder.FindBuffer(wanted.buffer())));
  const auto& [image, offset, size] = region.place.range;
  if (range.size < size) {
    return InvalidArgument("the range of buffer ", range.buffer, " has ", range.size,
                           " bytes, but the region of ", FormatExtent(region.place.box.size),
                           " in ", NameImage(static_cast<uint64_t>(image), *region.shape), " has ",
                           size);
  }
  range.size = size;
  return wire::Place{range};
}

bool Overlap(const wire::Place& first, const wire::Place& second) {
  if (first.range.buffer != second.range.buffer || first.box.level != second.box.level)
    return false;
  for (size_t axis = 0; axis < first.box.size.size(); ++axis) {
    if (first.box.origin[axis] + first.box.size[axis] <= second.box.origin[axis] ||
        second.box.origin[axis] + second.box.size[axis] <= first.box.origin[axis]) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<wire::Place> UseSecondRegion(const CheckedRegion& source, v1::ImageRegion wanted,
                                            OperationBuilder& builder) {
  const Extent& size = source.place.box.size;
  if (wanted.size().empty()) wanted.mutable_size()->Assign(size.begin(), size.end());
  ASSIGN_OR_RETURN(const CheckedRegion target, UseRegion(wanted, builder, /*any_device=*/true));
  if (target.shape->format != source.shape->format) {
    return InvalidArgument("the source's format is ", NameOf(source.shape->format),
                           ", but the target is ", NameImage(wanted.image(), *target.shape),
                           "; a copy converts nothing, so use a kernel");
  }
  if (target.place.box.size != size) {
    return InvalidArgument("the source has ", FormatExtent(size),
                           " texels, but the region of image ", wanted.image(), " has ",
                           FormatExtent(target.place.box.size));
  }
  if (Overlap(source.place, target.place))
    return InvalidArgument("the two regions of image ", wanted.image(), " overlap");
  return target.place;
}

absl::StatusOr<wire::ImageCopy> UseSides(const v1::ImageCopy& copy, OperationBuilder& builder) {
  const bool from_image = copy.source().has_region();
  if (!from_image && !copy.target().has_region())
    return InvalidArgument("neither side is a region of an image; between buffers, use Copy");
  ASSIGN_OR_RETURN(const CheckedRegion region,
                   UseRegion((from_image ? copy.source() : copy.target()).region(), builder,
                             /*any_device=*/true));
  if (!from_image) {
    ASSIGN_OR_RETURN(
        const wire::Place source,
        UseBytesFor(region, copy.source().range(), v1::BUFFER_USAGE_TRANSFER_SOURCE, builder));
    return wire::ImageCopy{source, region.place};
  }
  ASSIGN_OR_RETURN(const wire::Place target,
                   copy.target().has_region()
                       ? UseSecondRegion(region, copy.target().region(), builder)
                       : UseBytesFor(region, copy.target().range(),
                                     v1::BUFFER_USAGE_TRANSFER_DESTINATION, builder));
  return wire::ImageCopy{region.place, target};
}

}  // namespace

absl::Status Check(const v1::ImageCopy& copy, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const wire::ImageCopy sides, UseSides(copy, builder));
  builder.operation().body += BytesOf(sides);
  return AddCopy(sides.source, sides.target, builder);
}

void AddOutputs(const v1::ImageCopy& copy, OperationBuilder& builder) {
  builder.AddOutput(copy.target().range());
  builder.AddOutputLevel(copy.target().region().image(), copy.target().region().level());
}

absl::Status Check(const v1::ClearImage& clear, OperationBuilder& builder) {
  const uint64_t id = clear.region().image();
  ASSIGN_OR_RETURN(const CheckedRegion region,
                   UseRegion(clear.region(), builder, /*any_device=*/false));
  const uint32_t size = region.shape->texel_bytes();
  if (!clear.texel().empty() && clear.texel().size() != size) {
    return InvalidArgument("the value has ", clear.texel().size(), " bytes, but a texel of ",
                           NameImage(id, *region.shape), " has ", size);
  }
  absl::StrAppend(&builder.operation().body, BytesOf(region.place),
                  clear.texel().empty() ? std::string(size, '\0') : clear.texel());
  AddWrite(***builder.FindBuffer(id), region.place, builder.operation());
  return absl::OkStatus();
}

void AddOutputs(const v1::ClearImage& clear, OperationBuilder& builder) {
  builder.AddOutputLevel(clear.region().image(), clear.region().level());
}

}  // namespace acceld::core
