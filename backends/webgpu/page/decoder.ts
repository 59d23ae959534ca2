// A video decoder that outlasts corrupt packets.

import type { Batch } from "./batch";
import { Codec, chooseConfig, type Entry, type Settings } from "./codecs";
import { type Colors, colorsOfVp9, FrameWriter, USUAL_COLORS } from "./colors";
import { type Bytes, messageOf, Outcome, Refusal } from "./protocol";

// The daemon charges for this.
const MAX_HISTORY_BYTES = 16 << 20;

interface Picture {
  frame: VideoFrame;
  /** Its place in the order of display. */
  order: number;
}

interface Packet extends Entry<Picture> {
  readonly chunk: EncodedVideoChunk;
  flushes?: boolean;
}

function configFor(settings: Settings, codec: string): VideoDecoderConfig {
  const { width, height, extradata } = settings;
  const config: VideoDecoderConfig = {
    codec,
    codedWidth: width,
    codedHeight: height,
    displayAspectWidth: width,
    displayAspectHeight: height,
    // For a stream without a label, Chromium would say BT.709.
    colorSpace: USUAL_COLORS,
  };
  // Only an avcC record begins with 1. Any other extradata is also in the stream.
  if (codec.startsWith("avc") && extradata[0] === 1) config.description = extradata;
  return config;
}

export class Decoder extends Codec<Picture> {
  private decoder: VideoDecoder;
  private readonly writer: FrameWriter;
  private vp9Colors: Colors | undefined;
  /** What `decoder` has been given, from the key frame that its unsettled packets need. */
  private history: Packet[] = [];
  private historyBytes = 0;
  /** Set while a corrupt packet is being found. It has the packets that come meanwhile. */
  private backlog: Packet[] | undefined;
  private last: Packet | undefined;
  private next = 0;
  /** Why only a key frame can come next. */
  private obstacle: string | undefined = "no key frame has come before it";
  private flushes = 0;
  private decoded = 0;
  private shown = 0;
  private destroyed = false;

  private constructor(
    settings: Settings,
    private readonly config: VideoDecoderConfig,
    batch: Batch,
  ) {
    super(settings);
    this.writer = new FrameWriter(batch, settings);
    this.decoder = this.open((error) => this.recover(error));
  }

  static async create(settings: Settings, batch: Batch): Promise<Decoder> {
    const config = await chooseConfig(settings, VideoDecoder, (codec) =>
      configFor(settings, codec),
    );
    return new Decoder(settings, config, batch);
  }

  send(number: number, key: boolean, data: Bytes): void {
    this.drop(number);
    const [oldest = number] = this.inFlight.keys();
    if (this.inFlight.size >= this.settings.maxFrames) this.drop(oldest);
    const chunk = new EncodedVideoChunk({ type: key ? "key" : "delta", timestamp: number, data });
    if (key && this.config.codec.startsWith("vp09")) this.vp9Colors = colorsOfVp9(data);
    this.last = { number, chunk };
    this.inFlight.set(number, this.last);
    if (this.backlog) this.backlog.push(this.last);
    else this.feed(this.last);
  }

  flush(): void {
    if (this.last) this.last.flushes = true;
    if (!this.backlog) void this.drain();
  }

  async receive(number: number, texture: GPUTexture): Promise<void> {
    const { frame, order } = await this.take(number);
    try {
      const { width, height } = texture;
      const size = `${frame.visibleRect?.width}x${frame.visibleRect?.height}`;
      if (size !== `${width}x${height}`) {
        throw new Refusal(
          Outcome.Invalid,
          `frame ${number} has ${size} pixels, not ${width}x${height}`,
        );
      }
      if (order < this.shown) {
        const advice = "receive the frames in the order of their timestamps";
        throw new Refusal(Outcome.Invalid, `frame ${number} is shown before the last; ${advice}`);
      }
      this.shown = order;
      await this.writer.write(frame, this.colorsOf(frame), texture);
    } finally {
      frame.close();
    }
  }

  destroy(): void {
    this.destroyed = true;
    for (const number of this.inFlight.keys()) this.drop(number);
    if (this.decoder.state !== "closed") this.decoder.close();
  }

  protected get busy(): boolean {
    return this.backlog !== undefined || this.flushes > 0 || this.decoder.decodeQueueSize > 0;
  }

  private colorsOf({ colorSpace }: VideoFrame): Colors {
    const { matrix, fullRange } = this.settings;
    const own = this.vp9Colors ?? colorSpace;
    return {
      matrix: ([own.matrix, "smpte170m", "bt709"] as const)[matrix] ?? USUAL_COLORS.matrix,
      fullRange: fullRange || own.fullRange === true,
    };
  }

  private open(error: (error: DOMException) => void): VideoDecoder {
    const decoder = new VideoDecoder({ output: (frame) => this.keep(frame), error });
    decoder.configure(this.config);
    return decoder;
  }

  private drop(number: number): void {
    const entry = this.inFlight.get(number);
    if (typeof entry?.outcome === "object") entry.outcome.frame.close();
    if (entry) entry.outcome ??= "dropped";
    this.inFlight.delete(number);
  }

  private keep(frame: VideoFrame): void {
    const entry = this.inFlight.get(frame.timestamp);
    if (!entry || entry.outcome !== undefined) {
      frame.close();
      return;
    }
    this.settle(entry, { frame, order: ++this.decoded });
    // Only H.264 gives frames out of order.
    if (this.config.codec.startsWith("avc")) return;
    for (const earlier of this.inFlight.values()) {
      if (earlier === entry) break;
      this.settleEmpty(earlier);
    }
  }

  private settleEmpty(entry: Entry<Picture>): void {
    this.settle(entry, `the packet of frame ${entry.number} has no picture`);
  }

  private feed(packet: Packet): void {
    const { number, chunk } = packet;
    if (chunk.type === "key") this.obstacle = undefined;
    else if (number !== this.next) this.obstacle ??= `the packet of frame ${this.next} is missing`;
    this.next = number + 1;
    if (this.obstacle) {
      this.settle(packet, `frame ${number} cannot be decoded: ${this.obstacle}`);
    } else {
      this.decode(packet);
    }
    if (packet.flushes) void this.drain();
  }

  private decode(packet: Packet): void {
    try {
      // An error closes it a moment before it is reported.
      if (this.decoder.state !== "closed") this.decoder.decode(packet.chunk);
    } catch (error) {
      this.blame(packet, error);
      return;
    }
    this.history.push(packet);
    this.historyBytes += packet.chunk.byteLength;
    if (packet.chunk.type === "key" || this.historyBytes > MAX_HISTORY_BYTES) this.trimHistory();
  }

  private trimHistory(): void {
    const unsettled = this.history.findIndex(({ outcome }) => outcome === undefined);
    const settled = unsettled < 0 ? this.history.length - 1 : unsettled;
    const key = this.history.findLastIndex(({ chunk }, i) => i <= settled && chunk.type === "key");
    const forgotten = this.history.splice(
      0,
      this.historyBytes > MAX_HISTORY_BYTES ? settled : Math.max(key, 0),
    );
    for (const { chunk } of forgotten) this.historyBytes -= chunk.byteLength;
  }

  private blame(packet: Packet, error: unknown): void {
    this.settle(packet, `frame ${packet.number} is corrupt: ${messageOf(error)}`);
    this.obstacle = `frame ${packet.number} before it is corrupt`;
  }

  private async drain(): Promise<void> {
    const given = [...this.history];
    this.obstacle = "after a flush, the next packet must be a key frame";
    this.flushes++;
    try {
      await this.decoder.flush();
      for (const packet of given) this.settleEmpty(packet);
    } catch {
      // Recovery flushes again.
    }
    this.flushes--;
  }

  // The browser names no packet, and discards the good frames that it was holding back. So this
  // finds the longest start of the history that does decode.
  private async recover(error: DOMException): Promise<void> {
    const packets = this.history;
    const backlog: Packet[] = [];
    this.backlog = backlog;
    this.history = [];
    this.historyBytes = 0;
    let good = packets.findLastIndex(({ outcome }) => typeof outcome === "object") + 1;
    let bad = packets.length;
    while (bad - good > 1) {
      const middle = Math.floor((good + bad) / 2);
      if (await this.replay(packets.slice(0, middle))) good = middle;
      else bad = middle;
    }
    const before = packets.slice(0, good);
    if (before.some(({ outcome }) => outcome === undefined)) await this.replay(before);
    if (this.destroyed) return;

    const [culprit, ...after] = packets.slice(good);
    const cause = `${culprit ? `frame ${culprit.number}` : "the stream"} is corrupt`;
    for (const packet of before)
      this.settle(packet, `frame ${packet.number} was lost since ${cause}`);
    this.obstacle = `${cause}: ${error.message}`;
    if (culprit) this.blame(culprit, error);
    this.decoder = this.open((next) => this.recover(next));
    this.backlog = undefined;
    for (const packet of [...after, ...backlog]) this.feed(packet);
  }

  private async replay(packets: Packet[]): Promise<boolean> {
    const decoder = this.open(() => undefined);
    try {
      for (const { chunk } of packets) decoder.decode(chunk);
      await decoder.flush();
      return true;
    } catch {
      return false;
    } finally {
      if (decoder.state !== "closed") decoder.close();
    }
  }
}
