// Opens the browser's GPU, and describes it.

import { FORMATS, sampleTypeOf } from "./images";
import { messageOf, Outcome, Refusal } from "./protocol";

const FEATURES = [
  "bgra8unorm-storage",
  "float32-filterable",
  "shader-f16",
  "subgroups",
  "texture-formats-tier1",
  "texture-formats-tier2",
];

// A device gets only the defaults unless it asks for more.
const LIMITS = [
  "maxBindGroups",
  "maxBufferSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
  "maxComputeWorkgroupSizeY",
  "maxComputeWorkgroupSizeZ",
  "maxComputeWorkgroupStorageSize",
  "maxComputeWorkgroupsPerDimension",
  "maxSampledTexturesPerShaderStage",
  "maxSamplersPerShaderStage",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxStorageTexturesPerShaderStage",
  "maxTextureArrayLayers",
  "maxTextureDimension2D",
  "maxTextureDimension3D",
  "maxUniformBufferBindingSize",
  "maxUniformBuffersPerShaderStage",
  "minStorageBufferOffsetAlignment",
  "minUniformBufferOffsetAlignment",
] as const;

export async function openDevice(): Promise<GPUDevice> {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("this browser offers no GPU through WebGPU");
  return adapter.requestDevice({
    requiredFeatures: FEATURES.filter((name) => adapter.features.has(name)),
    requiredLimits: Object.fromEntries(LIMITS.map((name) => [name, adapter.limits[name]])),
  });
}

export function watchForErrors(device: GPUDevice): void {
  device.pushErrorScope("internal");
  device.pushErrorScope("validation");
  device.pushErrorScope("out-of-memory");
}

/** Ends the last watch. It is refused if anything has failed since that began. */
export async function throwErrors(device: GPUDevice): Promise<void> {
  const [memory, invalid, internal] = await Promise.all(
    [0, 1, 2].map(() => device.popErrorScope()),
  );
  if (memory) throw new Refusal(Outcome.NoMemory, memory.message);
  const error = invalid ?? internal;
  if (error) throw new Refusal(Outcome.Unsupported, error.message);
}

/** WebGPU returns an object even if it could not make one, and tells of that later. */
export async function checked<T>(device: GPUDevice, make: () => T): Promise<T> {
  watchForErrors(device);
  try {
    return make();
  } catch (error) {
    throw new Refusal(Outcome.Unsupported, messageOf(error));
  } finally {
    await throwErrors(device);
  }
}

async function allows(device: GPUDevice, format: string, usage: number): Promise<boolean> {
  const attempt = checked(device, () => {
    const texture = device.createTexture({ size: [1, 1, 1], format, usage });
    if (usage !== GPUTextureUsage.TEXTURE_BINDING) return;
    // A kernel's layout takes every texture of floats for one that can be filtered.
    const slot = { sampleType: sampleTypeOf(format), viewDimension: "2d" };
    const entries = [{ binding: 0, visibility: GPUShaderStage.COMPUTE, texture: slot }];
    device.createBindGroup({
      layout: device.createBindGroupLayout({ entries }),
      entries: [{ binding: 0, resource: texture.createView() }],
    });
  });
  return attempt.then(
    () => true,
    () => false,
  );
}

async function describeFormat(device: GPUDevice, name: string, index: number): Promise<object> {
  const usage = [];
  if (await allows(device, name, GPUTextureUsage.STORAGE_BINDING))
    usage.push("IMAGE_USAGE_STORAGE");
  if (await allows(device, name, GPUTextureUsage.TEXTURE_BINDING))
    usage.push("IMAGE_USAGE_SAMPLED");
  return { format: index + 1, usage };
}

export function modelOf(device: GPUDevice): string {
  const { description, vendor, architecture } = device.adapterInfo;
  return (
    description || `${vendor} ${architecture}`.trim() || "a GPU that the browser does not name"
  );
}

/** A Device of the API, in JSON. */
export async function describe(device: GPUDevice): Promise<string> {
  const { adapterInfo: info, limits } = device;
  const groups = limits.maxComputeWorkgroupsPerDimension;
  // No browser tells how much memory a GPU has.
  const memory = Math.max((navigator.deviceMemory ?? 4) * 2 ** 29, limits.maxBufferSize);
  return JSON.stringify({
    model: modelOf(device),
    vendor: info.vendor,
    architecture: info.architecture,
    driverVersion: /(Firefox|Chrome|Version)\/[\d.]+/.exec(navigator.userAgent)?.[0],
    type: info.isFallbackAdapter ? "DEVICE_TYPE_SOFTWARE" : "DEVICE_TYPE_INTEGRATED_GPU",
    heaps: [{ sizeBytes: memory }],
    numberFormats: device.features.has("shader-f16") ? ["NUMBER_FORMAT_F16"] : [],
    imageFormats: await Promise.all(FORMATS.map((name, i) => describeFormat(device, name, i))),
    limits: {
      maxBufferBytes: limits.maxBufferSize,
      maxGrid: { x: groups, y: groups, z: groups },
      maxBlock: {
        x: limits.maxComputeWorkgroupSizeX,
        y: limits.maxComputeWorkgroupSizeY,
        z: limits.maxComputeWorkgroupSizeZ,
      },
      maxBlockThreads: limits.maxComputeInvocationsPerWorkgroup,
      maxSharedBytes: limits.maxComputeWorkgroupStorageSize,
      maxStorageBindingBytes: limits.maxStorageBufferBindingSize,
      maxUniformBindingBytes: limits.maxUniformBufferBindingSize,
      storageOffsetAlignment: limits.minStorageBufferOffsetAlignment,
      uniformOffsetAlignment: limits.minUniformBufferOffsetAlignment,
      maxImage2d: limits.maxTextureDimension2D,
      maxImage3d: limits.maxTextureDimension3D,
      maxImageLayers: limits.maxTextureArrayLayers,
    },
  });
}
