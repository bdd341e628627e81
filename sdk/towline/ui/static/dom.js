// Builds elements. A string is always text: nothing on the page is ever parsed as markup.

const handlers = new WeakMap(); // by element, so that one which stays can take those of its replacement

function handle(event) {
  handlers.get(event.currentTarget)?.[event.type]?.(event);
}

function listen(element, byType = {}) {
  handlers.set(element, byType);
  for (const type of Object.keys(byType)) element.addEventListener(type, handle);
}

function fill(element, classes, rest) {
  const given = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(given)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) listen(element, { ...handlers.get(element), [name.slice(2)]: value });
    else if (name === "style") Object.entries(value).forEach((each) => element.style.setProperty(...each));
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes);
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat(Infinity).filter((each) => each);

/** h("td.number", {title: "…"}, "text", child); children that are not truthy are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

export const byKey = (parent, key) => parent.querySelector(`[data-key="${CSS.escape(key)}"]`);

function patch(parent, fresh) {
  const old = [...parent.childNodes];
  fresh.forEach((node, at) => {
    const was = old[at];
    if (!was) parent.append(node);
    else if (was instanceof Text && node instanceof Text && node.data.startsWith(was.data)) was.appendData(node.data.slice(was.length));
    else if (was.cloneNode().isEqualNode(node.cloneNode())) {
      listen(was, handlers.get(node));
      patch(was, [...node.childNodes]);
    } else was.replaceWith(node);
  });
  old.slice(fresh.length).forEach((node) => node.remove());
}

/**
 * Makes the children of `parent` look like these new ones. What is unchanged stays, with any selection in it, and
 * the focus follows its `data-key`.
 */
export function show(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const focused = document.activeElement;
  patch(parent, present(children).map((each) => (each instanceof Node ? each : new Text(each))));
  if (key && focused !== document.activeElement) byKey(parent, key)?.focus({ preventScroll: true });
}
