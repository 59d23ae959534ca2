// The host that the HIP test library poses as, and what ROCm's runtime does there as it starts.
// Thread-safe.
//
// It has one GPU, unless $HIP_TEST_HOST names a file with lines of these forms:
//   gpu PCI_ADDRESS UUID [FAULT]   UUID is XX for none. FAULT is broken, crash, full or wrong.
//   reads PATH                     The runtime does not start unless it can read that file,
//   locks PATH                     or lock it.
#pragma once

#include <string>
#include <vector>

namespace acceld::test {

struct HipGpu {
  std::string pci_address = "ffff:00:00.0";
  std::string uuid = "XX";
  std::string fault;
};

// The first call starts the runtime. There are none if that fails.
const std::vector<HipGpu>& HipGpus();

}  // namespace acceld::test
