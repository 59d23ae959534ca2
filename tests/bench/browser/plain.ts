// The benchmark's work as a plain page would do it. Each function returns the seconds that it took.

export {};

const { COPY_DST, COPY_SRC, MAP_READ, STORAGE } = GPUBufferUsage;

async function plainDevice(): Promise<GPUDevice> {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("there is no GPU");
  return adapter.requestDevice({ requiredFeatures: [], requiredLimits: {} });
}

/** `prepare` returns the work, and is not timed. */
async function seconds(prepare: (device: GPUDevice) => () => Promise<void>): Promise<number> {
  const device = await plainDevice();
  const work = prepare(device);
  await work();
  const start = performance.now();
  await work();
  const end = performance.now();
  device.destroy();
  return (end - start) / 1000;
}

/** Returns a function that records launches. */
function kernelOf(device: GPUDevice, code: string, resources: GPUBindGroupEntry["resource"][]) {
  const compute = { module: device.createShaderModule({ code }) };
  const pipeline = device.createComputePipeline({ layout: "auto", compute });
  const entries = resources.map((resource, binding) => ({ binding, resource }));
  const group = device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
  return (count: number, x: number, y: number): GPUCommandEncoder => {
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, group);
    for (let i = 0; i < count; i++) pass.dispatchWorkgroups(x, y, 1);
    pass.end();
    return encoder;
  };
}

/** It submits `together` at a time, and waits after each submission or only after the last. */
function launches(code: string, count: number, together: number, waits: boolean): Promise<number> {
  return seconds((device) => {
    const buffer = device.createBuffer({ size: 4, usage: STORAGE });
    const launch = kernelOf(device, code, [{ buffer, offset: 0, size: 4 }]);
    return async () => {
      for (let done = 0; done < count; done += together) {
        device.queue.submit([launch(together, 1, 1).finish()]);
        if (waits) await device.queue.onSubmittedWorkDone();
      }
      await device.queue.onSubmittedWorkDone();
    };
  });
}

function transfer(size: number, uploads: boolean): Promise<number> {
  return seconds((device) => {
    const bytes = new Uint8Array(size).fill(1);
    const buffer = device.createBuffer({ size, usage: COPY_SRC | COPY_DST });
    const readback = device.createBuffer({ size, usage: MAP_READ | COPY_DST });
    return async () => {
      if (uploads) {
        device.queue.writeBuffer(buffer, 0, bytes);
        return device.queue.onSubmittedWorkDone();
      }
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(buffer, 0, readback, 0, size);
      device.queue.submit([encoder.finish()]);
      await readback.mapAsync(GPUMapMode.READ, 0, size);
      bytes.set(new Uint8Array(readback.getMappedRange(0, size)));
      readback.unmap();
    };
  });
}

/** `packets` are H.264 in Base64, with only the first a key frame. The width is a multiple of 64. */
function transcode(code: string, packets: string[], config: VideoEncoderConfig): Promise<number> {
  const { width, height } = config;
  const chunks = packets.map((text, i) => {
    const data = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    return new EncodedVideoChunk({ type: i === 0 ? "key" : "delta", timestamp: i, data });
  });
  const fail = (error: unknown): never => {
    throw error;
  };
  return seconds((device) => {
    const size: GPUTriple = [width, height, 1];
    const bytes = 4 * width * height;
    const { STORAGE_BINDING, TEXTURE_BINDING } = GPUTextureUsage;
    const usage =
      GPUTextureUsage.COPY_SRC | GPUTextureUsage.COPY_DST | STORAGE_BINDING | TEXTURE_BINDING;
    const picture = device.createTexture({ size, format: "rgba8unorm", usage });
    const result = device.createTexture({ size, format: "rgba8unorm", usage });
    const launch = kernelOf(device, code, [picture.createView(), result.createView()]);
    const idle: GPUBuffer[] = [];

    async function filter(frame: VideoFrame, timestamp: number): Promise<VideoFrame> {
      // On a software GPU, this is quicker than copyExternalImageToTexture.
      const pixels = new Uint8Array(bytes);
      await frame.copyTo(pixels, { format: "RGBA" });
      frame.close();
      device.queue.writeTexture({ texture: picture }, pixels, { bytesPerRow: 4 * width }, size);
      const buffer = idle.pop() ?? device.createBuffer({ size: bytes, usage: MAP_READ | COPY_DST });
      const commands = launch(1, width / 16, Math.ceil(height / 8));
      commands.copyTextureToBuffer({ texture: result }, { buffer, bytesPerRow: 4 * width }, size);
      device.queue.submit([commands.finish()]);
      await buffer.mapAsync(GPUMapMode.READ, 0, bytes);
      const shape = { format: "RGBX", codedWidth: width, codedHeight: height, timestamp } as const;
      const filtered = new VideoFrame(buffer.getMappedRange(0, bytes), shape);
      buffer.unmap();
      idle.push(buffer);
      return filtered;
    }

    return async () => {
      let [shown, encoded, steps] = [0, 0, Promise.resolve()];
      const encoder = new VideoEncoder({ output: () => encoded++, error: fail });
      const output = (frame: VideoFrame): void => {
        steps = Promise.all([filter(frame, Math.round((shown++ * 1e6) / 30)), steps]).then(
          ([next]) => {
            encoder.encode(next);
            next.close();
          },
        );
      };
      const decoder = new VideoDecoder({ output, error: fail });
      encoder.configure(config);
      decoder.configure({ codec: "avc1.640034" });
      for (const chunk of chunks) decoder.decode(chunk);
      await decoder.flush();
      await steps;
      await encoder.flush();
      decoder.close();
      encoder.close();
      if (encoded !== chunks.length) fail(new Error(`it has made ${encoded} packets`));
    };
  });
}

Object.assign(globalThis, { launches, transfer, transcode });
