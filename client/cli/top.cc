#include "client/cli/top.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstddef>
#include <iostream>
#include <sstream>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/api/errors.h"
#include "base/api/overview.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "client/cli/listings.h"

namespace acceld::cli {
namespace {

absl::Status WriteFrame(const Client& daemon, bool json, std::ostream& out) {
  ASSIGN_OR_RETURN(const auto server, daemon.GetServerInfo());
  ASSIGN_OR_RETURN(const auto devices, daemon.ListDevices());
  ASSIGN_OR_RETURN(const auto budgets, daemon.ListBudgets());
  ASSIGN_OR_RETURN(const auto sessions, daemon.ListSessions());
  if (json) {
    ASSIGN_OR_RETURN(const std::string first, ToJson(server));
    out << "{\"server\": " << first;
    for (const auto& listing : {ToJson(devices), ToJson(budgets), ToJson(sessions)}) {
      RETURN_IF_ERROR(listing.status());
      // Each is an object with one member.
      out << "," << listing->substr(1, listing->rfind('}') - 1);
    }
    out << "}\n";
    return absl::OkStatus();
  }
  const Overview overview = Overview::Of(server, devices, budgets, sessions);
  out << overview.headline << '\n';
  for (const std::string& warning : overview.warnings) out << "! " << warning << '\n';
  for (const Overview::Section& section : overview.sections)
    out << '\n' << FormatTable(section.table);
  return absl::OkStatus();
}

// Over the last one, without scrolling, and with the terminal's settings left as they are.
std::string Repaint(std::string_view frame) {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row < 3 || window.ws_col < 4)
    window = {.ws_row = 24, .ws_col = 80};
  std::vector<std::string> lines = absl::StrSplit(absl::StripTrailingAsciiWhitespace(frame), '\n');
  if (const size_t rows = window.ws_row - 1; lines.size() > rows) {
    lines[rows - 1] = absl::StrCat("and ", lines.size() - rows + 1, " more lines");
    lines.resize(rows);
  }
  std::string text = "\x1b[H";
  for (const std::string& line : lines)
    absl::StrAppend(&text, Printable(line, window.ws_col - 1), "\x1b[K\n");
  return text + "\x1b[J";
}

}  // namespace

absl::Status Top(const Client& client, const TopOptions& options, bool json) {
  const auto interval = ParseDuration(options.interval);
  RETURN_IF_ERROR(WithContext(interval.status(), "--interval"));
  const bool live = !json && isatty(STDOUT_FILENO) == 1;
  const uint64_t frames = options.frames > 0 ? options.frames : live ? UINT64_MAX : 1;
  for (uint64_t frame = 0; frame < frames; ++frame) {
    if (frame > 0) absl::SleepFor(*interval);
    std::ostringstream out;
    const absl::Status status =
        ForEachDaemon(client, json ? nullptr : &out,
                      [&](const auto& daemon) { return WriteFrame(daemon, json, out); });
    // On a screen it outlasts a restart of the daemon.
    if (!live || frame == 0) RETURN_IF_ERROR(status);
    out << status.message();
    std::cout << (live ? Repaint(out.str()) : out.str()) << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace acceld::cli
