// Between a video's luma and chroma, and an image's red, green and blue. Chromium's own conversion
// changes the gamut and is off by up to 4% in BT.709's blue, and its encoders label some streams
// with another matrix than they use. A software GPU would run kernels slower than these loops.

import type { Batch } from "./batch";
import { type Bytes, Outcome, Refusal, roundUp } from "./protocol";

/** How much of luma is red, and how much blue. */
const WEIGHTS: Partial<Record<VideoMatrixCoefficients, [number, number]>> = {
  bt709: [0.2126, 0.0722],
  bt470bg: [0.299, 0.114],
  smpte170m: [0.299, 0.114],
};

/** The bytes from one chroma sample to the next, and how often it is halved along x and y. */
const PLANAR: Partial<Record<VideoPixelFormat, GPUTriple>> = {
  I420: [1, 1, 1],
  I422: [1, 1, 0],
  I444: [1, 0, 0],
  NV12: [2, 1, 1],
};

export interface Colors {
  matrix: VideoMatrixCoefficients;
  fullRange: boolean;
}

/** Every codec can have these, and a stream without a label is taken for them. */
export const USUAL_COLORS = {
  matrix: "smpte170m",
  fullRange: false,
  primaries: "bt709",
  transfer: "bt709",
} as const;

// Chromium neither reads VP9's label, nor writes the right one. In a key frame of 8 bits, this byte
// begins with three bits for the matrix and one for the range.
const VP9_COLOR_BYTE = 4;
const VP9_MATRICES: Record<number, string> = { 2: "bt709", 5: "bt2020-ncl", 7: "rgb" };

export function colorsOfVp9(keyFrame: Bytes): Colors {
  const fields = keyFrame[VP9_COLOR_BYTE] ?? 0;
  const matrix = (VP9_MATRICES[fields >> 5] ?? USUAL_COLORS.matrix) as VideoMatrixCoefficients;
  return { matrix, fullRange: (fields & 0x10) !== 0 };
}

export function labelVp9AsUsual(keyFrame: Bytes): void {
  const bt601 = 1;
  keyFrame[VP9_COLOR_BYTE] = (bt601 << 5) | ((keyFrame[VP9_COLOR_BYTE] ?? 0) & 0x0f);
}

// The arithmetic is in integers, with this many bits after the point.
const BITS = 14;
const HALF = 1 << (BITS - 1);
const fixed = (value: number): number => Math.round(value * 2 ** BITS);

function byteOf(value: number): number {
  const whole = value >> BITS;
  return whole < 0 ? 0 : whole > 255 ? 255 : whole;
}

/** Neither `planes` nor `pixels` has padding. */
function toPixels(
  planes: Bytes,
  [step, alongX, alongY]: GPUTriple,
  { matrix, fullRange }: Colors,
  width: number,
  pixels: Int32Array,
): void {
  const [red, blue] = WEIGHTS[matrix] ?? [];
  if (!red || !blue) throw new Refusal(Outcome.Unsupported, `the stream has the matrix ${matrix}`);
  const green = 1 - red - blue;
  const scale = fullRange ? 2 : (2 * 255) / 224;
  const [redV, blueU] = [fixed(scale * (1 - red)), fixed(scale * (1 - blue))];
  const [greenV, greenU] = [Math.round((redV * red) / green), Math.round((blueU * blue) / green)];
  const gain = fixed(fullRange ? 1 : 255 / 219);
  const offset = HALF - (fullRange ? 0 : 16 * gain);

  const height = pixels.length / width;
  const stride = ((width + alongX) >> alongX) * step;
  const toV = step === 1 ? stride * ((height + alongY) >> alongY) : 1;
  for (let y = 0, at = 0; y < height; y++) {
    const row = pixels.length + (y >> alongY) * stride;
    for (let x = 0; x < width; x++, at++) {
      const chroma = row + (x >> alongX) * step;
      const u = (planes[chroma] ?? 0) - 128;
      const v = (planes[chroma + toV] ?? 0) - 128;
      const luma = (planes[at] ?? 0) * gain + offset;
      pixels[at] =
        byteOf(luma + redV * v) |
        (byteOf(luma - greenU * u - greenV * v) << 8) |
        (byteOf(luma + blueU * u) << 16) |
        (255 << 24);
    }
  }
}

/** To I420, with the usual colours. `pitch` pixels lead from one row to the next. */
function toPlanes(pixels: Int32Array, pitch: number, width: number, height: number): Bytes {
  const [columns, rows] = [(width + 1) >> 1, (height + 1) >> 1];
  const planes = new Uint8Array(width * height + 2 * columns * rows);
  const weigh = (red: number, green: number, blue: number, scale: number): GPUTriple => [
    fixed((red * scale) / 255),
    fixed((green * scale) / 255),
    fixed((blue * scale) / 255),
  ];
  const [yr, yg, yb] = weigh(0.299, 0.587, 0.114, 219);
  for (let y = 0, at = 0; y < height; y++) {
    for (let x = 0; x < width; x++, at++) {
      const pixel = pixels[y * pitch + x] ?? 0;
      const luma = yr * (pixel & 255) + yg * ((pixel >> 8) & 255) + yb * ((pixel >> 16) & 255);
      planes[at] = 16 + ((luma + HALF) >> BITS);
    }
  }

  const [ur, ug, ub] = weigh(-0.299, -0.587, 0.886, 224 / 1.772 / 4);
  const [vr, vg, vb] = weigh(0.701, -0.587, -0.114, 224 / 1.402 / 4);
  for (let y = 0, at = width * height; y < height; y += 2) {
    const below = y + 1 < height ? pitch : 0;
    for (let x = 0; x < width; x += 2, at++) {
      const first = y * pitch + x;
      const beside = x + 1 < width ? 1 : 0;
      const a = pixels[first] ?? 0;
      const b = pixels[first + beside] ?? 0;
      const c = pixels[first + below] ?? 0;
      const d = pixels[first + below + beside] ?? 0;
      const redAndBlue = (a & 0xff00ff) + (b & 0xff00ff) + (c & 0xff00ff) + (d & 0xff00ff);
      const red = redAndBlue & 0xffff;
      const green = ((a & 0xff00) + (b & 0xff00) + (c & 0xff00) + (d & 0xff00)) >> 8;
      const blue = redAndBlue >> 16;
      planes[at] = 128 + ((ur * red + ug * green + ub * blue + HALF) >> BITS);
      planes[at + columns * rows] = 128 + ((vr * red + vg * green + vb * blue + HALF) >> BITS);
    }
  }
  return planes;
}

export class FrameWriter {
  private readonly planes: Bytes;
  private readonly pixels: Bytes;

  constructor(
    private readonly batch: Batch,
    { width, height }: { width: number; height: number },
  ) {
    this.planes = new Uint8Array(3 * width * height);
    this.pixels = new Uint8Array(4 * width * height);
  }

  async write(frame: VideoFrame, colors: Colors, texture: GPUTexture): Promise<void> {
    const size: GPUTriple = [texture.width, texture.height, 1];
    const chroma = frame.format && PLANAR[frame.format];
    if (!chroma) {
      // It has been converted already, or has more than 8 bits.
      this.batch.queue.copyExternalImageToTexture({ source: frame }, { texture }, size);
      return;
    }
    await frame.copyTo(this.planes);
    toPixels(this.planes, chroma, colors, texture.width, new Int32Array(this.pixels.buffer));
    const bytesPerRow = 4 * texture.width;
    this.batch.queue.writeTexture({ texture }, this.pixels, { bytesPerRow }, size);
  }
}

export function readFrame(
  batch: Batch,
  texture: GPUTexture,
  timestamp: number,
): Promise<VideoFrame> {
  const { width, height } = texture;
  const bytesPerRow = roundUp(4 * width, 256);
  const shape = { format: "I420", codedWidth: width, codedHeight: height, timestamp } as const;
  const reading = batch.read(
    bytesPerRow * height,
    (buffer) =>
      batch.encoder.copyTextureToBuffer({ texture }, { buffer, bytesPerRow }, [width, height, 1]),
    ({ buffer }) => {
      const planes = toPlanes(new Int32Array(buffer), bytesPerRow / 4, width, height);
      return new VideoFrame(planes, { ...shape, colorSpace: USUAL_COLORS });
    },
  );
  batch.submit();
  return reading;
}
