// The box in which a message is written or edited, with its images.

import { element, find, iconButton, notify } from "./dom.js";
import { tabValues } from "./store.js";

const SERVER_FORMATS = ["image/jpeg", "image/png", "image/webp", "image/gif"];
/** The largest token budget covers 1,120 × 48 × 48 pixels, so the model sees no more than this. */
const MAX_PIXELS = 3_000_000;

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
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (bitmap.width * bitmap.height)));
  if (scale === 1 && SERVER_FORMATS.includes(file.type)) return toDataUrl(file);

  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const context = element("canvas", { width, height }).getContext("2d");
  context.fillStyle = "white"; // behind transparent pixels, as on the server
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  return context.canvas.toDataURL("image/jpeg", 0.95);
}

export const thumbnail = (src) => element("img", { src, alt: "An attached image" });

/** What is written is a draft, which is kept under a name until it is sent or discarded. */
export class Editor {
  form = find("#editor").content.firstElementChild.cloneNode(true);
  field = this.form.querySelector("textarea");

  #name = "";
  #images = [];
  #filesBeingRead = 0;
  #isBlocked = false;

  static hasDraft(name) {
    return tabValues.get(`${name}.text`) !== null;
  }

  /** `onCancel` belongs to the second button, which has the label `cancel`. */
  constructor({ onSend, cancel, onCancel }) {
    const { form, field } = this;
    form.onsubmit = (event) => {
      event.preventDefault();
      if (form.elements.send.disabled) return;
      const content = { text: field.value, images: this.#images };
      this.discard();
      onSend(content);
    };
    Object.assign(form.elements.cancel, { textContent: cancel, onclick: onCancel });

    field.oninput = () => {
      tabValues.set(`${this.#name}.text`, field.value);
      this.#update();
    };
    field.onkeydown = (event) => {
      // A phone has no Shift-Enter, and an input method uses Enter to choose a word.
      const isTouch = matchMedia("(pointer: coarse)").matches;
      const isComposing = event.isComposing || event.keyCode === 229;
      if (event.key !== "Enter" || event.shiftKey || isComposing) return;
      if (isTouch && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      form.requestSubmit();
    };
    field.onpaste = (event) => {
      // Word processors and spreadsheets offer a picture of the text beside the text.
      const { files, types } = event.clipboardData;
      if (files.length === 0 || (types.includes("text/html") && types.includes("text/plain"))) return;
      event.preventDefault();
      this.attach(files);
    };

    const picker = form.querySelector("input");
    form.elements.attach.onclick = () => picker.click();
    picker.onchange = () => {
      this.attach(picker.files);
      picker.value = "";
    };
  }

  /** Shows the draft of this name, or else the given content. */
  open(name, { text = "", images = [] } = {}) {
    this.#name = name;
    this.field.value = tabValues.get(`${name}.text`) ?? text;
    this.#showImages(tabValues.get(`${name}.images`) ?? images);
  }

  discard() {
    tabValues.set(`${this.#name}.text`, null);
    tabValues.set(`${this.#name}.images`, null);
    this.open(this.#name);
  }

  /** A blocked editor takes text, but does not send it. */
  block(isBlocked) {
    this.#isBlocked = isBlocked;
    this.#update();
  }

  async attach([...files]) {
    notify("");
    this.#filesBeingRead += files.length;
    this.#update();
    for (const file of files) {
      const image = await readImage(file).catch(() => null);
      this.#filesBeingRead--;
      if (!image) notify(`${file.name} is not an image that this browser can read.`);
      this.#setImages(image ? [...this.#images, image] : this.#images);
    }
  }

  #setImages(images) {
    tabValues.set(`${this.#name}.images`, images);
    this.#showImages(images);
    this.field.focus();
  }

  #showImages(images) {
    this.#images = images;
    const tiles = images.map((image, index) => {
      const remove = () => this.#setImages(images.toSpliced(index, 1));
      return element("div", {}, [thumbnail(image), iconButton("close", "Remove image", remove)]);
    });
    this.form.querySelector(".images").replaceChildren(...tiles);
    this.#update();
  }

  #update() {
    const isEmpty = this.field.value.trim() === "" && this.#images.length === 0;
    this.form.elements.send.disabled = isEmpty || this.#isBlocked || this.#filesBeingRead > 0;
    this.field.style.height = "auto";
    if (this.field.isConnected) this.field.style.height = `${this.field.scrollHeight}px`;
  }
}
