// Building elements. Strings become text nodes, and nothing here parses HTML, so users' text stays text.

export const byId = (id) => document.getElementById(id);

/** `element("p.note", {title: "…"}, "text", child)`. Children and attributes that are null or false are left out. */
export function element(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) if (isGiven(value)) node.setAttribute(name, value);
  node.append(...parts.flat().filter(isGiven));
  return node;
}

/** Give a node these children, changing only what differs, so that focus, scrolling and clicks survive. */
export function fill(parent, ...parts) {
  const wanted = [...element("div", parts.flat()).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (!present.isEqualNode(node)) patch(present, node);
  });
}

/** Call `action(value)` on a click within an element that has the attribute `data-NAME`. */
export function onPress(name, action) {
  document.addEventListener("click", (event) => {
    const pressed = event.target.closest(`[data-${name}]`);
    if (pressed) action(pressed.dataset[name]);
  });
}

function patch(present, wanted) {
  if (wanted.nodeType === Node.TEXT_NODE) {
    present.data = wanted.data;
    return;
  }
  for (const name of present.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) present.setAttribute(name, value);
  fill(present, ...wanted.childNodes);
}

function isGiven(value) {
  return value !== null && value !== undefined && value !== false;
}
