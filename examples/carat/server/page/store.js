// What the page keeps in the browser. Conversations are in IndexedDB, which has room for files.
// Each message is a record that only one tab ever writes, so tabs cannot undo each other's work.

import { notify } from "./dom.js";

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

function openDatabase() {
  const request = indexedDB.open("carat", 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("conversations", { keyPath: "id" });
    request.result.createObjectStore("messages", { keyPath: ["conversation", "id"] });
  };
  return resultOf(request);
}

let database;

/** Runs one transaction. If storage is full or forbidden it says so, and the chat goes on. */
async function transact(mode, work) {
  try {
    database ??= openDatabase();
    const names = ["conversations", "messages"];
    const transaction = (await database).transaction(names, mode);
    const committed = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    const stores = names.map((name) => transaction.objectStore(name));
    return (await Promise.all([work(...stores), committed]))[0];
  } catch (error) {
    notify(`This browser cannot keep the conversation: ${error?.message || error?.name}`);
    return null;
  }
}

/** An array sorts after every string, so this range holds all messages of one conversation. */
const keysOf = (conversation) => IDBKeyRange.bound([conversation], [conversation, []]);

const tabs = new BroadcastChannel("carat");

/** The listener gets the `id` of a conversation that another tab changed, and `isDeleted`. */
export function onChangeInOtherTab(listener) {
  tabs.onmessage = (event) => listener(event.data);
}

export async function listConversations() {
  const all = await transact("readonly", (conversations) => resultOf(conversations.getAll()));
  return (all ?? []).sort((a, b) => b.updated - a.updated);
}

export async function loadMessages(id) {
  return (await transact("readonly", (_, messages) => resultOf(messages.getAll(keysOf(id))))) ?? [];
}

/** Only a message that comes with a title may begin a conversation, so a deleted one stays so. */
export async function saveMessage(message, title) {
  const id = message.conversation;
  await transact("readwrite", async (conversations, messages) => {
    const known = await resultOf(conversations.get(id));
    if (!known && !title) return;
    conversations.put({ id, title: known?.title ?? title, updated: message.created });
    messages.put(message);
  });
  tabs.postMessage({ id });
}

export async function deleteConversation(id) {
  await transact("readwrite", (conversations, messages) => {
    conversations.delete(id);
    messages.delete(keysOf(id));
  });
  tabs.postMessage({ id, isDeleted: true });
}

/** Small values, as JSON. They are kept in memory instead if the storage is full or forbidden. */
class Values {
  #unsaved = new Map();

  constructor(getStorage) {
    this.getStorage = getStorage;
  }

  get(key) {
    if (this.#unsaved.has(key)) return this.#unsaved.get(key);
    try {
      return JSON.parse(this.getStorage().getItem(`carat.${key}`));
    } catch {
      return null;
    }
  }

  /** Null removes the value. */
  set(key, value) {
    try {
      if (value === null) this.getStorage().removeItem(`carat.${key}`);
      else this.getStorage().setItem(`carat.${key}`, JSON.stringify(value));
      this.#unsaved.delete(key);
    } catch {
      this.#unsaved.set(key, value);
    }
  }
}

export const sharedValues = new Values(() => localStorage);
export const tabValues = new Values(() => sessionStorage);
