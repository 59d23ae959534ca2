// accelctl: looks at a daemon, and runs kernels on it.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <utility>

#include "absl/log/initialize.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/client.h"
#include "acceld/operations.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/commit.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "client/cli/attach.h"
#include "client/cli/init.h"
#include "client/cli/listings.h"
#include "client/cli/run.h"
#include "client/cli/run_arguments.h"
#include "client/cli/source.h"
#include "client/cli/top.h"
#include "client/cli/trace.h"

namespace acceld::cli {
namespace {

using Action = std::function<absl::Status(const Client&)>;

void DefineSource(CLI::App& command, SourceOptions& options) {
  command.add_option("file", options.file, "Source or binary")->required();
  command.add_option("--format", options.format, "By default, from the file's ending");
  command.add_option("--target", options.target,
                     "For Slang: cuda, spirv, wgsl, glsl, cpp, msl or hlsl");
  command.add_option("--entry", options.entry, "The kernel, if there are several");
  command.add_option("-I,--include_dir", options.include_dirs, "A folder to search for includes")
      ->allow_extra_args(false);
  command.add_option("--header", options.headers, "An include that is not found: [NAME=]FILE")
      ->allow_extra_args(false);
  command.add_option("-D,--define", options.defines, "NAME[=VALUE]")->allow_extra_args(false);
  command.add_option("--option", options.options, "A compiler option: --option=--use_fast_math")
      ->allow_extra_args(false);
  command
      .add_option("--constant", options.constants,
                  "A specialization constant: ID=VALUE or NAME=VALUE")
      ->allow_extra_args(false);
}

void DefineChecks(CLI::App& app, SourceOptions& options, std::string& output, Action& action) {
  CLI::App& compile = *app.add_subcommand("compile", "Translate Slang to a target's code");
  DefineSource(compile, options);
  compile.get_option("--target")->required();
  compile.add_option("-o,--output", output, "By default, standard output");
  compile.callback(
      [&] { action = [&](const Client& client) { return Compile(client, options, output); }; });
  CLI::App& validate = *app.add_subcommand("validate", "Ask whether a device would take a program");
  DefineSource(validate, options);
  validate.add_option("--device", options.device, "cuda:0, a kind, a UUID, or auto");
  validate.callback(
      [&] { action = [&](const Client& client) { return Validate(client, options); }; });
}

void DefineRun(CLI::App& app, RunOptions& options, const bool& json, Action& action) {
  CLI::App& run = *app.add_subcommand("run", "Run one kernel, from files to files");
  run.footer(std::string(kArgumentHelp));
  DefineSource(run, options);
  run.add_option("arguments", options.arguments, "See below");
  run.add_option("--device", options.device, "cuda:0, a kind, a UUID, or auto");
  run.add_option("--grid", options.grid,
                 "Workgroups: 4, or 4x4; by default 1, or enough for the first saved image");
  run.add_option("--block", options.block, "Threads in a workgroup; a shader has its own");
  run.add_option("--shared", options.shared, "Dynamic workgroup memory");
  run.add_option("--timeout", options.timeout, "How long the kernel may take");
  run.add_option("--priority", options.priority, "Against other sessions on the device")
      ->check(CLI::IsMember({"high", "normal", "low"}, CLI::ignore_case));
  run.add_option("--cluster", options.cluster, "Workgroups in a cluster");
  run.add_flag("--cooperative", options.cooperative, "Run all workgroups at once");
  run.add_option("--global_offset", options.global_offset,
                 "Added to each global index: 64, or 64x8")
      ->delimiter('x')
      ->expected(1, 3)
      ->allow_extra_args(false);
  CLI::Option* time =
      run.add_flag("--time", options.time, "Then run it again and again, and print its time");
  BenchmarkOptions& benchmark = options.benchmark;
  run.add_option("--warmup", benchmark.warmup_runs, "Runs before those that are timed")
      ->needs(time);
  run.add_option("--runs", benchmark.runs, "Runs that are timed")->needs(time);
  run.add_flag("--flush_cache", benchmark.flush_cache, "Overwrite the device's cache before each")
      ->needs(time);
  run.add_flag("--exclusive", benchmark.exclusive, "Pause other sessions' work meanwhile")
      ->needs(time);
  run.callback([&] { action = [&](const Client& client) { return Run(client, options, json); }; });
}

void DefineTrace(CLI::App& app, TraceOptions& options, Action& action) {
  CLI::App& trace = *app.add_subcommand("trace", "Write a session's timeline, for Perfetto");
  trace.add_option("session", options.session, "An id or a name; by default the next that opens");
  trace.add_option("-o,--output", options.output, "By default, trace.json");
  trace.add_option("--duration", options.duration, "By default, until the session ends");
  trace.callback([&] { action = [&](const Client& client) { return Trace(client, options); }; });
}

void DefineTop(CLI::App& app, TopOptions& options, const bool& json, Action& action) {
  CLI::App& top = *app.add_subcommand("top", "Watch devices, budgets, tenants and sessions");
  top.add_option("--interval", options.interval, "Between frames; by default 1s");
  top.add_option("--frames", options.frames, "By default until Ctrl-C, or one without a terminal");
  top.callback([&] { action = [&](const Client& client) { return Top(client, options, json); }; });
}

void DefineInit(CLI::App& app, InitOptions& options, Action& action) {
  CLI::App& init =
      *app.add_subcommand("init", "Write a config, TLS files and a token, to serve other machines");
  init.add_option("folder", options.folder, "Where they go; no file there is overwritten")
      ->required();
  init.add_option(
          "--host", options.hosts,
          "A DNS name or IP address that clients use; repeatable. By default this machine's name")
      ->delimiter(',')
      ->allow_extra_args(false);
  init.add_option("--port", options.port, "By default, 7420")->check(CLI::Range(1, UINT16_MAX));
  init.callback([&] { action = [&](const Client&) { return Init(options); }; });
}

// Whether `name` is of a device that an agent has attached to the client's daemon.
bool IsAttached(const Client& client, const std::string& name) {
  const std::string kind = name.substr(0, name.find(':'));
  // The selftest's own daemon can start a browser, but no Metal agent.
  if (kind != "webgpu" && kind != "webcodecs") return kind == "metal";
  v1::DeviceSelector selector;
  selector.set_name(name);
  return client.ListDevices(selector).ok();
}

// Returns only if it cannot be started.
absl::Status StartSelftest(const Client& client, const Credentials& credentials,
                           const std::string& device) {
  const std::string program = NeighbourProgram("acceld-selftest");
  const std::string address = client.address();
  const bool is_attached = IsAttached(client, device);
  for (const auto& [name, value] : {std::pair("ACCELD_TOKEN", &credentials.token),
                                    {"ACCELD_TLS_CA", &credentials.ca_file},
                                    {"ACCELD_TLS_CERTIFICATE", &credentials.certificate_file},
                                    {"ACCELD_TLS_KEY", &credentials.key_file}}) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no call is in progress.
    if (is_attached && !value->empty()) setenv(name, value->c_str(), 1);
  }
  execl(program.c_str(), program.c_str(), device.c_str(), is_attached ? address.c_str() : nullptr,
        nullptr);
  return absl::ErrnoToStatus(errno, "cannot start " + program);
}

absl::Status Perform(const Action& action, const std::string& address, Credentials& credentials,
                     const std::string& token_file) {
  if (!token_file.empty()) {
    ASSIGN_OR_RETURN(credentials.token, ReadFile(token_file));
    if (credentials.token.empty()) return InvalidArgument(token_file, " is empty");
  }
  return action(Client(address, credentials));
}

int Main(int argc, char** argv) {
  CLI::App app("Looks at an acceld daemon, and runs kernels on it.", "accelctl");
  std::string address;
  std::string token_file;
  std::string device;
  std::string output;
  Credentials credentials;
  uint64_t session = 0;
  bool json = false;
  RunOptions run_options;
  TraceOptions trace_options;
  TopOptions top_options;
  InitOptions init_options;
  Action action;
  app.require_subcommand(1)->fallthrough();
  app.get_formatter()->enable_footer_formatting(false);
  app.set_version_flag("--version", absl::StrCat("accelctl ", kVersion, " (", kAcceldCommit, ")"));
  app.add_option("--address", address,
                 "HOST:PORT, tls:HOST:PORT or unix:PATH, or a list; by default $ACCELD_ADDRESS, or "
                 "127.0.0.1:7420");
  // Not the token itself: other users can read a command line.
  app.add_option("--token_file", token_file, "Has a bearer token; by default $ACCELD_TOKEN is one");
  app.add_option("--tls_ca", credentials.ca_file,
                 "The daemon's authority; by default $ACCELD_TLS_CA");
  app.add_option("--tls_certificate", credentials.certificate_file,
                 "The client's; by default $ACCELD_TLS_CERTIFICATE");
  app.add_option("--tls_key", credentials.key_file, "Its key; by default $ACCELD_TLS_KEY");
  app.add_flag("--json", json, "Print a listing or a time as JSON");
  const auto on_each = [&](const Action& visit) -> Action {
    return [&, visit](const Client& client) {
      return ForEachDaemon(client, json ? nullptr : &std::cout, visit);
    };
  };
  const auto listing = [&](const char* name, const char* help, auto list) {
    app.add_subcommand(name, help)->callback([&, list] {
      action = on_each([&, list](const Client& client) -> absl::Status {
        ASSIGN_OR_RETURN(const std::string text, list(client, json));
        std::cout << text;
        return absl::OkStatus();
      });
    });
  };
  listing("devices", "List the devices", ListDevices);
  listing("backends", "List the backends, and why any is unavailable", ListBackends);
  listing("budgets", "List the memory budgets", ListBudgets);
  listing("sessions", "List the open sessions", ListSessions);
  DefineRun(app, run_options, json, action);
  DefineChecks(app, run_options, output, action);
  DefineTrace(app, trace_options, action);
  DefineTop(app, top_options, json, action);
  app.add_subcommand("doctor", "Check the daemon, its sandbox and its backends")->callback([&] {
    action = on_each([&](const Client& client) -> absl::Status {
      ASSIGN_OR_RETURN(const Diagnosis diagnosis, Diagnose(client, json));
      std::cout << diagnosis.text;
      return diagnosis.verdict;
    });
  });
  app.add_subcommand("end", "End a session")
      ->callback([&] { action = [&](const Client& client) { return client.EndSession(session); }; })
      ->add_option("id", session, "As `sessions` lists it")
      ->required();
  app.add_subcommand("selftest",
                     "Check this host's devices through a daemon of its own, or an attached one")
      ->callback([&] {
        action = [&](const Client& client) { return StartSelftest(client, credentials, device); };
      })
      ->add_option("device", device, "rocm, or rocm:1; by default the first of each backend");
  app.add_subcommand("attach", "Make a link with which a browser or a Mac lends its GPU")
      ->footer(
          "The daemon needs --attach_listen. With --backends=webgpu it starts a browser itself.")
      ->callback([&] { action = PrintAttachLink; });
  DefineInit(app, init_options, action);
  app.add_subcommand("token", "Make a bearer token, and its hash for the config file")
      ->callback([&] { action = [](const Client&) { return PrintToken(); }; });
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  const absl::Status status = Perform(action, address, credentials, token_file);
  if (status.ok()) return 0;
  std::cerr << DetailOf(status).log() << "accelctl: " << status.message() << '\n';
  return 1;
}

}  // namespace
}  // namespace acceld::cli

int main(int argc, char** argv) {
  acceld::TuneProcessForSpeed();
  absl::InitializeLog();
  return acceld::cli::Main(argc, argv);
}
