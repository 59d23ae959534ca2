// Collects commands, and submits many at once.

import { areEqual, type Bytes, roundUp } from "./protocol";

const INLINE_BYTES = 1 << 18;
const MAX_INLINE_WRITE = 1 << 14;
// With fewer in a submission the GPU starts sooner, and with more each costs less.
const MAX_LAUNCHES = 1024;
const MAX_IDLE_READ_BUFFERS = 8;

export class Batch {
  /** Has the batch's parameters and small writes. */
  readonly inline: GPUBuffer;
  private readonly inlineBytes = new Uint8Array(INLINE_BYTES);
  private inlineSize = 0;
  private lastInline = this.inlineBytes.subarray(0, 0);

  private open: GPUCommandEncoder | undefined;
  private pass: GPUComputePassEncoder | undefined;
  private launches = 0;
  // What the pass has been given last.
  private pipeline: GPUComputePipeline | undefined;
  private groups: GPUBindGroup[] | undefined;
  private offset: number | undefined;

  private afterSubmit: (() => void)[] = [];
  private idleReadBuffers: GPUBuffer[] = [];

  constructor(readonly device: GPUDevice) {
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    this.inline = device.createBuffer({ size: INLINE_BYTES, usage });
  }

  /** For a command that is no launch. */
  get encoder(): GPUCommandEncoder {
    this.pass?.end();
    this.pass = this.pipeline = this.groups = undefined;
    this.open ??= this.device.createCommandEncoder();
    return this.open;
  }

  /** The queue's own writes go before whatever is submitted next. */
  get queue(): GPUQueue {
    this.submit();
    return this.device.queue;
  }

  submit(): void {
    if (!this.open) return;
    const commands = this.encoder.finish();
    const { queue } = this.device;
    if (this.inlineSize > 0)
      queue.writeBuffer(this.inline, 0, this.inlineBytes.subarray(0, this.inlineSize));
    queue.submit([commands]);
    this.open = undefined;
    this.inlineSize = this.launches = 0;
    for (const action of this.afterSubmit.splice(0)) action();
  }

  write(buffer: GPUBuffer, offset: number, bytes: Bytes): void {
    if (!this.open || bytes.length > MAX_INLINE_WRITE) {
      this.queue.writeBuffer(buffer, offset, bytes);
      return;
    }
    const from = this.addInline(bytes);
    this.encoder.copyBufferToBuffer(this.inline, from, buffer, offset, bytes.length);
  }

  /** A pass that is ready for one launch. The first group has any parameters. */
  prepare(
    pipeline: GPUComputePipeline,
    groups: GPUBindGroup[],
    parameters: Bytes,
  ): GPUComputePassEncoder {
    if (this.launches >= MAX_LAUNCHES) this.submit();
    const offset = parameters.length > 0 ? this.addInline(parameters) : undefined;
    const pass = this.pass ?? this.encoder.beginComputePass();
    if (pipeline !== this.pipeline) pass.setPipeline(pipeline);
    if (groups !== this.groups || offset !== this.offset) {
      for (const [i, group] of groups.entries()) {
        pass.setBindGroup(i, group, i === 0 && offset !== undefined ? [offset] : []);
      }
    }
    this.pass = pass;
    this.pipeline = pipeline;
    this.groups = groups;
    this.offset = offset;
    this.launches++;
    return pass;
  }

  /** `record` copies `size` bytes to the buffer. They last only while `use` runs. */
  async read<T>(
    size: number,
    record: (target: GPUBuffer) => void,
    use: (bytes: Bytes) => T,
  ): Promise<T> {
    const buffer = this.takeReadBuffer(size);
    record(buffer);
    await new Promise((resolve) => {
      this.afterSubmit.push(() => resolve(buffer.mapAsync(GPUMapMode.READ, 0, size)));
    });
    const result = use(new Uint8Array(buffer.getMappedRange(0, size)));
    buffer.unmap();
    if (this.idleReadBuffers.push(buffer) > MAX_IDLE_READ_BUFFERS)
      this.idleReadBuffers.shift()?.destroy();
    return result;
  }

  private takeReadBuffer(least: number): GPUBuffer {
    const size = roundUp(least, 1 << 12);
    const index = this.idleReadBuffers.findIndex((idle) => idle.size === size);
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const [idle] = index < 0 ? [] : this.idleReadBuffers.splice(index, 1);
    return idle ?? this.device.createBuffer({ size, usage });
  }

  /** Returns their offset in `inline`. */
  private addInline(bytes: Bytes): number {
    if (this.inlineSize > 0 && areEqual(bytes, this.lastInline)) return this.lastInline.byteOffset;
    if (roundUp(this.inlineSize, 256) + bytes.length > INLINE_BYTES) this.submit();
    const offset = roundUp(this.inlineSize, 256);
    this.inlineSize = offset + bytes.length;
    this.inlineBytes.set(bytes, offset);
    this.lastInline = this.inlineBytes.subarray(offset, this.inlineSize);
    return offset;
  }
}
