#include "worker/placement.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/layout.h"

namespace acceld_torch::worker {
namespace {

bool IsIn(const at::Tensor& result, const at::Tensor& place) {
  return result.numel() == 0 ||
         (result.const_data_ptr() == place.const_data_ptr() && !result.is_conj() &&
          !result.is_neg() && result.device() == place.device() &&
          Layout::Of(place).Describes(result));
}

}  // namespace

Placement::Placement(c10::ArrayRef<at::Tensor> places, const Order* order) : places_(places) {
  if (order == nullptr || order->size() != places.size()) return;
  for (size_t index = 0; index < places.size(); ++index) {
    const at::Tensor& place = places[index];
    if ((*order)[index] >= 0 && place.defined() && place.is_non_overlapping_and_dense())
      wanted_.push_back({place.nbytes(), (*order)[index], place.mutable_data_ptr()});
  }
  std::ranges::sort(wanted_, {},
                    [](const Wanted& each) { return std::tie(each.size, each.number); });
}

void* Placement::Offer(size_t size) {
  const auto key = [](const Wanted& each) { return std::pair(each.size, each.number); };
  const std::pair next(size, Count(size)++);
  const auto* found = std::ranges::lower_bound(wanted_, next, {}, key);
  if (found == wanted_.end() || key(*found) != next) return nullptr;
  ++lent_;
  taken_.push_back({found->place, found->number});
  return found->place;
}

bool Placement::Settle(c10::ArrayRef<at::Tensor> results) const {
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for (size_t index = 0; index < places_.size(); ++index) {
    const at::Tensor& place = places_[index];
    const at::Tensor& result = results[index];
    if (!place.defined()) continue;
    TORCH_CHECK(result.defined() && result.scalar_type() == place.scalar_type() &&
                    result.sizes() == place.sizes(),
                "result ", index, " was expected to be ", place.scalar_type(), place.sizes(),
                ", but is ",
                result.defined() ? c10::str(result.scalar_type(), result.sizes()) : "undefined");
    if (IsIn(result, place)) continue;
    // It may be in another's place, or in its own with other strides.
    const bool is_in_the_way = std::ranges::any_of(
        wanted_, [&](const Wanted& each) { return each.place == result.storage().data(); });
    copies.emplace_back(place, is_in_the_way ? result.clone() : result);
  }
  for (const auto& [place, result] : copies) place.copy_(result, /*non_blocking=*/true);
  return !copies.empty();
}

Placement::Order Placement::Learn(c10::ArrayRef<at::Tensor> results) const {
  std::unordered_map<const void*, int32_t> latest;
  for (const Taken& each : taken_) latest[each.memory] = each.number;
  Order order;
  for (const at::Tensor& result : results) {
    const bool is_whole =
        result.defined() && result.has_storage() && result.storage().nbytes() == result.nbytes();
    auto found = is_whole ? latest.extract(result.storage().data()) : decltype(latest)::node_type();
    order.push_back(found ? found.mapped() : -1);
  }
  return order;
}

}  // namespace acceld_torch::worker
