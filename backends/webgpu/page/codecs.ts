// What encoders and decoders have in common.

import { type Bytes, type Fields, Outcome, Refusal } from "./protocol";

// WebCodecs does not tell whether a codec is busy, or waits for more input.
const STALL_MILLISECONDS = 10_000;

// WebCodecs takes no name without a profile. The first that the browser has is used.
const PROFILES: Record<string, string[]> = {
  h264: ["avc1.640034", "avc1.42e034"],
  vp9: ["vp09.00.51.08"],
  av1: ["av01.0.13M.08"],
};

/** A CodecDescription. */
export interface Settings {
  encoder: boolean;
  codec: string;
  width: number;
  height: number;
  maxFrames: number;
  extradata: Bytes;
  matrix: number;
  fullRange: boolean;
  bitrate: number;
  frameRate: number;
}

export function readSettings(fields: Fields): Settings {
  return {
    encoder: fields.flag(),
    codec: fields.text(),
    width: fields.number(),
    height: fields.number(),
    maxFrames: fields.number(),
    extradata: fields.bytes().slice(),
    matrix: fields.number(),
    fullRange: fields.flag(),
    bitrate: fields.number(),
    frameRate: fields.real(),
  };
}

export async function chooseConfig<Config>(
  settings: Settings,
  kind: { isConfigSupported(config: Config): Promise<{ supported?: boolean }> },
  configFor: (codec: string) => Config,
): Promise<Config> {
  const { codec, encoder, width, height } = settings;
  for (const config of (PROFILES[codec] ?? [codec]).map(configFor)) {
    const answer = await kind.isConfigSupported(config).catch(() => undefined);
    if (answer?.supported) return config;
  }
  const advice = encoder && (width % 2 || height % 2) ? "; try even lengths" : "";
  const text = `the browser cannot ${encoder ? "encode" : "decode"} ${codec} of ${width}x${height}`;
  throw new Refusal(Outcome.Unsupported, text + advice);
}

/** A frame that has been sent. Its outcome is the result, or why there is none. */
export interface Entry<Result> {
  readonly number: number;
  outcome?: Result | string;
}

export abstract class Codec<Result extends object> {
  protected readonly inFlight = new Map<number, Entry<Result>>();
  private wake: (() => void) | undefined;

  constructor(protected readonly settings: Settings) {}

  abstract flush(): void;
  /** Whether it has input that it has not worked through. */
  protected abstract get busy(): boolean;

  protected settle(entry: Entry<Result>, outcome: Result | string): void {
    entry.outcome ??= outcome;
    this.wake?.();
  }

  protected async take(number: number): Promise<Result> {
    const entry = this.inFlight.get(number);
    if (!entry) {
      const limit = `max_frames is ${this.settings.maxFrames}`;
      const text = `frame ${number} was not sent, was received, or was dropped since ${limit}`;
      throw new Refusal(Outcome.Invalid, text);
    }
    while (entry.outcome === undefined) {
      const wasBusy = this.busy;
      if ((await this.progress()) || wasBusy || this.busy) continue;
      const text = `the codec keeps frame ${number} until it is sent more, or is flushed`;
      throw new Refusal(Outcome.Invalid, text);
    }
    this.inFlight.delete(number);
    if (typeof entry.outcome === "string") throw new Refusal(Outcome.Invalid, entry.outcome);
    return entry.outcome;
  }

  /** Whether any frame is settled in time. */
  private progress(): Promise<boolean> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, STALL_MILLISECONDS, false);
      this.wake = () => {
        clearTimeout(timer);
        resolve(true);
      };
    });
  }
}
