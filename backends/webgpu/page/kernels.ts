// Shader modules, their pipelines, and what a launch binds.

import type { Batch } from "./batch";
import { checked } from "./device";
import { channelOf, createSampler, dimensionOf, formatOf } from "./images";
import type { Objects } from "./objects";
import { areEqual, type Bytes, Fields, messageOf, Outcome, Refusal, Slot } from "./protocol";

const MAX_KEPT_BINDINGS = 256;

/** Returns the module, and the compiler's warnings. */
export async function compile(device: GPUDevice, code: string): Promise<[GPUShaderModule, string]> {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code });
  const [error, { messages }] = await Promise.all([
    device.popErrorScope(),
    module.getCompilationInfo(),
  ]);
  const lines = code.split("\n");
  const log = messages
    .map(({ type, message, lineNum, linePos }) => {
      const line = lines[lineNum - 1]?.slice(0, 200) ?? "";
      return `program_source:${lineNum}:${linePos}: ${type}: ${message}\n${line}\n`;
    })
    .join("");
  if (error) throw new Refusal(Outcome.Invalid, log || error.message);
  return [module, log];
}

interface Place {
  slot: Slot;
  group: number;
  entry: GPUBindGroupLayoutEntry;
}

function readPlace(fields: Fields): Place {
  const slot: Slot = fields.number();
  const group = fields.number();
  const entry: GPUBindGroupLayoutEntry = {
    binding: fields.number(),
    visibility: GPUShaderStage.COMPUTE,
  };
  const [first, second] = [fields.number(), fields.number()];
  if (slot === Slot.Sampler) {
    entry.sampler = { type: "filtering" };
  } else if (slot === Slot.Sampled) {
    entry.texture = { viewDimension: dimensionOf(first), sampleType: channelOf(second) };
  } else if (slot === Slot.ReadImage || slot === Slot.WrittenImage || slot === Slot.StorageImage) {
    const access =
      slot === Slot.ReadImage
        ? "read-only"
        : slot === Slot.WrittenImage
          ? "write-only"
          : "read-write";
    entry.storageTexture = { access, viewDimension: dimensionOf(first), format: formatOf(second) };
  } else {
    const type =
      slot === Slot.Uniform ? "uniform" : slot === Slot.Storage ? "storage" : "read-only-storage";
    entry.buffer = { type, minBindingSize: second, hasDynamicOffset: slot === Slot.Value };
  }
  return { slot, group, entry };
}

function createLayouts(device: GPUDevice, places: Place[]): GPUBindGroupLayout[] {
  const count = Math.max(0, ...places.map(({ group }) => group + 1));
  if (count > device.limits.maxBindGroups) {
    throw new Error(
      `it uses group ${count - 1}, but the device has ${device.limits.maxBindGroups}`,
    );
  }
  return Array.from({ length: count }, (_, index) => {
    const entries = places.filter(({ group }) => group === index).map(({ entry }) => entry);
    return device.createBindGroupLayout({ entries });
  });
}

export class Kernel {
  // No id is used twice, so groups of objects that have gone are never asked for again.
  private readonly kept = new Map<string, GPUBindGroup[]>();
  private last: { resources: Bytes; groups: GPUBindGroup[] } | undefined;

  private constructor(
    readonly name: string,
    readonly pipeline: GPUComputePipeline,
    private readonly places: Place[],
    private readonly layouts: GPUBindGroupLayout[],
  ) {}

  static async create(device: GPUDevice, module: GPUShaderModule, fields: Fields): Promise<Kernel> {
    const entryPoint = fields.text();
    const places: Place[] = [];
    for (const slots = new Fields(fields.bytes()); !slots.ended; ) places.push(readPlace(slots));
    const constants: Record<string, number> = Object.create(null);
    for (const values = new Fields(fields.bytes()); !values.ended; )
      constants[values.text()] = values.real();

    const bindGroupLayouts = await checked(device, () => createLayouts(device, places));
    const layout = await checked(device, () => device.createPipelineLayout({ bindGroupLayouts }));
    try {
      const pipeline = await device.createComputePipelineAsync({
        layout,
        compute: { module, entryPoint, constants },
      });
      return new Kernel(entryPoint, pipeline, places, bindGroupLayouts);
    } catch (error) {
      throw new Refusal(Outcome.Invalid, `error: ${messageOf(error)}`);
    }
  }

  /** `resources` has three fields for each place but that of the parameters. */
  groupsFor(resources: Bytes, batch: Batch, objects: Objects): GPUBindGroup[] {
    if (this.last && areEqual(resources, this.last.resources)) return this.last.groups;
    const copy = resources.slice();
    const key = copy.join();
    const groups = this.kept.get(key) ?? this.createGroups(new Fields(resources), batch, objects);
    if (this.kept.size >= MAX_KEPT_BINDINGS) this.kept.clear();
    this.kept.set(key, groups);
    this.last = { resources: copy, groups };
    return groups;
  }

  private createGroups(fields: Fields, batch: Batch, objects: Objects): GPUBindGroup[] {
    const entries = this.layouts.map((): GPUBindGroupEntry[] => []);
    for (const place of this.places) {
      const resource = resourceFor(place, fields, batch, objects);
      entries[place.group]?.push({ binding: place.entry.binding, resource });
    }
    return this.layouts.map((layout, i) =>
      batch.device.createBindGroup({ layout, entries: entries[i] ?? [] }),
    );
  }
}

function resourceFor(
  { slot, entry }: Place,
  fields: Fields,
  batch: Batch,
  objects: Objects,
): GPUBindGroupEntry["resource"] {
  if (slot === Slot.Value) {
    return { buffer: batch.inline, offset: 0, size: entry.buffer?.minBindingSize ?? 0 };
  }
  if (slot === Slot.Sampler) return createSampler(batch.device, fields.triple());
  const [id, start, size] = fields.triple();
  const dimension = (entry.texture ?? entry.storageTexture)?.viewDimension;
  if (!dimension) return { buffer: objects.get(id, GPUBuffer), offset: start, size };
  return objects
    .get(id, GPUTexture)
    .createView({ dimension, baseMipLevel: start, mipLevelCount: size });
}
