#include "client/cli/run.h"

#include <iostream>

#include "base/file.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cli/listings.h"
#include "client/cli/run_arguments.h"

namespace acceld::cli {
namespace {

struct Job {
  v1::ProgramSource source;
  LaunchShape shape;
  absl::Duration timeout;
  std::vector<RunArgument> arguments;
};

// Everything that can fail without the daemon.
absl::StatusOr<Job> Prepare(const RunOptions& options) {
  Job job;
  ASSIGN_OR_RETURN(job.source, ReadSource(options));
  ASSIGN_OR_RETURN(job.shape.grid, ParseDim(options.grid));
  if (!options.block.empty()) {
    ASSIGN_OR_RETURN(job.shape.block, ParseDim(options.block));
  }
  ASSIGN_OR_RETURN(const uint64_t shared, ParseSize(options.shared));
  job.shape.shared_bytes = std::min<uint64_t>(shared, UINT32_MAX);
  if (!options.cluster.empty()) {
    ASSIGN_OR_RETURN(job.shape.cluster, ParseDim(options.cluster));
  }
  job.shape.cooperative = options.cooperative;
  if (options.global_offset.size() > job.shape.global_offset.size())
    return InvalidArgument("--global_offset takes one to three numbers");
  std::ranges::copy(options.global_offset, job.shape.global_offset.begin());
  ASSIGN_OR_RETURN(job.timeout, ParseTime(options.timeout));
  for (const std::string& text : options.arguments) {
    ASSIGN_OR_RETURN(RunArgument argument, ParseRunArgument(text));
    job.arguments.push_back(std::move(argument));
    const auto* buffer = std::get_if<BufferArgument>(&job.arguments.back());
    if (buffer != nullptr && !buffer->output_path.empty())
      RETURN_IF_ERROR(CheckWritable(buffer->output_path));
  }
  return job;
}

absl::Status Save(const BufferArgument& argument, const Buffer& buffer) {
  if (argument.output_path.empty()) return absl::OkStatus();
  std::string contents = argument.output_header;
  contents.resize(contents.size() + buffer.size());
  RETURN_IF_ERROR(buffer.Read(&contents[argument.output_header.size()], buffer.size()));
  return WriteFile(argument.output_path, contents);
}

void ShowOutput(const Device& device, std::ostream& out) {
  const auto output = device.ReadOutput().value_or(v1::ReadOutputResponse());
  if (output.dropped_bytes() > 0) {
    std::cerr << "accelctl: the first " << FormatSize(output.dropped_bytes())
              << " of the output are missing\n";
  }
  out << output.text() << std::flush;
}

absl::StatusOr<std::string> Report(const v1::BenchmarkResponse& times, const RunOptions& options,
                                   bool json) {
  if (options.benchmark.exclusive && !times.exclusive()) {
    std::cerr
        << "accelctl: the device could not be held for all runs, so others may have slowed them\n";
  }
  if (json) return ToJson(times);
  const auto [least, most] = std::ranges::minmax(times.run_nanos());
  const auto format = [](int64_t nanos) { return absl::FormatDuration(absl::Nanoseconds(nanos)); };
  return absl::StrCat(format(times.median_nanos()), ", the median of ", times.run_nanos_size(),
                      " runs from ", format(least), " to ", format(most), "\n");
}

}  // namespace

absl::Status Run(const Client& client, const RunOptions& options, bool json) {
  ASSIGN_OR_RETURN(const Job job, Prepare(options));
  ASSIGN_OR_RETURN(const Device device, OpenDeviceFor(client, "run", options.device, job.source));
  ASSIGN_OR_RETURN(const Program program, device.Load(job.source));
  std::cerr << program.description().log();
  ASSIGN_OR_RETURN(const Kernel kernel, program.GetKernel(options.entry));

  std::vector<Argument> arguments;
  std::vector<std::pair<const BufferArgument*, Buffer>> buffers;
  for (const RunArgument& argument : job.arguments) {
    const auto* wanted = std::get_if<BufferArgument>(&argument);
    if (wanted == nullptr) {
      arguments.push_back(std::get<Argument>(argument));
      continue;
    }
    ASSIGN_OR_RETURN(const Buffer buffer, device.Allocate(wanted->size));
    if (!wanted->input.data().empty()) RETURN_IF_ERROR(buffer.Write(wanted->input.data()));
    arguments.emplace_back(buffer);
    buffers.emplace_back(wanted, buffer);
  }
  const absl::Status outcome = device.queue()
                                   .With({.time_limit = job.timeout})
                                   .Launch(kernel, job.shape, arguments)
                                   .Wait(absl::InfiniteDuration());
  ShowOutput(device, json ? std::cerr : std::cout);
  RETURN_IF_ERROR(outcome);
  for (const auto& [wanted, buffer] : buffers) RETURN_IF_ERROR(Save(*wanted, buffer));
  if (!options.time) return absl::OkStatus();

  BenchmarkOptions benchmark = options.benchmark;
  benchmark.time_limit = job.timeout;
  ASSIGN_OR_RETURN(const auto times, device.Benchmark(kernel, job.shape, arguments, benchmark));
  ASSIGN_OR_RETURN(const std::string report, Report(times, options, json));
  std::cout << report;
  return absl::OkStatus();
}

}  // namespace acceld::cli
