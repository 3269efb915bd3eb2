// Joins the parts of the page. The address's fragment is the id of the conversation that is shown.

import { describeServer } from "./api.js";
import { Conversation, newId } from "./conversation.js";
import { element, find, iconButton, notify, setChildren } from "./dom.js";
import { Editor } from "./editor.js";
import { setUpSettings } from "./settings.js";
import { deleteConversation, listConversations, onChangeInOtherTab } from "./store.js";
import { editLastMessage, scrollToEnd, showConversation, showProgress } from "./transcript.js";

/** The conversation that is shown, and any others that are still receiving an answer. */
const active = new Map();
let current;

const composer = new Editor({
  onSend(content) {
    if (!location.hash) history.replaceState(null, "", `#${current.id}`);
    composer.open(current.id);
    composer.field.focus();
    notify("");
    current.send(content);
    scrollToEnd();
  },
  cancel: "Stop",
  onCancel(event) {
    if (event.detail > 1) return; // the second half of a double click on Send
    current.stop();
    composer.field.focus();
  },
});

function onChange(conversation) {
  showList();
  if (conversation !== current) return;
  const isAnswering = current.answer !== null;
  showConversation(current);
  composer.block(isAnswering);
  composer.form.elements.cancel.hidden = !isAnswering;
  composer.form.elements.send.hidden = isAnswering;
  // A screen reader reads this out, where the stream itself would be too restless.
  const status = isAnswering ? "Answering…" : (current.path.at(-1)?.text ?? "");
  if (find("#status").textContent !== status) find("#status").textContent = status;
}

function onProgress(conversation) {
  if (conversation === current) showProgress(current);
}

async function openConversation() {
  const named = location.hash.slice(1);
  const id = named || newId();
  current = active.get(id) ?? new Conversation(id, { onChange, onProgress });
  for (const other of active.values()) if (!other.answer) active.delete(other.id);
  active.set(id, current);
  composer.open(named || "new");
  composer.block(true); // until the messages are here
  find("#sidebar").togglePopover(false);
  if (!matchMedia("(pointer: coarse)").matches) composer.field.focus();
  await current.load();
  scrollToEnd();
}

function beginNewChat() {
  if (location.hash) history.pushState(null, "", location.pathname);
  openConversation();
}

async function remove({ id, title }) {
  if (!confirm(`Delete “${title}”?`)) return;
  active.get(id)?.clear();
  await deleteConversation(id);
  if (id === current.id) beginNewChat();
  else showList();
}

async function showList() {
  const all = await listConversations();
  const items = all.map((entry) => {
    const link = element("a", { href: `#${entry.id}`, dir: "auto" }, [entry.title]);
    link.onclick = () => void find("#sidebar").togglePopover(false);
    if (entry.id === current.id) link.ariaCurrent = "page";
    return element("li", {}, [link, iconButton("delete", "Delete", () => remove(entry))]);
  });
  setChildren(find("#conversations"), items, (old, item) => old.isEqualNode(item));
  const title = all.find((entry) => entry.id === current.id)?.title;
  document.title = title ? `${title} · carat` : "carat";
}

function onKey(event) {
  if (find("dialog[open], :popover-open") || event.isComposing) return;
  if (event.key === "Escape") current.stop();
  else if (event.key.toLowerCase() === "o" && event.shiftKey && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    beginNewChat();
  } else if (event.key === "ArrowUp" && event.target === composer.field && !composer.field.value) {
    event.preventDefault();
    editLastMessage();
  }
}

/** Files may be dropped anywhere. Text is left to the browser. */
function onDrag(event) {
  if (event.defaultPrevented || !event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  if (event.type === "drop") composer.attach(event.dataTransfer.files);
}

setUpSettings();
find("#composer").append(composer.form);
find("#new-chat").onclick = beginNewChat;
find("#notice button").onclick = () => notify("");
addEventListener("hashchange", openConversation);
addEventListener("keydown", onKey);
addEventListener("dragover", onDrag);
addEventListener("drop", onDrag);
addEventListener("unhandledrejection", (event) => notify(event.reason.message));
onChangeInOtherTab(({ id, isDeleted }) => {
  if (isDeleted) active.get(id)?.clear();
  else active.get(id)?.load();
  showList();
});
openConversation();

const server = await describeServer().catch((error) => notify(error.message));
if (server) {
  find("#model").textContent = server.model;
  const context = server.context.toLocaleString("en");
  find("#backend").textContent = `${server.backend} · context of ${context} tokens`;
}
