#include "acceld/graph.h"

#include <variant>

#include "absl/strings/str_cat.h"
#include "acceld/internal/encode.h"
#include "acceld/internal/state.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld {

using internal::Access;

void Graph::Destroy() const { state_->Release(); }

GraphRecorder::GraphRecorder(std::shared_ptr<internal::DeviceState> device)
    : device_(std::move(device)) {
  request_.set_device(device_->description.id());
}

GraphNode GraphRecorder::Added(const absl::Status& outcome) {
  const uint32_t index = request_.nodes_size() - 1;
  if (!outcome.ok()) error_.Update(WithContext(outcome, absl::StrCat("node ", index)));
  return GraphNode{index};
}

GraphNode GraphRecorder::Launch(const Kernel& kernel, const LaunchShape& shape,
                                absl::Span<const Argument> arguments) {
  kept_.push_back(Access::StateOf(kernel));
  if (shape.indirect_grid) Access::Keep(*shape.indirect_grid, kept_);
  for (const Argument& argument : arguments) Access::Keep(argument, kept_);
  EncodeLaunch(*device_->session, kernel, shape, arguments,
               *request_.add_nodes()->mutable_launch());
  return Added();
}

GraphNode GraphRecorder::Copy(const BufferRange& source, const BufferRange& target) {
  Access::Keep(source, kept_);
  Access::Keep(target, kept_);
  return Added(
      EncodeCopy(*device_->session, source, target, *request_.add_nodes()->mutable_copy()));
}

GraphNode GraphRecorder::Copy(const StridedCopy& copy) {
  Access::Keep(copy.source.range, kept_);
  Access::Keep(copy.target.range, kept_);
  return Added(
      EncodeStridedCopy(*device_->session, copy, *request_.add_nodes()->mutable_strided_copy()));
}

GraphNode GraphRecorder::Copy(const ImageCopy& copy) {
  for (const auto* side : {&copy.source, &copy.target}) {
    const auto* region = std::get_if<ImageRegion>(side);
    Access::Keep(region != nullptr ? region->image : std::get<BufferRange>(*side), kept_);
  }
  EncodeImageCopy(*device_->session, copy, *request_.add_nodes()->mutable_image_copy());
  return Added();
}

GraphNode GraphRecorder::Clear(const ImageRegion& region, std::string_view texel) {
  Access::Keep(region.image, kept_);
  EncodeClear(*device_->session, region, texel, *request_.add_nodes()->mutable_clear_image());
  return Added();
}

GraphNode GraphRecorder::Multiply(const Gemm& gemm) {
  for (const Gemm::Matrix* matrix : {&gemm.a, &gemm.b, &gemm.c}) Access::Keep(matrix->range, kept_);
  return Added(EncodeGemm(*device_->session, gemm, *request_.add_nodes()->mutable_gemm()));
}

GraphNode GraphRecorder::FillNumber(const BufferRange& target, std::string_view pattern,
                                    v1::NumberFormat format) {
  Access::Keep(target, kept_);
  return Added(EncodeFill(*device_->session, target, pattern, format,
                          *request_.add_nodes()->mutable_fill()));
}

GraphNode GraphRecorder::UpdateNumbers(const BufferRange& target, std::string_view bytes,
                                       v1::NumberFormat format) {
  Access::Keep(target, kept_);
  return Added(EncodeUpdate(*device_->session, target, bytes, format,
                            *request_.add_nodes()->mutable_update()));
}

absl::StatusOr<Graph> GraphRecorder::Finish() const {
  RETURN_IF_ERROR(error_);
  ASSIGN_OR_RETURN(const v1::Created created,
                   device_->session->Call<v1::Created>("CreateGraph", request_));
  return Access::Make<Graph>(
      std::make_shared<internal::GraphState>(device_, created.id(), request_.ByteSizeLong()));
}

}  // namespace acceld
