// The test driver's modules and kernels. Its native binary is an ELF file with only the SPIR-V.
#include <elf.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "tests/drivers/level_zero.h"
#include "tests/drivers/parts.h"
#include "tests/drivers/pocl.h"

namespace acceld::test {
namespace {

struct ZeLog : ZeObject {
  std::string text;
};

constexpr std::string_view kSectionNames{"\0.spv\0", 6};
constexpr size_t kNamesOffset = sizeof(Elf64_Ehdr) + 2 * sizeof(Elf64_Shdr);
constexpr size_t kSpirvOffset = kNamesOffset + kSectionNames.size();

std::string NativeBinary(std::string_view spirv) {
  const Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                          .e_shoff = sizeof(Elf64_Ehdr),
                          .e_shentsize = sizeof(Elf64_Shdr),
                          .e_shnum = 2};
  const Elf64_Shdr names{
      .sh_type = SHT_STRTAB, .sh_offset = kNamesOffset, .sh_size = kSectionNames.size()};
  const Elf64_Shdr code{
      .sh_name = 1, .sh_type = SHT_LOUSER, .sh_offset = kSpirvOffset, .sh_size = spirv.size()};
  return absl::StrCat(BytesOf(header), BytesOf(names), BytesOf(code), kSectionNames, spirv);
}

// As the calls do that are asked for a size, and then for the bytes.
ze_result_t HandOver(std::string_view bytes, size_t* size, void* out) {
  Require(out == nullptr || *size >= bytes.size(), "there is room for what is asked for");
  if (out != nullptr) bytes.copy(static_cast<char*>(out), bytes.size());
  *size = bytes.size();
  return ZE_RESULT_SUCCESS;
}

ze_result_t CreateModule(ze_context_handle_t, ze_device_handle_t, const ze_module_desc_t* wanted,
                         ze_module_handle_t* out, ze_module_build_log_handle_t* log_out) {
  const Pocl& cl = Pocl::Get();
  auto* log = new ZeLog;
  Give(log_out, log);
  std::string spirv(reinterpret_cast<const char*>(wanted->pInputModule), wanted->inputSize);
  if (wanted->format == ZE_MODULE_FORMAT_NATIVE) {
    const std::string native =
        std::exchange(spirv, spirv.substr(std::min(kSpirvOffset, spirv.size())));
    if (native != NativeBinary(spirv)) return ZE_RESULT_ERROR_INVALID_NATIVE_BINARY;
  }
  cl_program program = cl.clCreateProgramWithIL(cl.context, spirv.data(), spirv.size(), nullptr);
  if (program == nullptr) return ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
  const std::string options = absl::StrCat("-cl-kernel-arg-info ", wanted->pBuildFlags);
  if (cl.clBuildProgram(program, 0, nullptr, options.c_str(), nullptr, nullptr) == CL_SUCCESS)
    return Give(out, new ZeModule{{}, std::move(spirv), program});
  log->text.resize(1 << 16);
  cl.clGetProgramBuildInfo(program, cl.device, CL_PROGRAM_BUILD_LOG, log->text.size(),
                           log->text.data(), nullptr);
  cl.clReleaseProgram(program);
  return ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
}

ze_result_t CreateKernel(ze_module_handle_t handle, const ze_kernel_desc_t* wanted,
                         ze_kernel_handle_t* out) {
  const Pocl& cl = Pocl::Get();
  auto& module = As<ZeModule>(handle);
  cl_kernel made = cl.clCreateKernel(module.program, wanted->pKernelName, nullptr);
  if (made == nullptr) return ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
  auto* kernel =
      new ZeKernel{{}, &module, std::make_shared<std::string>(wanted->pKernelName), made};
  cl_uint count = 0;
  cl.clGetKernelInfo(made, CL_KERNEL_NUM_ARGS, sizeof(count), &count, nullptr);
  for (cl_uint i = 0; i < count; ++i) {
    auto& space = kernel->arguments.emplace_back().space;
    cl.clGetKernelArgInfo(made, i, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof(space), &space, nullptr);
  }
  ++module.kernels;
  return Give(out, kernel);
}

ze_result_t DestroyKernel(ze_kernel_handle_t handle) {
  auto& kernel = As<ZeKernel>(handle);
  Require(kernel.name.use_count() == 1, "a kernel is not destroyed while it runs");
  --kernel.module->kernels;
  Pocl::Get().clReleaseKernel(kernel.handle);
  delete &kernel;
  return ZE_RESULT_SUCCESS;
}

ze_result_t SetArgument(ze_kernel_handle_t handle, uint32_t index, size_t size, const void* value) {
  auto& kernel = As<ZeKernel>(handle);
  if (index >= kernel.arguments.size()) return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX;
  ZeKernel::Argument& argument = kernel.arguments[index];
  Require((value == nullptr) == (argument.space == CL_KERNEL_ARG_ADDRESS_LOCAL),
          "only workgroup memory has no value");
  const bool fits =
      argument.space == CL_KERNEL_ARG_ADDRESS_PRIVATE || value == nullptr
          ? Pocl::Get().clSetKernelArg(kernel.handle, index, size, value) == CL_SUCCESS
          : size == sizeof(void*);
  if (!fits) return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE;
  argument.bytes = value != nullptr ? std::string(static_cast<const char*>(value), size)
                                    : std::string(size, '\0');
  return ZE_RESULT_SUCCESS;
}

ze_result_t DescribeKernel(ze_kernel_handle_t handle, ze_kernel_properties_t* out) {
  const Pocl& cl = Pocl::Get();
  cl_ulong local = 0;
  cl.clGetKernelWorkGroupInfo(As<ZeKernel>(handle).handle, cl.device, CL_KERNEL_LOCAL_MEM_SIZE,
                              sizeof(local), &local, nullptr);
  out->numKernelArgs = As<ZeKernel>(handle).arguments.size();
  out->localMemSize = local;
  return ZE_RESULT_SUCCESS;
}

void* AddressIn(const std::string& bytes) { return ReadAt<void*>(bytes, 0).value_or(nullptr); }

void Launch(const ZeKernel& kernel, const std::array<size_t, 3>& threads, cl_command_queue queue) {
  const Pocl& cl = Pocl::Get();
  cl_kernel own = cl.clCreateKernel(kernel.module->program, kernel.name->c_str(), nullptr);
  for (cl_uint index = 0; const auto& [space, given] : kernel.arguments) {
    const std::string bytes = given.value_or("");
    if (space == CL_KERNEL_ARG_ADDRESS_PRIVATE || space == CL_KERNEL_ARG_ADDRESS_LOCAL) {
      cl.clSetKernelArg(own, index++, bytes.size(),
                        space == CL_KERNEL_ARG_ADDRESS_LOCAL ? nullptr : bytes.data());
    } else {
      cl.clSetKernelArgSVMPointer(own, index++, AddressIn(bytes));
    }
  }
  Require(cl.clEnqueueNDRangeKernel(queue, own, 3, nullptr, threads.data(), kernel.group.data(), 0,
                                    nullptr, nullptr) == CL_SUCCESS &&
              cl.clFinish(queue) == CL_SUCCESS,
          "a launch suits its kernel");
  cl.clReleaseKernel(own);
}

}  // namespace

Stream::Task PrepareLaunch(const ZeKernel& kernel, const ze_group_count_t& groups,
                           cl_command_queue queue) {
  Require(kernel.group[0] != 0, "a kernel has a group size before it is launched");
  std::vector<Allocations::Use> used;
  for (const auto& [space, bytes] : kernel.arguments) {
    Require(bytes.has_value(), "a kernel has all its arguments before it is launched");
    if (space == CL_KERNEL_ARG_ADDRESS_PRIVATE || space == CL_KERNEL_ARG_ADDRESS_LOCAL) continue;
    if (const void* address = AddressIn(bytes.value_or("")))
      used.push_back(AllMemory().Hold(address, 0));
  }
  const std::array<size_t, 3> threads = {kernel.group[0] * groups.groupCountX,
                                         kernel.group[1] * groups.groupCountY,
                                         kernel.group[2] * groups.groupCountZ};
  return [kernel, threads, queue, used] { Launch(kernel, threads, queue); };
}

extern "C" {

ze_result_t zeGetModuleProcAddrTable(ze_api_version_t, ze_module_dditable_t* table) {
  table->pfnCreate = CreateModule;
  table->pfnGetNativeBinary = [](ze_module_handle_t module, size_t* size, uint8_t* out) {
    return HandOver(NativeBinary(As<ZeModule>(module).spirv), size, out);
  };
  table->pfnDestroy = [](ze_module_handle_t handle) {
    auto& module = As<ZeModule>(handle);
    Require(module.kernels == 0, "a module outlives its kernels");
    Pocl::Get().clReleaseProgram(module.program);
    delete &module;
    return ZE_RESULT_SUCCESS;
  };
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetModuleBuildLogProcAddrTable(ze_api_version_t,
                                             ze_module_build_log_dditable_t* table) {
  table->pfnGetString = [](ze_module_build_log_handle_t log, size_t* size, char* out) {
    return HandOver(As<ZeLog>(log).text + '\0', size, out);
  };
  table->pfnDestroy = [](ze_module_build_log_handle_t log) {
    delete &As<ZeLog>(log);
    return ZE_RESULT_SUCCESS;
  };
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetKernelProcAddrTable(ze_api_version_t, ze_kernel_dditable_t* table) {
  table->pfnCreate = CreateKernel;
  table->pfnDestroy = DestroyKernel;
  table->pfnSetArgumentValue = SetArgument;
  table->pfnGetProperties = DescribeKernel;
  table->pfnSetIndirectAccess = [](ze_kernel_handle_t, ze_kernel_indirect_access_flags_t) {
    return ZE_RESULT_SUCCESS;
  };
  table->pfnSetGroupSize = [](ze_kernel_handle_t kernel, uint32_t x, uint32_t y, uint32_t z) {
    if (uint64_t{x} * y * z - 1 >= kMaxGroupSize)
      return ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
    As<ZeKernel>(kernel).group = {x, y, z};
    return ZE_RESULT_SUCCESS;
  };
  return ZE_RESULT_SUCCESS;
}

}  // extern "C"
}  // namespace acceld::test
