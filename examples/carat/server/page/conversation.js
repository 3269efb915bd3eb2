// A conversation is a tree of messages. Editing a message or regenerating an answer adds a sibling,
// which the page calls a version, so nothing is ever overwritten. One path of the tree is shown.
//
// Every message has an `id`, its `conversation`, its `parent`'s id, the time when it was `created`,
// a `role` and a `text`. The user's have `attachments`, as data URLs. An answer has a `thought`,
// and in the end a `finish` reason with the server's `usage` and `timings`, or an `error`.

import { streamChat } from "./api.js";
import { loadMessages, saveMessage } from "./store.js";

/** A reload in the middle of an answer loses at most this many milliseconds of it. */
const SAVE_INTERVAL = 500;

/** `crypto.randomUUID` is missing on a page that comes from another machine without TLS. */
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export const hasFailed = (message) => Boolean(message?.error && !message.text);

export class Conversation {
  /** The answer that this tab is receiving, if any. */
  answer = null;

  #messages = new Map();
  #ownIds = new Set(); // of the messages that this tab wrote, whose stored copies may lag behind
  #last = null;
  #stopper = null;

  /** `onChange` is told when the path changes, and `onProgress` when only the answer grows. */
  constructor(id, { onChange, onProgress }) {
    Object.assign(this, { id, onChange, onProgress });
  }

  /** Takes in the stored messages, which another tab may have added to. */
  async load() {
    for (const message of await loadMessages(this.id)) {
      if (!this.#ownIds.has(message.id)) this.#messages.set(message.id, message);
    }
    this.show(this.answer ?? this.#last);
  }

  clear() {
    this.stop();
    this.#messages.clear();
    this.show(null);
  }

  /** The messages that are shown, from the first to the last. */
  get path() {
    const path = [];
    for (let at = this.#last; at; at = this.#messages.get(at.parent)) path.push(at);
    return path.reverse();
  }

  versionsOf(message) {
    return this.#byAge((other) => other.parent === message.parent);
  }

  /** Shows the path through this message that was added to last. */
  show(message) {
    const below = new Set([message?.id ?? null]);
    this.#last = null;
    for (const other of this.#byAge()) {
      if (!below.has(other.id) && !below.has(other.parent)) continue;
      below.add(other.id);
      this.#last = other;
    }
    this.onChange(this);
  }

  /** Adds the user's message, at the end unless it is a new version of `original`, and answers. */
  send({ text, attachments }, original = null) {
    const parent = original ? original.parent : (this.#last?.id ?? null);
    const message = this.#add({ parent, role: "user", text, attachments });
    const title = [...text.trim().slice(0, 200)].slice(0, 80).join("") || "Attachment";
    saveMessage(message, title).then(() => this.onChange(this));
    return this.#respond(message.id);
  }

  regenerate(answer) {
    return this.#respond(answer.parent);
  }

  stop() {
    this.#stopper?.abort();
  }

  #byAge(isWanted = () => true) {
    return [...this.#messages.values()].filter(isWanted).sort((a, b) => a.created - b.created);
  }

  #add(fields) {
    // A message is younger than its parent even if the clock was set back.
    const created = Math.max(Date.now(), (this.#byAge().at(-1)?.created ?? 0) + 1);
    const message = { id: newId(), conversation: this.id, created, ...fields };
    this.#messages.set(message.id, message);
    this.#ownIds.add(message.id);
    return (this.#last = message);
  }

  /** A message that got only an error is left out, or it could make every later request fail. */
  #history() {
    return this.path.filter((message, index, path) => {
      return message.role === "user" ? !hasFailed(path[index + 1]) : message.text !== "";
    });
  }

  async #respond(parent) {
    const answer = (this.answer = this.#add({ parent, role: "assistant", text: "", thought: "" }));
    const { signal } = (this.#stopper = new AbortController());
    this.onChange(this);
    saveMessage(answer);
    const saver = setInterval(() => saveMessage(answer), SAVE_INTERVAL);
    try {
      for await (const { choices, usage, timings } of streamChat(this.#history(), signal)) {
        answer.text += choices[0]?.delta.content ?? "";
        answer.thought += choices[0]?.delta.reasoning_content ?? "";
        answer.finish ??= choices[0]?.finish_reason;
        answer.usage = usage ?? answer.usage;
        answer.timings = timings ?? answer.timings;
        this.onProgress(this);
      }
    } catch (error) {
      if (signal.aborted) answer.finish = "stopped";
      else answer.error = error.message;
    }
    clearInterval(saver);
    await saveMessage(answer);
    this.answer = null;
    this.onChange(this);
  }
}
