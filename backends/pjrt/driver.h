// Devices behind a PJRT plugin: one that the settings name, Google's for TPUs, or AWS Neuron's.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::pjrt {

std::unique_ptr<Driver> CreateDriver(Options& options);
std::unique_ptr<Driver> CreateTpuDriver(Options& options);
std::unique_ptr<Driver> CreateNeuronDriver(Options& options);

}  // namespace acceld::backend::pjrt
