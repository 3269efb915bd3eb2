// Shows the messages of a conversation, with their buttons.

import { attachmentView } from "./attachments.js";
import { hasFailed } from "./conversation.js";
import { copyButton, element, find, iconButton, setChildren } from "./dom.js";
import { Editor } from "./editor.js";
import { markdown } from "./markdown.js";

const focusComposer = () => find("#composer textarea").focus();

class MarkdownView {
  node = element("div", { className: "markdown" });
  #text = "";

  /** Replaces only the blocks that changed, so that the others can be selected during a stream. */
  update(text) {
    if (text === this.#text) return;
    this.#text = text;
    setChildren(this.node, markdown(text), (old, block) => old.isEqualNode(block));
  }
}

/** The buttons that step through the versions of a message. */
class VersionsView {
  #previous = iconButton("previous", "Previous version");
  #count = element("span");
  #next = iconButton("next", "Next version");
  node = element("span", { className: "versions" }, [this.#previous, this.#count, this.#next]);

  update(conversation, message) {
    const versions = conversation.versionsOf(message);
    const index = versions.findIndex((version) => version.id === message.id);
    this.node.hidden = versions.length < 2;
    this.#count.textContent = `${index + 1}/${versions.length}`;
    this.#lead(this.#previous, conversation, versions[index - 1]);
    this.#lead(this.#next, conversation, versions[index + 1]);
  }

  #lead(button, conversation, version) {
    button.disabled = !version || conversation.answer !== null;
    button.onclick = () => {
      conversation.show(version);
      views.get(version.id).node.querySelector(".versions :enabled").focus();
    };
  }
}

class UserMessageView {
  node = element("article", { className: "user", ariaLabel: "Your message" });
  #versions = new VersionsView();
  #editor = null;

  constructor(conversation, message) {
    Object.assign(this, { conversation, message });
    this.parts = [
      element("div", { className: "attachments" }, message.attachments.map(attachmentView)),
      element("p", { className: "bubble", dir: "auto", hidden: !message.text }, [message.text]),
      element("footer", {}, [
        this.#versions.node,
        copyButton("Copy message", () => message.text),
        iconButton("edit", "Edit", () => this.edit()),
      ]),
    ];
    this.node.replaceChildren(...this.parts);
  }

  update() {
    this.#versions.update(this.conversation, this.message);
    if (!this.#editor && Editor.hasDraft(this.message.id)) this.edit();
    this.#editor?.block(this.conversation.answer !== null);
  }

  edit() {
    if (this.#editor) return this.#editor.field.focus();
    const close = () => {
      this.#editor.discard();
      this.#editor = null;
      this.node.replaceChildren(...this.parts);
      focusComposer();
    };
    const onSend = (content) => {
      close();
      this.conversation.send(content, this.message);
    };
    const editor = (this.#editor = new Editor({ onSend, cancel: "Cancel", onCancel: close }));
    editor.form.elements.cancel.hidden = false;
    editor.form.onkeydown = (event) => {
      if (event.key === "Escape" && editor.field.value === this.message.text) close();
    };
    editor.form.ondrop = (event) => {
      if (event.dataTransfer.files.length === 0) return;
      event.preventDefault();
      editor.attach(event.dataTransfer.files);
    };
    this.node.replaceChildren(editor.form);
    editor.open(this.message.id, this.message);
    editor.block(this.conversation.answer !== null);
    editor.field.focus();
  }
}

/** Says how an answer ended, how long it is and how fast it came. */
function summarize({ finish, error, usage, timings }) {
  const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
  const facts = [
    !finish && !error && "Unfinished",
    finish === "stopped" && "Stopped",
    finish === "length" && "Cut off at the limit of the answer or of the context",
    usage && `${number(usage.completion_tokens)} token${usage.completion_tokens === 1 ? "" : "s"}`,
    timings?.predicted_per_second && `${number(timings.predicted_per_second, 1)} tokens/s`,
    usage && `${number(usage.total_tokens)} in context`,
  ];
  return facts.filter(Boolean).join(" · ");
}

class AnswerView {
  #thought = new MarkdownView();
  #label = element("summary");
  #details = element("details", { ontoggle: () => this.update(this.message) }, [
    this.#label,
    this.#thought.node,
  ]);
  #text = new MarkdownView();
  #error = element("p", { className: "error", role: "alert" });
  #copy = copyButton("Copy answer", () => this.message.text);
  #regenerate = iconButton("regenerate", "Regenerate", () => {
    this.conversation.regenerate(this.message);
    focusComposer();
  });
  #versions = new VersionsView();
  #summary = element("span", { className: "summary" });
  node = element("article", { className: "answer", ariaLabel: "Answer" }, [
    this.#details,
    this.#text.node,
    this.#error,
    element("footer", {}, [this.#versions.node, this.#copy, this.#regenerate, this.#summary]),
  ]);

  constructor(conversation) {
    this.conversation = conversation;
  }

  /** Takes the message anew each time, as another tab may be writing it. */
  update(message) {
    this.message = message;
    const isLive = message === this.conversation.answer;
    this.node.ariaBusy = isLive;
    this.#details.hidden = !message.thought;
    this.#label.textContent = isLive && !message.text ? "Thinking…" : "Thoughts";
    if (this.#details.open) this.#thought.update(message.thought);
    this.#text.update(message.text);

    const consequence = hasFailed(message) ? "\nIf you go on, your message above is left out." : "";
    const error = message.error ? message.error + consequence : "";
    if (this.#error.textContent !== error) this.#error.textContent = error;
    this.#error.hidden = !error;
    this.#copy.hidden = !message.text;
    this.#regenerate.disabled = this.conversation.answer !== null;
    this.#versions.update(this.conversation, message);
    this.#summary.textContent = isLive ? "" : summarize(message);
  }
}

/** The views of the messages that are shown, by their ids. */
let views = new Map();

const scroller = find("#scroller");
/** Where the page last scrolled to. Anything above it is the reader's own doing. */
let followedTop = 0;

export function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
  followedTop = scroller.scrollTop;
}

/** Keeps the end in view while `change` adds to it, unless the reader has scrolled away. */
function followingEnd(change) {
  const { scrollHeight, scrollTop, clientHeight } = scroller;
  change();
  if (scrollTop >= followedTop || scrollHeight - scrollTop - clientHeight < 4) scrollToEnd();
  else followedTop = Infinity;
}

export function showConversation(conversation) {
  const { path } = conversation;
  const viewOf = (message) => {
    const known = views.get(message.id);
    if (known?.conversation === conversation) return known;
    return new (message.role === "user" ? UserMessageView : AnswerView)(conversation, message);
  };
  views = new Map(path.map((message) => [message.id, viewOf(message)]));
  followingEnd(() => {
    setChildren(find("#transcript"), [...views.values()].map((view) => view.node));
    for (const message of path) views.get(message.id).update(message);
  });
}

let isFramePending = false;

/** Redraws the growing answer, at most once a frame however fast the tokens come. */
export function showProgress(conversation) {
  if (isFramePending) return;
  isFramePending = true;
  requestAnimationFrame(() => {
    isFramePending = false;
    const { answer } = conversation;
    followingEnd(() => views.get(answer?.id)?.update(answer));
  });
}

export function editLastMessage() {
  [...views.values()].findLast((view) => view instanceof UserMessageView)?.edit();
}
