// The part of WebGPU that the page uses. TypeScript's own library does not have it yet.

type GPUTriple = [number, number, number];
type GPUErrorFilter = "validation" | "out-of-memory" | "internal";

interface Navigator {
  readonly gpu?: {
    requestAdapter(options: { powerPreference: "high-performance" }): Promise<GPUAdapter | null>;
  };
  readonly deviceMemory?: number;
}

interface GPULimits {
  readonly maxBindGroups: number;
  readonly maxBufferSize: number;
  readonly maxComputeInvocationsPerWorkgroup: number;
  readonly maxComputeWorkgroupSizeX: number;
  readonly maxComputeWorkgroupSizeY: number;
  readonly maxComputeWorkgroupSizeZ: number;
  readonly maxComputeWorkgroupStorageSize: number;
  readonly maxComputeWorkgroupsPerDimension: number;
  readonly maxSampledTexturesPerShaderStage: number;
  readonly maxSamplersPerShaderStage: number;
  readonly maxStorageBufferBindingSize: number;
  readonly maxStorageBuffersPerShaderStage: number;
  readonly maxStorageTexturesPerShaderStage: number;
  readonly maxTextureArrayLayers: number;
  readonly maxTextureDimension2D: number;
  readonly maxTextureDimension3D: number;
  readonly maxUniformBufferBindingSize: number;
  readonly maxUniformBuffersPerShaderStage: number;
  readonly minStorageBufferOffsetAlignment: number;
  readonly minUniformBufferOffsetAlignment: number;
}

interface GPUAdapter {
  readonly features: ReadonlySet<string>;
  readonly limits: GPULimits;
  requestDevice(descriptor: {
    requiredFeatures: string[];
    requiredLimits: Partial<GPULimits>;
  }): Promise<GPUDevice>;
}

interface GPUDevice {
  readonly adapterInfo: {
    readonly vendor: string;
    readonly architecture: string;
    readonly description: string;
    readonly isFallbackAdapter?: boolean;
  };
  readonly features: ReadonlySet<string>;
  readonly limits: GPULimits;
  readonly lost: Promise<{ readonly message: string }>;
  readonly queue: GPUQueue;
  createBindGroup(descriptor: {
    layout: GPUBindGroupLayout;
    entries: GPUBindGroupEntry[];
  }): GPUBindGroup;
  createBindGroupLayout(descriptor: { entries: GPUBindGroupLayoutEntry[] }): GPUBindGroupLayout;
  createBuffer(descriptor: { size: number; usage: number }): GPUBuffer;
  createCommandEncoder(): GPUCommandEncoder;
  createComputePipeline(descriptor: {
    layout: "auto";
    compute: { module: GPUShaderModule };
  }): GPUComputePipeline;
  createComputePipelineAsync(descriptor: {
    layout: GPUPipelineLayout;
    compute: { module: GPUShaderModule; entryPoint: string; constants: Record<string, number> };
  }): Promise<GPUComputePipeline>;
  createPipelineLayout(descriptor: { bindGroupLayouts: GPUBindGroupLayout[] }): GPUPipelineLayout;
  createSampler(descriptor: {
    addressModeU: string;
    addressModeV: string;
    addressModeW: string;
    magFilter: string;
    minFilter: string;
    mipmapFilter: string;
  }): GPUSampler;
  createShaderModule(descriptor: { code: string }): GPUShaderModule;
  createTexture(descriptor: {
    size: GPUTriple;
    format: string;
    usage: number;
    dimension?: "2d" | "3d";
    mipLevelCount?: number;
  }): GPUTexture;
  pushErrorScope(filter: GPUErrorFilter): void;
  popErrorScope(): Promise<{ readonly message: string } | null>;
  destroy(): void;
}

interface GPUBindGroupLayoutEntry {
  binding: number;
  visibility: number;
  buffer?: { type: string; minBindingSize: number; hasDynamicOffset?: boolean };
  sampler?: { type: "filtering" };
  texture?: { sampleType: string; viewDimension: string };
  storageTexture?: { access: string; format: string; viewDimension: string };
}

interface GPUBindGroupEntry {
  binding: number;
  resource: GPUSampler | GPUTextureView | { buffer: GPUBuffer; offset: number; size: number };
}

interface GPUTexelCopyTextureInfo {
  texture: GPUTexture;
  mipLevel?: number;
  origin?: GPUTriple;
}

interface GPUTexelCopyBufferLayout {
  offset?: number;
  bytesPerRow: number;
  rowsPerImage?: number;
}

interface GPUTexelCopyBufferInfo extends GPUTexelCopyBufferLayout {
  buffer: GPUBuffer;
}

interface GPUQueue {
  submit(commands: GPUCommandBuffer[]): void;
  onSubmittedWorkDone(): Promise<void>;
  writeBuffer(buffer: GPUBuffer, offset: number, data: Uint8Array): void;
  writeTexture(
    target: GPUTexelCopyTextureInfo,
    data: Uint8Array,
    layout: GPUTexelCopyBufferLayout,
    size: GPUTriple,
  ): void;
  copyExternalImageToTexture(
    source: { source: VideoFrame },
    target: GPUTexelCopyTextureInfo,
    size: GPUTriple,
  ): void;
}

interface GPUCommandEncoder {
  beginComputePass(): GPUComputePassEncoder;
  clearBuffer(buffer: GPUBuffer, offset: number, size: number): void;
  copyBufferToBuffer(from: GPUBuffer, at: number, to: GPUBuffer, toAt: number, size: number): void;
  copyBufferToTexture(
    from: GPUTexelCopyBufferInfo,
    to: GPUTexelCopyTextureInfo,
    size: GPUTriple,
  ): void;
  copyTextureToBuffer(
    from: GPUTexelCopyTextureInfo,
    to: GPUTexelCopyBufferInfo,
    size: GPUTriple,
  ): void;
  finish(): GPUCommandBuffer;
}

interface GPUComputePipeline {
  getBindGroupLayout(index: number): GPUBindGroupLayout;
}

interface GPUComputePassEncoder {
  setPipeline(pipeline: GPUComputePipeline): void;
  setBindGroup(index: number, group: GPUBindGroup, offsets?: number[]): void;
  dispatchWorkgroups(x: number, y: number, z: number): void;
  dispatchWorkgroupsIndirect(buffer: GPUBuffer, offset: number): void;
  end(): void;
}

declare class GPUBuffer {
  readonly size: number;
  mapAsync(mode: number, offset: number, size: number): Promise<void>;
  getMappedRange(offset: number, size: number): ArrayBuffer;
  unmap(): void;
  destroy(): void;
}

declare class GPUTexture {
  readonly width: number;
  readonly height: number;
  createView(descriptor?: {
    dimension: string;
    baseMipLevel: number;
    mipLevelCount: number;
  }): GPUTextureView;
  destroy(): void;
}

declare class GPUShaderModule {
  getCompilationInfo(): Promise<{
    readonly messages: readonly {
      readonly type: string;
      readonly message: string;
      readonly lineNum: number;
      readonly linePos: number;
    }[];
  }>;
}

type GPUBindGroup = { readonly __brand: "GPUBindGroup" };
type GPUBindGroupLayout = { readonly __brand: "GPUBindGroupLayout" };
type GPUCommandBuffer = { readonly __brand: "GPUCommandBuffer" };
type GPUPipelineLayout = { readonly __brand: "GPUPipelineLayout" };
type GPUSampler = { readonly __brand: "GPUSampler" };
type GPUTextureView = { readonly __brand: "GPUTextureView" };

declare const GPUBufferUsage: Record<
  "COPY_DST" | "COPY_SRC" | "INDIRECT" | "MAP_READ" | "STORAGE" | "UNIFORM",
  number
>;
declare const GPUTextureUsage: Record<
  "COPY_DST" | "COPY_SRC" | "RENDER_ATTACHMENT" | "STORAGE_BINDING" | "TEXTURE_BINDING",
  number
>;
declare const GPUMapMode: Record<"READ", number>;
declare const GPUShaderStage: Record<"COMPUTE", number>;
