// The box in which a message is written or edited, with its attachments.

import { attachmentView, isAudio, readAttachment } from "./attachments.js";
import { element, find, iconButton, notify } from "./dom.js";
import { tabValues } from "./store.js";

/** What is written is a draft, which is kept under a name until it is sent or discarded. */
export class Editor {
  form = find("#editor").content.firstElementChild.cloneNode(true);
  field = this.form.querySelector("textarea");

  #name = "";
  #attachments = [];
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
      const content = { text: field.value, attachments: this.#attachments };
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
  open(name, { text = "", attachments = [] } = {}) {
    this.#name = name;
    this.field.value = tabValues.get(`${name}.text`) ?? text;
    this.#showAttachments(tabValues.get(`${name}.attachments`) ?? attachments);
  }

  discard() {
    tabValues.set(`${this.#name}.text`, null);
    tabValues.set(`${this.#name}.attachments`, null);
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
      const url = await readAttachment(file).catch((error) => notify(error.message));
      this.#filesBeingRead--;
      this.#setAttachments(url ? [...this.#attachments, url] : this.#attachments);
    }
  }

  #setAttachments(attachments) {
    tabValues.set(`${this.#name}.attachments`, attachments);
    this.#showAttachments(attachments);
    this.field.focus();
  }

  #showAttachments(attachments) {
    this.#attachments = attachments;
    const tiles = attachments.map((url, index) => {
      const remove = () => this.#setAttachments(attachments.toSpliced(index, 1));
      const label = isAudio(url) ? "Remove recording" : "Remove image";
      return element("div", {}, [attachmentView(url), iconButton("close", label, remove)]);
    });
    this.form.querySelector(".attachments").replaceChildren(...tiles);
    this.#update();
  }

  #update() {
    const isEmpty = this.field.value.trim() === "" && this.#attachments.length === 0;
    this.form.elements.send.disabled = isEmpty || this.#isBlocked || this.#filesBeingRead > 0;
    this.field.style.height = "auto";
    if (this.field.isConnected) this.field.style.height = `${this.field.scrollHeight}px`;
  }
}
