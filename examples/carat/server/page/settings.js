// The settings and their two dialogs. A setting is the text of the form's field of the same name,
// and an empty one leaves the choice to the server.

import { find } from "./dom.js";
import { sharedValues } from "./store.js";

export const getSettings = () => sharedValues.get("settings") ?? {};

function change(name, value) {
  sharedValues.set("settings", { ...getSettings(), [name]: value });
  applyTheme();
}

function applyTheme() {
  document.documentElement.dataset.theme = getSettings().theme ?? "";
}

export function setUpSettings() {
  const form = find("#settings form");
  find("#open-settings").onclick = () => {
    const settings = getSettings();
    for (const field of form.querySelectorAll("[name]")) field.value = settings[field.name] ?? "";
    find("#settings").showModal();
  };
  form.oninput = ({ target }) => {
    if (target.validity.valid) change(target.name, target.value);
  };
  addEventListener("storage", applyTheme);
  applyTheme();
}

/** Asks for the API key, and returns whether one was given. */
export async function askForKey() {
  const dialog = find("#key");
  const field = dialog.querySelector("input");
  if (!dialog.open) {
    dialog.querySelector(".error").hidden = !getSettings().key;
    dialog.returnValue = field.value = "";
    dialog.showModal();
  }
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue) change("key", field.value);
  return Boolean(dialog.returnValue);
}
