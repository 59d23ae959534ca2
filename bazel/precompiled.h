// The third-party headers that nearly every source reaches, parsed once for each configuration.
// GCC is made to include this first, so it is `./dev lint` that finds a missing #include.

// Abseil and protobuf change object layouts when they detect a sanitizer, but the prebuilt
// libraries were built without.
#include <absl/base/config.h>
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
#undef ABSL_HAVE_LEAK_SANITIZER

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/any_invocable.h>
#include <absl/log/check.h>
#include <absl/log/log.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/synchronization/mutex.h>
#include <google/protobuf/any.pb.h>
#include <google/protobuf/duration.pb.h>
#include <google/protobuf/generated_message_bases.h>
#include <google/protobuf/map_field.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <fstream>
#include <future>
#include <list>
#include <map>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <thread>
#include <variant>
