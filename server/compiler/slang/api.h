// Slang's compiler library, opened at run time. Thread-safe.
#pragma once

#include <slang.h>

#include "absl/status/statusor.h"
#include "base/os/dynamic_library.h"

namespace acceld::compile::slang {

#define ACCELD_SLANG_FUNCTIONS(X)                     \
  X(slang_createGlobalSession)                        \
  X(spCreateCompileRequest)                           \
  X(spGetBuildTagString)                              \
  X(spReflectionEntryPoint_getComputeThreadGroupSize) \
  X(spReflectionEntryPoint_getName)                   \
  X(spReflectionEntryPoint_getStage)                  \
  X(spReflectionEntryPoint_getVarLayout)              \
  X(spReflectionTypeLayout_GetElementStride)          \
  X(spReflectionTypeLayout_GetElementTypeLayout)      \
  X(spReflectionTypeLayout_GetElementVarLayout)       \
  X(spReflectionTypeLayout_GetFieldByIndex)           \
  X(spReflectionTypeLayout_GetFieldCount)             \
  X(spReflectionTypeLayout_GetMatrixLayoutMode)       \
  X(spReflectionTypeLayout_GetSize)                   \
  X(spReflectionTypeLayout_GetStride)                 \
  X(spReflectionTypeLayout_GetType)                   \
  X(spReflectionTypeLayout_getContainerVarLayout)     \
  X(spReflectionTypeLayout_getKind)                   \
  X(spReflectionType_GetColumnCount)                  \
  X(spReflectionType_GetElementCount)                 \
  X(spReflectionType_GetResourceAccess)               \
  X(spReflectionType_GetResourceResultType)           \
  X(spReflectionType_GetResourceShape)                \
  X(spReflectionType_GetRowCount)                     \
  X(spReflectionType_GetScalarType)                   \
  X(spReflectionVariableLayout_GetImageFormat)        \
  X(spReflectionVariableLayout_GetOffset)             \
  X(spReflectionVariableLayout_GetSpace)              \
  X(spReflectionVariableLayout_GetTypeLayout)         \
  X(spReflectionVariableLayout_GetVariable)           \
  X(spReflectionVariable_GetName)                     \
  X(spReflection_GetParameterByIndex)                 \
  X(spReflection_GetParameterCount)                   \
  X(spReflection_getEntryPointByIndex)                \
  X(spReflection_getEntryPointCount)                  \
  X(spReflection_getGlobalParamsVarLayout)

struct Api {
  // The error says what to install.
  static absl::StatusOr<const Api*> Get();

  ACCELD_SLANG_FUNCTIONS(ACCELD_DECLARE)
};

}  // namespace acceld::compile::slang
