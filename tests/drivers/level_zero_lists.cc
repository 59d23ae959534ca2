// The test driver's immediate command lists and events.
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <ranges>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "tests/drivers/level_zero.h"
#include "tests/drivers/parts.h"
#include "tests/drivers/pocl.h"

namespace acceld::test {
namespace {

struct ZePool : ZeObject {
  ze_event_pool_desc_t description;
  std::set<uint32_t> taken;
};

struct ZeEvent : ZeObject {
  ZePool* pool;
  ze_event_desc_t description;
  // Shared with the commands that wait for it.
  std::shared_ptr<std::atomic<bool>> signalled = std::make_shared<std::atomic<bool>>();
  bool armed = false;
};

struct ZeList : ZeObject {
  // Those since the last barrier.
  std::vector<Stream::Task> unordered;
  cl_command_queue queue = nullptr;
  Stream stream;
};

ze_result_t Append(ze_command_list_handle_t list, ze_event_handle_t signal, uint32_t waits,
                   Stream::Task task) {
  if (signal != nullptr || waits > 0) return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
  As<ZeList>(list).unordered.push_back(std::move(task));
  return ZE_RESULT_SUCCESS;
}

ze_result_t AppendBarrier(ze_command_list_handle_t handle, ze_event_handle_t signal, uint32_t count,
                          ze_event_handle_t* waits) {
  auto& list = As<ZeList>(handle);
  Require(count == 0 || list.unordered.empty(),
          "a barrier that waits for events is not relied on to wait for commands");
  // Any order is allowed, and this one shows a missing barrier.
  for (Stream::Task& task : std::views::reverse(list.unordered)) list.stream.Push(std::move(task));
  list.unordered.clear();
  for (ze_event_handle_t wait : std::span(waits, count))
    list.stream.Push([flag = As<ZeEvent>(wait).signalled] { flag->wait(false); });
  if (signal == nullptr) return ZE_RESULT_SUCCESS;
  auto& event = As<ZeEvent>(signal);
  Require(!std::exchange(event.armed, true), "an event is reset before it is signalled again");
  list.stream.Push([flag = std::weak_ptr(event.signalled)] {
    const auto held = flag.lock();
    held->store(true);
    held->notify_all();
  });
  return ZE_RESULT_SUCCESS;
}

ze_result_t AppendCopy(ze_command_list_handle_t list, void* to, const void* from, size_t size,
                       ze_event_handle_t signal, uint32_t waits, ze_event_handle_t*) {
  const std::pair used(AllMemory().Hold(to, size), AllMemory().Hold(from, size));
  return Append(list, signal, waits, [used, to, from, size] { std::memcpy(to, from, size); });
}

ze_result_t AppendFill(ze_command_list_handle_t list, void* to, const void* pattern,
                       size_t pattern_size, size_t size, ze_event_handle_t signal, uint32_t waits,
                       ze_event_handle_t*) {
  Require(std::has_single_bit(pattern_size) && pattern_size <= 16 && size % pattern_size == 0,
          "a pattern is of a size that the queues take");
  // It reads the pattern as late as it may.
  return Append(list, signal, waits,
                [used = AllMemory().Hold(to, size), to, pattern, pattern_size, size] {
                  for (size_t at = 0; at < size; at += pattern_size)
                    std::memcpy(static_cast<char*>(to) + at, pattern, pattern_size);
                });
}

ze_result_t CreateList(ze_context_handle_t, ze_device_handle_t,
                       const ze_command_queue_desc_t* wanted, ze_command_list_handle_t* out) {
  Require(wanted->ordinal == 1 && wanted->index == 0,
          "a list that launches is of a group that computes");
  auto* list = new ZeList;
  const Pocl& cl = Pocl::Get();
  list->queue = cl.clCreateCommandQueueWithProperties(cl.context, cl.device, nullptr, nullptr);
  return Give(out, list);
}

ze_result_t DestroyList(ze_command_list_handle_t handle) {
  auto& list = As<ZeList>(handle);
  Require(list.unordered.empty() && !list.stream.HasBacklog(),
          "a list is idle when it is destroyed");
  Pocl::Get().clReleaseCommandQueue(list.queue);
  delete &list;
  return ZE_RESULT_SUCCESS;
}

ze_result_t CreateEvent(ze_event_pool_handle_t handle, const ze_event_desc_t* wanted,
                        ze_event_handle_t* out) {
  auto& pool = As<ZePool>(handle);
  Require(wanted->index < pool.description.count && pool.taken.insert(wanted->index).second,
          "each event has a place of its own in its pool");
  return Give(out, new ZeEvent{{}, &pool, *wanted});
}

ze_result_t QueryEvent(ze_event_handle_t handle) {
  const auto& event = As<ZeEvent>(handle);
  Require((event.pool->description.flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE) != 0 &&
              (event.description.signal & ZE_EVENT_SCOPE_FLAG_HOST) != 0,
          "an event that the host asks about is visible to it");
  return *event.signalled ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
}

ze_result_t ResetEvent(ze_event_handle_t handle) {
  auto& event = As<ZeEvent>(handle);
  Require(!std::exchange(event.armed, false) || *event.signalled,
          "an event is not reset before it is signalled");
  // A command that still waits for it now waits for ever.
  *event.signalled = false;
  return ZE_RESULT_SUCCESS;
}

}  // namespace

extern "C" {

ze_result_t zeGetCommandListProcAddrTable(ze_api_version_t, ze_command_list_dditable_t* table) {
  table->pfnCreateImmediate = CreateList;
  table->pfnDestroy = DestroyList;
  table->pfnAppendBarrier = AppendBarrier;
  table->pfnAppendMemoryCopy = AppendCopy;
  table->pfnAppendMemoryFill = AppendFill;
  table->pfnAppendWriteGlobalTimestamp = [](ze_command_list_handle_t list, uint64_t* to,
                                            ze_event_handle_t signal, uint32_t waits,
                                            ze_event_handle_t*) {
    return Append(list, signal, waits, [to, used = AllMemory().Hold(to, sizeof(*to))] {
      *to = NowInNanos() / kNanosInATick % (1U << kTimestampBits);
    });
  };
  table->pfnAppendLaunchKernel = [](ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                    const ze_group_count_t* groups, ze_event_handle_t signal,
                                    uint32_t waits, ze_event_handle_t*) {
    return Append(list, signal, waits,
                  PrepareLaunch(As<ZeKernel>(kernel), *groups, As<ZeList>(list).queue));
  };
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetEventPoolProcAddrTable(ze_api_version_t, ze_event_pool_dditable_t* table) {
  table->pfnCreate = [](ze_context_handle_t, const ze_event_pool_desc_t* wanted, uint32_t,
                        ze_device_handle_t*,
                        ze_event_pool_handle_t* out) { return Give(out, new ZePool{{}, *wanted}); };
  table->pfnDestroy = [](ze_event_pool_handle_t pool) {
    Require(As<ZePool>(pool).taken.empty(), "a pool outlives its events");
    delete &As<ZePool>(pool);
    return ZE_RESULT_SUCCESS;
  };
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetEventProcAddrTable(ze_api_version_t, ze_event_dditable_t* table) {
  table->pfnCreate = CreateEvent;
  table->pfnQueryStatus = QueryEvent;
  table->pfnHostReset = ResetEvent;
  table->pfnDestroy = [](ze_event_handle_t handle) {
    auto& event = As<ZeEvent>(handle);
    Require(!event.armed || *event.signalled, "an event is not destroyed before it is signalled");
    event.pool->taken.erase(event.description.index);
    delete &event;
    return ZE_RESULT_SUCCESS;
  };
  return ZE_RESULT_SUCCESS;
}

}  // extern "C"
}  // namespace acceld::test
