// The protocol of docs/agent-protocol.md. backends/attached/protocol.h has the same numbers.

const PROTOCOL = "acceld-agent-1";

export enum Request {
  CreateBuffer = 1,
  CreateImage,
  Compile,
  CreateKernel,
  Destroy,
  Write,
  Read,
  Copy,
  Clear,
  Launch,
  WriteTexels,
  CopyTexels,
  Signal,
  CreateCodec,
  SendPacket,
  ReceiveFrame,
  SendFrame,
  ReceivePacket,
  Flush,
}

export enum Outcome {
  Done,
  NoMemory,
  Invalid,
  Unsupported,
  Lost,
}

export enum Slot {
  Uniform,
  ReadOnly,
  Storage,
  Sampled,
  ReadImage,
  WrittenImage,
  StorageImage,
  Sampler,
  Value,
}

export type Bytes = Uint8Array<ArrayBuffer>;

/** Fails one request. Any other error loses the device. */
export class Refusal extends Error {
  constructor(
    readonly outcome: Outcome,
    message: string,
  ) {
    super(message);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** `secret` is "token-" or "channel-", and then what the daemon has given. */
export function connect(secret: string): WebSocket {
  const url = `${location.origin.replace("http", "ws")}/agent`;
  const socket = new WebSocket(url, [PROTOCOL, secret]);
  socket.binaryType = "arraybuffer";
  return socket;
}

export class Fields {
  private readonly view: DataView;
  private at = 0;

  constructor(private readonly data: Bytes) {
    this.view = new DataView(data.buffer, data.byteOffset, data.length);
  }

  get ended(): boolean {
    return this.at >= this.data.length;
  }

  number(): number {
    let number = 0;
    // A shift would end at 32 bits.
    for (let scale = 1; ; scale *= 0x80) {
      const byte = this.view.getUint8(this.at++);
      number += (byte & 0x7f) * scale;
      if (byte < 0x80) return number;
    }
  }

  flag(): boolean {
    return this.number() !== 0;
  }

  real(): number {
    this.at += 8;
    return this.view.getFloat64(this.at - 8, true);
  }

  triple(): [number, number, number] {
    return [this.number(), this.number(), this.number()];
  }

  bytes(): Bytes {
    const size = this.number();
    this.at += size;
    return this.data.subarray(this.at - size, this.at);
  }

  text(): string {
    return new TextDecoder().decode(this.bytes());
  }
}

/** A message to the worker: some numbers, and then bytes or text. */
export function pack(numbers: number[], rest: Uint8Array | string = ""): Bytes {
  const bytes = typeof rest === "string" ? new TextEncoder().encode(rest) : rest;
  const message = new Uint8Array(8 * numbers.length + bytes.length);
  const view = new DataView(message.buffer);
  for (const [i, number] of numbers.entries()) view.setBigUint64(8 * i, BigInt(number), true);
  message.set(bytes, 8 * numbers.length);
  return message;
}

export function roundUp(value: number, multiple: number): number {
  return Math.ceil(value / multiple) * multiple;
}

export function areEqual(first: Uint8Array, second: Uint8Array): boolean {
  if (first.length !== second.length) return false;
  for (let i = 0; i < first.length; i++) {
    if (first[i] !== second[i]) return false;
  }
  return true;
}
