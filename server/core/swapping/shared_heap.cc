#include "server/core/swapping/shared_heap.h"

#include <algorithm>

#include "base/os/host.h"
#include "base/text.h"
#include "server/core/swapping/host_memory.h"

namespace acceld::core {
namespace {

// No event tells of pools, or of a session that becomes idle.
constexpr absl::Duration kClaimInterval = absl::Milliseconds(5);
// How long pools, and dying workers, have to give their memory back before anything is swapped out
// in their place.
constexpr absl::Duration kPoolGrace = absl::Milliseconds(100);
constexpr absl::Duration kExitGrace = absl::Seconds(5);
// Memory that no session has reported yet is usually a batch that is still being read.
constexpr absl::Duration kMaxGrowthWait = absl::Milliseconds(500);
constexpr absl::Duration kServiceRetryDelay = absl::Milliseconds(50);
// After this, a worker that does not answer no longer holds up other claims.
constexpr absl::Duration kMaxServiceStall = absl::Seconds(15);
constexpr absl::Duration kFirstPause = absl::Seconds(2);
constexpr absl::Duration kResumeTime = absl::Milliseconds(20);

constexpr const char* kHostIsFull = "the host has no room to swap other sessions out";
constexpr const char* kDriverIsFull =
    "the driver refuses even that, so another program may have it";

uint64_t Less(uint64_t from, uint64_t bytes) { return from - std::min(from, bytes); }

}  // namespace

SharedHeap::Member::Member(SharedHeap& heap, std::function<void()> wake)
    : heap_(heap), wake_(std::move(wake)), reserved_(heap.services_.ledger, {heap.account_}) {
  const absl::MutexLock lock(heap.mutex_);
  heap.members_.push_back(this);
}

SharedHeap::Member::~Member() {
  const absl::MutexLock lock(heap_.mutex_);
  heap_.Update(*this, {});
  std::erase(heap_.members_, this);
}

void SharedHeap::Member::NoteActivity(bool running, bool used) {
  const bool was_running = running_.load(std::memory_order_relaxed);
  // A session that is alone pays for no clock, and is the least recently used when another comes.
  if ((used || was_running != running) && heap_.is_shared()) {
    last_used_nanos_.store(absl::ToUnixNanos(heap_.services_.timers.Now()),
                           std::memory_order_relaxed);
  }
  running_.store(running, std::memory_order_release);
}

SharedHeap::Orders SharedHeap::Member::Sync(const Holdings& holdings, Reservation& reserved) {
  const absl::MutexLock lock(heap_.mutex_);
  const bool had_claim = claim_ != nullptr;
  heap_.Update(*this, holdings);
  // The tick is soon enough for what other sessions do.
  if (had_claim || claim_ || orders_.paused) heap_.Decide();
  has_news_ = false;
  holdings_.reserved += reserved_.bytes();
  reserved_.MoveTo(reserved, reserved_.bytes());
  const Orders orders =
      std::exchange(orders_, {.paused = orders_.paused, .served = orders_.served});
  holdings_.outgoing += orders.swap_out;
  if (orders.decided) holdings_.claims = false;
  return orders;
}

std::optional<Shortage> SharedHeap::Member::Check(const Growth& growth) const {
  const absl::MutexLock lock(heap_.mutex_);
  return heap_.Check(*this, growth, /*ask_system=*/false);
}

SharedHeap::SharedHeap(const Services& services, const v1::Device& device)
    : services_(services),
      account_(services.budgets.Heap(device.heaps(0).id())),
      host_(services.budgets.Heap(kHostHeapId)),
      // A simulated device takes exactly what it says.
      headroom_(device.type() == v1::DEVICE_TYPE_DISCRETE_GPU
                    ? std::min<uint64_t>(device.heaps(0).size_bytes() / 64, 512 * kMiB)
                    : 0) {}

void SharedHeap::Update(Member& member, const Holdings& holdings) {
  const Holdings before = std::exchange(member.holdings_, holdings);
  workers_ += static_cast<int>(holdings.has_worker) - static_cast<int>(before.has_worker);
  swapped_bytes_ += holdings.swapped - before.swapped;
  overcommitted_ = swapped_bytes_ > 0;
  if (!holdings.claims && !before.claims && !service_) return;

  const absl::Time now = services_.timers.Now();
  if (service_ && holdings.swapped != before.swapped) {
    service_->last_progress = now;
    service_->swapped = true;
    service_->member->claim_->stuck_since = absl::InfiniteFuture();
  }
  // A verdict that it has not seen is for the claim that it had.
  if (!holdings.claims || holdings.request != before.request) member.orders_.decided = false;
  if (!member.orders_.decided) member.orders_.refusal.reset();
  const bool refused = member.claim_ && holdings.refusals != before.refusals;
  if (member.orders_.served && (refused || !holdings.claims)) {
    if (holdings.swapped == 0) BeginTurn(now);
    EndService();
  }
  if (refused) {
    member.claim_->extra = std::max(2 * member.claim_->extra, std::max(holdings.unit, headroom_));
    member.claim_->extra = std::min(member.claim_->extra, services_.budgets.SizeOf(*account_));
    member.claim_->retry_at = now + kServiceRetryDelay;
    member.claim_->stuck_since = std::min(member.claim_->stuck_since, now);
  }
  if (!holdings.claims) {
    member.claim_.reset();
  } else if (!member.claim_ && !member.orders_.decided) {
    member.claim_ =
        std::make_unique<Member::Claim>(Member::Claim{.since = now, .relieved_at = now});
    services_.relieve(account_->name());
  }
}

void SharedHeap::Decide() {
  const absl::Time now = services_.timers.Now();
  if (service_) Serve(now);
  while (!service_ && ChooseClaim(now)) Serve(now);
  has_claims_ =
      std::ranges::any_of(members_, [](const Member* each) { return each->claim_ != nullptr; });
  if (!has_claims_ || std::exchange(tick_scheduled_, true)) return;
  services_.timers.After(kClaimInterval, [this] {
    const absl::MutexLock lock(mutex_);
    tick_scheduled_ = false;
    Decide();
  });
}

bool SharedHeap::ChooseClaim(absl::Time now) {
  std::vector<Member*> line;
  for (Member* member : members_) {
    if (member->claim_ && !member->holdings_.moving && now >= member->claim_->retry_at)
      line.push_back(member);
  }
  std::ranges::stable_sort(line, {}, [](const Member* member) {
    return PlaceInLine(member->claim_->since, member->holdings_.priority);
  });
  bool first = true;
  for (Member* member : line) {
    if (!first && member->orders_.paused) continue;
    const Plan plan = MakePlan(*member, first, now);
    if (SetAsideIfStuck(*member, plan, now)) continue;
    if (first) PauseOnly(plan, now);
    const auto is_running = [](const auto& eviction) { return eviction.first->running_.load(); };
    if ((!plan.is_short || !plan.evictions.empty()) &&
        std::ranges::none_of(plan.evictions, is_running)) {
      service_ = std::make_unique<Service>(
          Service{.member = member, .first_in_line = first, .start = now, .last_progress = now});
      member->orders_.served = true;
      return true;
    }
    member->claim_->stuck_since = absl::InfiniteFuture();
    first = false;
  }
  if (first) PauseOnly({}, now);
  return false;
}

bool SharedHeap::SetAsideIfStuck(Member& member, const Plan& plan, absl::Time now) {
  const Growth& growth = member.holdings_.growth;
  Member::Claim& claim = *member.claim_;
  if (growth.bytes > 0) {
    if (auto refusal = Check(member, growth, /*ask_system=*/plan.is_short)) {
      EndClaim(member, refusal);
      return true;
    }
  }
  const bool host_is_full =
      !plan.evictions.empty() && plan.is_short &&
      HostCapacity(/*ask_system=*/true) < plan.evictions[0].first->holdings_.unit;
  if (plan.is_stuck || host_is_full) claim.stuck_since = std::min(claim.stuck_since, now);
  if (claim.stuck_since <= now && now >= claim.relieved_at + kPoolGrace) {
    claim.relieved_at = now;
    services_.relieve(account_->name());
  }
  const bool is_new = growth.bytes > 0 && member.holdings_.swapped == 0;
  if (now - claim.stuck_since < (is_new ? kMaxGrowthWait : kMaxSwapInWait))
    return plan.is_stuck || host_is_full;

  const Ledger::Usage usage = services_.ledger.UsageOf(*account_);
  EndClaim(member, Shortage{.account = account_.get(),
                            .required = member.holdings_.swapped + growth.bytes,
                            .available = Less(usage.limit, usage.used + usage.pooled),
                            .pooled = usage.pooled,
                            .limit = usage.limit,
                            .note = host_is_full      ? kHostIsFull
                                    : claim.extra > 0 ? kDriverIsFull
                                                      : ""});
  return true;
}

SharedHeap::Plan SharedHeap::MakePlan(const Member& member, bool first_in_line,
                                      absl::Time now) const {
  const Member::Claim& claim = *member.claim_;
  const Ledger::Usage usage = services_.ledger.UsageOf(*account_);
  uint64_t expected = now < claim.since + kPoolGrace ? usage.pooled : 0;
  uint64_t movable = 0;
  std::vector<Member*> others;
  std::vector<Resident> residents;
  for (Member* other : members_) {
    const Holdings& holdings = other->holdings_;
    if (now < claim.since + kExitGrace) expected += holdings.leaving;
    if (other == &member) continue;
    // What an unanswered worker owes to an earlier claim may never come.
    if (service_ && other->orders_.paused) expected += holdings.outgoing + other->orders_.swap_out;
    movable += holdings.movable + holdings.slack;
    const bool occupied = holdings.moving || holdings.outgoing > 0 || other->orders_.swap_out > 0 ||
                          other->orders_.decided ||
                          (!first_in_line && !service_ && other->orders_.paused);
    if (holdings.movable == 0 || occupied) continue;
    others.push_back(other);
    residents.push_back(Describe(*other));
  }
  const uint64_t taken = usage.used + usage.pooled + Need(member);
  const uint64_t capacity = usage.limit + expected;
  const uint64_t least = Less(taken, capacity);
  const uint64_t required = std::max(least, std::min(Less(taken + claim.extra, capacity), movable));
  // Twice the headroom, so that the next few allocations need no swapping.
  const uint64_t wanted = taken + claim.extra + headroom_ > capacity
                              ? Less(taken + claim.extra + 2 * headroom_, capacity)
                              : 0;
  Plan plan{.is_short = required > 0, .is_stuck = least > movable, .expects_memory = expected > 0};
  const Demand demand{required, wanted, member.holdings_.priority, claim.since, first_in_line};
  for (const auto& [index, bytes] : ChooseEvictions(residents, demand, now))
    plan.evictions.emplace_back(others[index], bytes);
  return plan;
}

Resident SharedHeap::Describe(const Member& member) {
  const Holdings& holdings = member.holdings_;
  const bool running = member.running_.load(std::memory_order_acquire);
  return {.movable = holdings.movable + holdings.slack,
          .priority = holdings.priority,
          .running = running,
          .claims = holdings.claims,
          .slow = running && member.pauses_lifted_ > 0,
          // One that is partly swapped out cannot be using the rest.
          .last_used = holdings.swapped > 0 ? absl::InfinitePast()
                                            : absl::FromUnixNanos(member.last_used_nanos_.load()),
          .turn_start = member.turn_start_,
          .swap_time = member.swap_time_};
}

void SharedHeap::PauseOnly(const Plan& plan, absl::Time now) {
  // The others go on working until a slow one has drained.
  const bool any_slow = std::ranges::any_of(
      plan.evictions, [](const auto& eviction) { return Describe(*eviction.first).slow; });
  for (Member* member : members_) {
    const bool chosen = std::ranges::any_of(
        plan.evictions, [&](const auto& eviction) { return eviction.first == member; });
    if (!has_claims_) member->pauses_lifted_ = 0;
    if (!member->orders_.paused) member->paused_at_ = now;
    if (chosen && member->running_ &&
        now - member->paused_at_ >= kFirstPause * (1 << std::min(member->pauses_lifted_, 20))) {
      ++member->pauses_lifted_;
      member->resumed_until_ = now + kResumeTime;
    }
    SetPaused(*member,
              chosen && now >= member->resumed_until_ && (!any_slow || Describe(*member).slow));
  }
}

void SharedHeap::Serve(absl::Time now) {
  Member& member = *service_->member;
  Reserve(member);
  const Plan plan = MakePlan(member, service_->first_in_line, now);
  Order(plan);
  const Holdings& holdings = member.holdings_;
  const bool evicting = Outgoing() > 0;
  if (!evicting && !holdings.moving && holdings.swapped == 0 && Need(member) == 0) {
    BeginTurn(now);
    member.orders_.served = false;
    service_.reset();
    EndClaim(member, std::nullopt);
    return;
  }
  const bool can_swap_in = holdings.swapped > 0 && holdings.reserved + member.reserved_.bytes() >=
                                                       std::min(holdings.swapped, holdings.unit);
  if ((evicting || holdings.moving || can_swap_in || plan.expects_memory) &&
      now - service_->last_progress < kMaxServiceStall) {
    return;
  }
  member.claim_->retry_at = now + kServiceRetryDelay;
  member.claim_->stuck_since = std::min(member.claim_->stuck_since, now);
  EndService();
}

void SharedHeap::BeginTurn(absl::Time now) {
  Member& member = *service_->member;
  member.last_used_nanos_ = absl::ToUnixNanos(now);
  // A claim that has passed others gets no turn, or they might wait for ever.
  if (!service_->first_in_line || !service_->swapped) return;
  member.turn_start_ = now;
  member.swap_time_ = now - service_->start;
}

void SharedHeap::Reserve(Member& member) {
  const Ledger::Usage usage = services_.ledger.UsageOf(*account_);
  // While more is coming, the driver need not give up its last bytes.
  const uint64_t spared = Outgoing() > 0 ? headroom_ + member.claim_->extra : 0;
  const uint64_t bytes =
      std::min(Need(member), Less(usage.limit, usage.used + usage.pooled + spared));
  if (bytes > 0 && !member.reserved_.TryGrow(bytes)) Wake(member);
}

void SharedHeap::Order(const Plan& plan) {
  if (plan.evictions.empty()) return;
  uint64_t capacity = HostCapacity(/*ask_system=*/true);
  for (const auto& [victim, bytes] : plan.evictions) {
    const uint64_t unit = victim->holdings_.unit;
    if (victim->running_ || capacity < std::max<uint64_t>(unit, 1)) continue;
    victim->orders_.swap_out_limit = std::min(capacity, bytes + unit);
    victim->orders_.swap_out = std::min(capacity, bytes);
    victim->orders_.paused = true;
    victim->pauses_lifted_ = 0;
    capacity -= victim->orders_.swap_out_limit;
    Wake(*victim);
  }
}

void SharedHeap::EndService() {
  Member& member = *service_->member;
  service_.reset();
  member.orders_.served = false;
  member.reserved_.Resize(0);
  Wake(member);
  for (Member* other : members_) {
    if (other->orders_.swap_out > 0 || other->holdings_.outgoing > 0) SetPaused(*other, false);
  }
}

void SharedHeap::EndClaim(Member& member, std::optional<Shortage> refusal) {
  member.claim_.reset();
  member.orders_.decided = true;
  member.orders_.refusal = refusal;
  Wake(member);
}

void SharedHeap::SetPaused(Member& member, bool paused) {
  if (!paused) member.orders_.swap_out = 0;
  if (std::exchange(member.orders_.paused, paused) != paused) Wake(member);
}

void SharedHeap::Wake(Member& member) {
  if (!member.has_news_.exchange(true)) member.wake_();
}

uint64_t SharedHeap::Need(const Member& member) {
  const Holdings& holdings = member.holdings_;
  return Less(holdings.swapped + holdings.growth.bytes,
              holdings.reserved + member.reserved_.bytes());
}

uint64_t SharedHeap::Outgoing() const {
  uint64_t bytes = 0;
  for (const Member* member : members_) {
    if (member->orders_.paused) bytes += member->holdings_.outgoing + member->orders_.swap_out;
  }
  return bytes;
}

uint64_t SharedHeap::HostCapacity(bool ask_system) const {
  const Ledger::Usage usage = services_.ledger.UsageOf(*host_);
  const uint64_t capacity = Less(usage.limit, usage.used + usage.pooled);
  return ask_system ? std::min(capacity, Less(SpareHostMemory(usage.used), Outgoing())) : capacity;
}

Shortage SharedHeap::Capacity(const Member* member, bool movable, bool ask_system) const {
  uint64_t fixed = 0;
  uint64_t demand = 0;
  uint64_t largest = member != nullptr ? member->holdings_.working_set() : 0;
  uint64_t unit = 0;
  uint64_t host = HostCapacity(ask_system);
  for (const Member* each : members_) {
    const Holdings& holdings = each->holdings_;
    fixed += holdings.fixed;
    demand += holdings.fixed + holdings.working_set();
    // Every session must still fit beside all that cannot move.
    if (!movable) largest = std::max(largest, holdings.working_set());
    unit = std::max(unit, holdings.unit);
    host += holdings.host_charge;
  }
  const uint64_t limit = services_.ledger.UsageOf(*account_).limit;
  const uint64_t on_device = Less(limit, fixed + largest);
  // To trade places, two sessions each have up to a unit more on the host than is needed.
  const uint64_t with_host = Less(limit + Less(host, 2 * unit), demand);
  return {.account = account_.get(),
          .available = std::min(on_device, with_host),
          .limit = limit,
          .note = with_host < on_device ? kHostIsFull : ""};
}

std::optional<Shortage> SharedHeap::Check(const Member& member, const Growth& growth,
                                          bool ask_system) const {
  Shortage shortage = Capacity(&member, growth.movable, ask_system);
  shortage.required = growth.bytes;
  return growth.bytes > shortage.available ? std::optional(shortage) : std::nullopt;
}

uint64_t SharedHeap::CapacityForNewSession(uint64_t overhead) const {
  const absl::MutexLock lock(mutex_);
  const uint64_t for_worker = Capacity(nullptr, /*movable=*/false, /*ask_system=*/true).available;
  if (for_worker < overhead) return for_worker;
  return Capacity(nullptr, /*movable=*/true, /*ask_system=*/true).available;
}

SharedHeap* SharedHeaps::Of(const v1::Device& device) {
  const std::string& id = device.heaps(0).id();
  if (!enabled_ || id == kHostHeapId) return nullptr;
  const absl::MutexLock lock(mutex_);
  return &by_id_.try_emplace(id, services_, device).first->second;
}

}  // namespace acceld::core
