// Helpers for building the page. A string only ever becomes a text node.

export const find = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

/** Gives `parent` these children. Those that it already has keep their focus and selection. */
export function setChildren(parent, children, isSame = (old, child) => old === child) {
  const before = [...parent.childNodes];
  children.forEach((child, index) => {
    if (!before[index]) parent.append(child);
    else if (!isSame(before[index], child)) before[index].replaceWith(child);
  });
  for (const old of before.slice(children.length)) old.remove();
}

function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  use.setAttribute("href", `#icon-${name}`);
  svg.append(use);
  return svg;
}

export function iconButton(name, label, onclick) {
  const properties = { type: "button", className: "icon", title: label, ariaLabel: label, onclick };
  return element("button", properties, [icon(name)]);
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that comes from another machine without TLS has only the older interface.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  document.execCommand("copy");
}

export function copyButton(label, getText) {
  const button = iconButton("copy", label, async () => {
    await copy(getText());
    button.replaceChildren(icon("done"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return button;
}

/** Shows a problem that belongs to no message. An empty text removes it. */
export function notify(text) {
  find("#notice span").textContent = text;
  find("#notice").hidden = !text;
}
