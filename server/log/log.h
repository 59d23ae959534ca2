// The daemon's log on standard error: one line for each entry, whatever its text has. Thread-safe.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"

namespace acceld::log {

enum class Format : uint8_t { kText, kJournal, kJson };

// kJournal if standard error leads to systemd's journal, and otherwise kText.
Format UsualFormat();

// Takes over all that LOG writes, in libraries too. Call it once.
void Start(Format format, absl::LogSeverity least);

// Names and values that the daemon chose. Clients' text belongs in the message.
using Fields = std::initializer_list<std::pair<std::string_view, std::string_view>>;

void Write(absl::LogSeverity severity, Fields fields, std::string_view message);

}  // namespace acceld::log
