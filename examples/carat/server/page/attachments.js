// The images and recordings that go with a message. Each is a data URL, whose type tells which.

import { element } from "./dom.js";

const SERVER_IMAGES = /^image\/(jpeg|png|webp|gif)$/;
const SERVER_AUDIO = /^audio\/(x-)?(wav|flac|mpeg|mp3|ogg)$/;
/** The largest token budget covers 1,120 × 48 × 48 pixels, so the model sees no more than this. */
const MAX_PIXELS = 3_000_000;
/** In base64, this leaves some of the server's 64 MiB for the rest of a conversation. */
const MAX_AUDIO_MIB = 40;
const SAMPLE_RATE = 16_000;

export const isAudio = (url) => url.startsWith("data:audio/");

export function attachmentView(src) {
  if (isAudio(src)) return element("audio", { src, controls: true, ariaLabel: "An attached recording" });
  return element("img", { src, alt: "An attached image" });
}

function toDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** Every request repeats the images, so large ones are scaled down. Other formats become JPEG. */
async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image or a recording that this browser can read.`);
  });
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (bitmap.width * bitmap.height)));
  if (scale === 1 && SERVER_IMAGES.test(file.type)) return toDataUrl(file);

  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const context = element("canvas", { width, height }).getContext("2d");
  context.fillStyle = "white"; // behind transparent pixels, as on the server
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  return context.canvas.toDataURL("image/jpeg", 0.95);
}

/** Averages the channels of an AudioBuffer, as the server would, into a WAV of 16 bits. */
function toWav(sound) {
  const channels = Array.from({ length: sound.numberOfChannels }, (_, at) => sound.getChannelData(at));
  const samples = new Int16Array(sound.length).map((_, at) => {
    const mean = channels.reduce((sum, channel) => sum + channel[at], 0) / channels.length;
    return Math.round(32767 * Math.max(-1, Math.min(1, mean)));
  });
  const [long, short] = [Uint32Array, Uint16Array].map((type) => type.of.bind(type));
  const size = samples.byteLength;
  // The format is integer PCM in one channel, with two bytes for each sample.
  const format = [short(1, 1), long(SAMPLE_RATE, 2 * SAMPLE_RATE), short(2, 16)];
  const parts = ["RIFF", long(36 + size), "WAVEfmt ", long(16), ...format, "data", long(size), samples];
  return new Blob(parts, { type: "audio/wav" });
}

/** Formats that the server lacks, such as a phone's M4A, become WAV. */
async function readAudio(file) {
  const checked = (blob) => {
    if (blob.size <= MAX_AUDIO_MIB << 20) return blob;
    const form = blob === file ? "" : " as WAV";
    throw new Error(`${file.name} is over the limit of ${MAX_AUDIO_MIB} MiB${form}. Try it as MP3.`);
  };
  if (file.size === 0) throw new Error(`${file.name} is empty.`);
  if (SERVER_AUDIO.test(file.type)) return toDataUrl(checked(file));

  const decoder = new OfflineAudioContext(1, 1, SAMPLE_RATE);
  const sound = await decoder.decodeAudioData(await checked(file).arrayBuffer()).catch(() => {
    const command = "ffmpeg -i FILE -ar 16000 -ac 1 clip.wav";
    throw new Error(`This browser cannot read ${file.name}. Convert it with: ${command}`);
  });
  return toDataUrl(checked(toWav(sound)));
}

/** Rejects with an error that names the file. Browsers take every WebM file for a video. */
export function readAttachment(file) {
  return /^(audio\/|video\/webm)/.test(file.type) ? readAudio(file) : readImage(file);
}
