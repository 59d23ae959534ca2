// From the numbers of image.proto to WebGPU's names.

import type { Fields } from "./protocol";

const withChannels = (ending: string): string[] => ["r", "rg", "rgba"].map((name) => name + ending);

/** In the order of ImageFormat, from 1. */
export const FORMATS = [
  ...["8unorm", "8snorm", "8uint", "8sint"].flatMap(withChannels),
  ...["16unorm", "16snorm", "16uint", "16sint", "16float"].flatMap(withChannels),
  ...["32uint", "32sint", "32float"].flatMap(withChannels),
  "rgba8unorm-srgb",
  "bgra8unorm",
];

/** `names` stand for the numbers from 1 on. */
function nameOf(names: string[], number: number): string {
  const name = names[number - 1];
  if (name === undefined) throw new Error(`${number} is none of ${names.join(", ")}`);
  return name;
}

export const formatOf = (format: number): string => nameOf(FORMATS, format);
export const dimensionOf = (kind: number): string =>
  nameOf(["2d", "3d", "2d-array", "cube", "cube-array"], kind);
export const channelOf = (channel: number): string => nameOf(["float", "sint", "uint"], channel);

export function sampleTypeOf(format: string): string {
  return /[su]int/.exec(format)?.[0] ?? "float";
}

export function texelBytesOf(format: string): number {
  const [, channels = "", bits = ""] = /([a-z]+)(\d+)/.exec(format) ?? [];
  return (channels.length * Number(bits)) / 8;
}

export function readTexture(fields: Fields): Parameters<GPUDevice["createTexture"]>[0] {
  const dimension = dimensionOf(fields.number()) === "3d" ? "3d" : "2d";
  const format = formatOf(fields.number());
  const size = fields.triple();
  const mipLevelCount = fields.number();
  let usage = GPUTextureUsage.COPY_SRC | GPUTextureUsage.COPY_DST;
  if (fields.flag()) usage |= GPUTextureUsage.STORAGE_BINDING;
  if (fields.flag()) usage |= GPUTextureUsage.TEXTURE_BINDING;
  // The browser may draw a video's frame into it.
  if (format === "rgba8unorm" && dimension === "2d") usage |= GPUTextureUsage.RENDER_ATTACHMENT;
  return { dimension, format, size, mipLevelCount, usage };
}

export function createSampler(device: GPUDevice, [address, linear, mips]: GPUTriple): GPUSampler {
  const mode = nameOf(["clamp-to-edge", "repeat", "mirror-repeat"], address);
  const filter = linear ? "linear" : "nearest";
  return device.createSampler({
    addressModeU: mode,
    addressModeV: mode,
    addressModeW: mode,
    magFilter: filter,
    minFilter: filter,
    mipmapFilter: mips ? "linear" : "nearest",
  });
}
