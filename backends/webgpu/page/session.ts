// Carries out one worker's requests, on a GPUDevice of its own.

import { Batch } from "./batch";
import { Codec, readSettings } from "./codecs";
import { Decoder } from "./decoder";
import { checked, throwErrors, watchForErrors } from "./device";
import { Encoder } from "./encoder";
import { readTexture, texelBytesOf } from "./images";
import { compile, Kernel } from "./kernels";
import { Objects } from "./objects";
import { type Bytes, Fields, messageOf, Outcome, pack, Refusal, Request } from "./protocol";

const LARGE_READ_BYTES = 1 << 18;

export class Session {
  readonly opened = new Date();
  readonly objects = new Objects();
  launches = 0;
  lastKernel = "";
  frames = 0;

  private readonly batch: Batch;
  /** Ends when all reads and signals so far have been answered, which must be in order. */
  private answered: Promise<void> = Promise.resolve();

  constructor(
    private readonly socket: WebSocket,
    private readonly device: GPUDevice,
  ) {
    watchForErrors(device);
    this.batch = new Batch(device);
    void device.lost.then(({ message }) => this.lose(message));
    socket.addEventListener("message", ({ data }) => this.receive(data));
    socket.addEventListener("close", () => this.close());
  }

  close(): void {
    this.socket.close();
    this.objects.destroyAll();
    this.device.destroy();
  }

  private lose(error: unknown): void {
    this.send(pack([0, Outcome.Lost], messageOf(error)));
    this.close();
  }

  private send(message: Bytes): void {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(message);
  }

  private receive(message: ArrayBuffer | string): void {
    try {
      if (typeof message === "string") throw new Error(message);
      for (const fields = new Fields(new Uint8Array(message)); !fields.ended; ) this.handle(fields);
    } catch (error) {
      this.lose(error);
    }
  }

  /** `work` must read all of its fields before it first waits. */
  private answer(fields: Fields, work: (id: number) => Promise<Bytes | string>): void {
    const id = fields.number();
    work(id).then(
      (result) => this.send(pack([id, Outcome.Done], result)),
      (error) => {
        if (error instanceof Refusal) this.send(pack([id, error.outcome], error.message));
        else this.lose(error);
      },
    );
  }

  private answerInOrder(message: Promise<Bytes>): void {
    this.answered = Promise.all([message, this.answered]).then(
      ([bytes]) => this.send(bytes),
      (error) => this.lose(error),
    );
  }

  private buffer(fields: Fields): GPUBuffer {
    return this.objects.get(fields.number(), GPUBuffer);
  }

  private texture(fields: Fields): GPUTexture {
    return this.objects.get(fields.number(), GPUTexture);
  }

  private handle(fields: Fields): void {
    const request: Request = fields.number();
    const handler = this.handlers[request];
    if (!handler) throw new Error(`there is no request ${request}`);
    handler(fields);
  }

  private readonly handlers: Record<Request, (fields: Fields) => void> = {
    [Request.CreateBuffer]: (fields) => this.answer(fields, (id) => this.createBuffer(id, fields)),
    [Request.CreateImage]: (fields) => this.answer(fields, (id) => this.createImage(id, fields)),
    [Request.Compile]: (fields) => this.answer(fields, (id) => this.compile(id, fields)),
    [Request.CreateKernel]: (fields) => this.answer(fields, (id) => this.createKernel(id, fields)),
    [Request.CreateCodec]: (fields) => this.answer(fields, (id) => this.createCodec(id, fields)),
    [Request.ReceiveFrame]: (fields) => this.answer(fields, () => this.receiveFrame(fields)),
    [Request.ReceivePacket]: (fields) => this.answer(fields, () => this.receivePacket(fields)),
    [Request.Destroy]: (fields) => {
      this.batch.submit();
      this.objects.destroy(fields.number());
    },
    [Request.Write]: (fields) =>
      this.batch.write(this.buffer(fields), fields.number(), fields.bytes()),
    [Request.Read]: (fields) => this.read(fields),
    [Request.Copy]: (fields) => {
      const [source, from] = [this.buffer(fields), fields.number()];
      const [target, to] = [this.buffer(fields), fields.number()];
      this.batch.encoder.copyBufferToBuffer(source, from, target, to, fields.number());
    },
    [Request.Clear]: (fields) =>
      this.batch.encoder.clearBuffer(this.buffer(fields), fields.number(), fields.number()),
    [Request.Launch]: (fields) => this.launch(fields),
    [Request.WriteTexels]: (fields) => {
      const [start, size] = this.readBox(fields);
      const texels = fields.bytes();
      this.batch.queue.writeTexture(start, texels, { bytesPerRow: texels.length / size[1] }, size);
    },
    [Request.CopyTexels]: (fields) => this.copyTexels(fields),
    [Request.Signal]: (fields) => this.signal(fields.number()),
    [Request.SendPacket]: (fields) =>
      this.objects
        .get(fields.number(), Decoder)
        .send(fields.number(), fields.flag(), fields.bytes()),
    [Request.SendFrame]: (fields) => {
      const encoder = this.objects.get(fields.number(), Encoder);
      encoder.send(fields.number(), fields.flag(), this.texture(fields));
    },
    [Request.Flush]: (fields) => this.objects.get(fields.number(), Codec).flush(),
  };

  private async createBuffer(id: number, fields: Fields): Promise<string> {
    const size = fields.number();
    const { COPY_SRC, COPY_DST, STORAGE, UNIFORM, INDIRECT } = GPUBufferUsage;
    const usage = COPY_SRC | COPY_DST | STORAGE | UNIFORM | INDIRECT;
    this.objects.add(
      id,
      await checked(this.device, () => this.device.createBuffer({ size, usage })),
      size,
    );
    return "";
  }

  private async createImage(id: number, fields: Fields): Promise<string> {
    const descriptor = readTexture(fields);
    const bytes = descriptor.size.reduce((a, b) => a * b, texelBytesOf(descriptor.format));
    this.objects.add(
      id,
      await checked(this.device, () => this.device.createTexture(descriptor)),
      bytes,
    );
    return "";
  }

  private async compile(id: number, fields: Fields): Promise<string> {
    const [module, log] = await compile(this.device, fields.text());
    this.objects.add(id, module);
    return log;
  }

  private async createKernel(id: number, fields: Fields): Promise<string> {
    const module = this.objects.get(fields.number(), GPUShaderModule);
    this.objects.add(id, await Kernel.create(this.device, module, fields));
    return "";
  }

  private async createCodec(id: number, fields: Fields): Promise<string> {
    const settings = readSettings(fields);
    this.objects.add(id, await (settings.encoder ? Encoder : Decoder).create(settings, this.batch));
    return "";
  }

  private async receiveFrame(fields: Fields): Promise<string> {
    const decoder = this.objects.get(fields.number(), Decoder);
    await decoder.receive(fields.number(), this.texture(fields));
    this.frames++;
    return "";
  }

  private async receivePacket(fields: Fields): Promise<Bytes> {
    const packet = await this.objects.get(fields.number(), Encoder).receive(fields.number());
    this.frames++;
    return packet;
  }

  private read(fields: Fields): void {
    const [id, source, offset, size] = [
      fields.number(),
      this.buffer(fields),
      fields.number(),
      fields.number(),
    ];
    const copy = (target: GPUBuffer): void =>
      this.batch.encoder.copyBufferToBuffer(source, offset, target, 0, size);
    this.answerInOrder(this.batch.read(size, copy, (bytes) => pack([id, Outcome.Done], bytes)));
    if (size >= LARGE_READ_BYTES) this.batch.submit();
  }

  // WebGPU skips a submission that has an error, so a signal must wait to hear of those.
  private signal(id: number): void {
    const ends = [this.batch.queue.onSubmittedWorkDone(), throwErrors(this.device)];
    watchForErrors(this.device);
    this.answerInOrder(Promise.all(ends).then(() => pack([id, Outcome.Done])));
  }

  private launch(fields: Fields): void {
    const kernel = this.objects.get(fields.number(), Kernel);
    const [x, y, z] = fields.triple();
    // WGSL fixes the workgroup's size and memory.
    fields.triple();
    fields.number();
    const counts = fields.number();
    const offset = fields.number();
    const parameters = fields.bytes();
    const groups = kernel.groupsFor(fields.bytes(), this.batch, this.objects);
    const pass = this.batch.prepare(kernel.pipeline, groups, parameters);
    if (counts === 0) pass.dispatchWorkgroups(x, y, z);
    else pass.dispatchWorkgroupsIndirect(this.objects.get(counts, GPUBuffer), offset);
    this.launches++;
    this.lastKernel = kernel.name;
  }

  private readBox(fields: Fields): [GPUTexelCopyTextureInfo, GPUTriple] {
    const start = {
      texture: this.texture(fields),
      mipLevel: fields.number(),
      origin: fields.triple(),
    };
    return [start, fields.triple()];
  }

  private copyTexels(fields: Fields): void {
    const [start, size] = this.readBox(fields);
    const bytes = {
      buffer: this.buffer(fields),
      offset: fields.number(),
      bytesPerRow: fields.number(),
      rowsPerImage: size[1],
    };
    if (fields.flag()) this.batch.encoder.copyBufferToTexture(bytes, start, size);
    else this.batch.encoder.copyTextureToBuffer(start, bytes, size);
  }
}
