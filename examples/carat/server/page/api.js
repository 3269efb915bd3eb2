// The page's requests, which use the same routes as any other client.

import { isAudio } from "./attachments.js";
import { askForKey, getSettings } from "./settings.js";

/** Takes the `error` member of a response or of a stream's event. */
function serverError({ message, code }) {
  const advice = code === "context_length_exceeded" ? " Start a new chat, or shorten this one." : "";
  return new Error(`The server says: ${message}.${advice}`);
}

function authorization() {
  const key = getSettings().key?.trim();
  // A header is a string of bytes.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  return key ? { Authorization: `Bearer ${bytes}` } : {};
}

async function request(path, options = {}) {
  let response;
  do {
    const headers = { "Content-Type": "application/json", ...authorization() };
    response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached. Is it still running?");
    });
  } while (response.status === 401 && (await askForKey()));
  if (response.ok) return response;

  // A proxy's error need not be JSON.
  const body = await response.json().catch(() => null);
  if (body?.error?.message) throw serverError(body.error);
  throw new Error(`The server answered with status ${response.status}.`);
}

/** Yields the JSON of each server-sent event. */
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection was lost before the answer was complete.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      yield JSON.parse(data);
    }
  }
}

/** Images go before the text and recordings after it, where the model was trained to find them. */
function toApiMessage({ role, text, attachments = [] }) {
  if (attachments.length === 0) return { role, content: text };
  const image = (url) => ({ type: "image_url", image_url: { url } });
  const clip = (data) => ({ type: "input_audio", input_audio: { data } });
  const images = attachments.filter((url) => !isAudio(url)).map(image);
  return { role, content: [...images, { type: "text", text }, ...attachments.filter(isAudio).map(clip)] };
}

function chatBody(history) {
  const settings = getSettings();
  const messages = history.map(toApiMessage);
  if (settings.system?.trim()) messages.unshift({ role: "system", content: settings.system });
  const body = { messages, stream: true, stream_options: { include_usage: true } };
  if (settings.reasoning_effort) body.reasoning_effort = settings.reasoning_effort;
  for (const name of ["max_tokens", "temperature", "top_p", "top_k", "image_tokens"]) {
    if (settings[name]) body[name] = Number(settings[name]);
  }
  return JSON.stringify(body);
}

/** Yields the chunks of a streamed chat completion. */
export async function* streamChat(history, signal) {
  const options = { method: "POST", body: chatBody(history), signal };
  for await (const chunk of eventsOf(await request("v1/chat/completions", options))) {
    if (chunk.error) throw serverError(chunk.error);
    yield chunk;
  }
}

/** Returns the server's `model`, `backend` and `context`, once it has accepted the API key. */
export async function describeServer() {
  await request("v1/models");
  return (await request("health")).json();
}
