// A video encoder of textures.

import type { Batch } from "./batch";
import { Codec, chooseConfig, type Entry, type Settings } from "./codecs";
import { labelVp9AsUsual, readFrame } from "./colors";
import { type Bytes, messageOf, pack } from "./protocol";

export class Encoder extends Codec<Bytes> {
  private readonly encoder: VideoEncoder;
  private readonly byTimestamp = new Map<number, Entry<Bytes>>();
  /** Ends when all steps so far have been passed to `encoder`. */
  private steps: Promise<void> = Promise.resolve();
  private unfinishedSteps = 0;
  private lastNumber = -1;
  private failure: string | undefined;

  private constructor(
    settings: Settings,
    config: VideoEncoderConfig,
    private readonly batch: Batch,
  ) {
    super(settings);
    this.encoder = new VideoEncoder({
      output: (chunk) => this.keep(chunk),
      error: (error) => this.fail(error),
    });
    this.encoder.configure(config);
  }

  static async create(settings: Settings, batch: Batch): Promise<Encoder> {
    const { width, height, bitrate, frameRate: framerate } = settings;
    const config = await chooseConfig(
      settings,
      VideoEncoder,
      // In the other mode, it may drop frames.
      (codec): VideoEncoderConfig => ({
        codec,
        width,
        height,
        bitrate,
        framerate,
        latencyMode: "quality",
        avc: { format: "annexb" },
      }),
    );
    return new Encoder(settings, config, batch);
  }

  send(number: number, keyFrame: boolean, texture: GPUTexture): void {
    if (this.inFlight.size >= this.settings.maxFrames || this.inFlight.has(number)) return;
    const entry = { number };
    this.inFlight.set(number, entry);
    if (number <= this.lastNumber) {
      this.settle(entry, `frame ${number} was sent after frame ${this.lastNumber}`);
      return;
    }
    this.lastNumber = number;
    const timestamp = Math.round((number * 1e6) / this.settings.frameRate);
    this.byTimestamp.set(timestamp, entry);
    const reading = readFrame(this.batch, texture, timestamp);
    this.addStep(async () => {
      const frame = await reading;
      try {
        this.encoder.encode(frame, { keyFrame });
      } finally {
        frame.close();
      }
    });
  }

  flush(): void {
    const sent = [...this.byTimestamp];
    this.addStep(async () => {
      await this.encoder.flush();
      for (const [timestamp, entry] of sent) {
        this.byTimestamp.delete(timestamp);
        this.settle(entry, `the encoder has dropped frame ${entry.number}`);
      }
    });
  }

  /** Whether it is a key frame, and then its packet. */
  receive(number: number): Promise<Bytes> {
    return this.take(number);
  }

  destroy(): void {
    this.fail("it has been freed");
  }

  protected get busy(): boolean {
    return this.unfinishedSteps > 0 || this.encoder.encodeQueueSize > 0;
  }

  private addStep(step: () => Promise<void>): void {
    this.unfinishedSteps++;
    this.steps = this.steps
      .then(step)
      .catch((error) => this.fail(error))
      .finally(() => this.unfinishedSteps--);
  }

  private keep(chunk: EncodedVideoChunk): void {
    const entry = this.byTimestamp.get(chunk.timestamp);
    this.byTimestamp.delete(chunk.timestamp);
    const data = new Uint8Array(chunk.byteLength);
    chunk.copyTo(data);
    if (chunk.type === "key" && /^vp(9|09\.00)/.test(this.settings.codec)) labelVp9AsUsual(data);
    if (entry) this.settle(entry, pack([Number(chunk.type === "key")], data));
  }

  private fail(error: unknown): void {
    this.failure ??= messageOf(error);
    if (this.encoder.state !== "closed") this.encoder.close();
    for (const entry of this.byTimestamp.values()) {
      this.settle(entry, `frame ${entry.number} cannot be encoded: ${this.failure}`);
    }
    this.byTimestamp.clear();
  }
}
