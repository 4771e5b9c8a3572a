// What the portal's pages do in the browser. All HTML comes from the server, already escaped;
// this file only moves it into place, and puts any other text in as text.
"use strict";

document.documentElement.dataset.scheme = remembered("kbind-scheme") ?? "";

/**
 * Reads or sets a preference. Storage may be switched off.
 * @param {string} key
 * @param {string} [value]
 */
function remembered(key, value) {
  try {
    if (value) localStorage.setItem(key, value);
    return localStorage.getItem(key);
  } catch {
    return null;
  }
}

/**
 * @param {string} selector
 * @param {ParentNode} [root]
 * @returns {HTMLElement[]}
 */
function all(selector, root = document) {
  return [...root.querySelectorAll(selector)].filter((found) => found instanceof HTMLElement);
}

let toastTimer = 0;

/** @param {unknown} message */
function toast(message) {
  const [box] = all("#toast");
  box.textContent = message instanceof Error ? message.message : String(message);
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => box.replaceChildren(), 5000);
}

/**
 * @param {string} url
 * @param {RequestInit} [options]
 */
async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The portal cannot be reached.");
  });
  if (response.status === 401 || response.redirected) {
    throw new Error("Your login has ended. Sign in again in another tab to keep this page.");
  }
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    throw new Error(body.error ?? `The portal answered ${response.status}.`);
  }
  return response;
}

/**
 * @param {string} url
 * @param {RequestInit} [options]
 */
async function load(url, options) {
  return new DOMParser().parseFromString(await (await request(url, options)).text(), "text/html");
}

/**
 * Runs `ask` after a pause in typing, and `show` unless a later call has begun.
 * @template T
 * @param {() => Promise<T>} ask
 * @param {(answer: T) => void} show
 * @param {(error: unknown) => void} [fail]
 */
function latest(ask, show, fail = toast) {
  let [timer, calls] = [0, 0];
  return () => {
    const call = ++calls;
    clearTimeout(timer);
    timer = window.setTimeout(
      () => ask().then((answer) => call === calls && show(answer), (error) => call === calls && fail(error)),
      150,
    );
  };
}

/**
 * Appends one more level of a schema or a form to a group.
 * @param {Element} group
 * @param {string} pointer
 */
async function extend(group, pointer) {
  const source = group.closest("[data-source]")?.getAttribute("data-source");
  const nodes = [...(await load(`${source}&at=${encodeURIComponent(pointer)}`)).body.children];
  group.querySelector(":scope > .inside")?.append(...nodes);
  return nodes;
}

/**
 * Loads a group's fields, unless they are there or on their way. After a failure it can be tried again.
 * @param {HTMLElement} group
 */
async function fill(group) {
  const pointer = group.dataset.load;
  delete group.dataset.load;
  if (!pointer) return;
  await extend(group, pointer).catch((error) => {
    Object.assign(group, { open: false }).dataset.load = pointer;
    throw error;
  });
}

/**
 * The controls directly within one.
 * @param {Element} element
 * @returns {HTMLElement[]}
 */
function controls(element) {
  return all(":scope > *", element).flatMap((child) => (child.dataset.control ? [child] : controls(child)));
}

/**
 * What a control holds, as text in the manifest's shape; undefined if it is not set.
 * @param {HTMLElement} control
 * @param {string} path
 * @param {Map<string, HTMLElement>} places is given each control under its path
 * @returns {unknown}
 */
function gather(control, path, places) {
  places.set(path, control);
  /** @param {Element} parent @param {string} selector */
  const text = (parent, selector) => /** @type {HTMLInputElement} */ (parent.querySelector(selector)).value;
  if (control.dataset.control === "value") {
    return text(control, "input, select, textarea") || (control.querySelector("input:checked") ? "" : undefined);
  }

  /** @type {[string, unknown][]} */
  const found = [];
  let keepEmpty = false;
  for (const child of controls(control)) {
    if (child instanceof HTMLInputElement) {
      keepEmpty = child.checked;
    } else if (control.dataset.control === "list") {
      const value = gather(controls(child)[0], `${path}[${found.length}]`, places);
      if (value !== undefined) found.push(["", value]);
    } else {
      const inMap = control.dataset.control === "map";
      const key = inMap ? text(child, ".key") : (child.dataset.name ?? "");
      const value = gather(inMap ? controls(child)[0] : child, path ? `${path}.${key}` : key, places);
      if (value !== undefined || (inMap && key)) found.push([key, value ?? ""]);
    }
  }
  if (!found.length && !keepEmpty) return undefined;
  if (control.dataset.control === "list") return found.map(([, value]) => value);
  return control.dataset.control === "map" ? found : Object.fromEntries(found);
}

/** @param {HTMLElement} control */
function reveal(control) {
  for (let group = control.closest("details"); group; group = group.parentElement?.closest("details") ?? null) {
    group.open = true;
  }
  all("input, select, textarea, button", control)[0]?.focus();
}

/**
 * Loads the groups on the way to a field of the form, and shows it. The way ends at a list or a map.
 * @param {string} path
 */
async function goTo(path) {
  let [control] = all("#builder");
  for (const name of path.split(/\[\]|\.\*/)[0].split(".")) {
    await fill(control);
    control = controls(control).find((child) => child.dataset.name === name) ?? control;
  }
  reveal(control);
  control.scrollIntoView({ block: "center" });
}

/**
 * Lists the fields of the form that the schema's search finds.
 * @param {HTMLElement} finder
 */
function find(finder) {
  const input = /** @type {HTMLInputElement} */ (finder.querySelector("input"));
  /** @param {Document | null} page */
  const show = (page) => {
    const roots = controls(all("#builder")[0]).map((control) => control.dataset.name);
    const codes = page?.querySelectorAll("#fields > ul > li > :first-child :is(summary > code, .leaf > code)") ?? [];
    const paths = [...codes].map((code) => code.textContent ?? "").filter((path) => roots.includes(path.split(/[.[]/)[0]));
    const lines = paths.map((path) => {
      const link = Object.assign(document.createElement("button"), { className: "link", textContent: path });
      link.addEventListener("click", () => goTo(path).catch(toast));
      const line = document.createElement("li");
      line.append(link);
      return line;
    });
    if (page && !lines.length) lines.push(Object.assign(document.createElement("li"), { textContent: "No field matches." }));
    finder.querySelector("ul")?.replaceChildren(...lines);
  };
  const ask = async () => (input.value.trim() ? load(`${finder.dataset.search}&q=${encodeURIComponent(input.value)}`) : null);
  input.addEventListener("input", latest(ask, show));
}

/** What Copy and Download wait for, by the ID of their text. @type {Map<string, () => Promise<void>>} */
const updates = new Map();

/**
 * The text of an element, once it is current.
 * @param {string} id
 */
async function currentText(id) {
  await updates.get(id)?.();
  return all(`#${id}`)[0].textContent ?? "";
}

/**
 * Reads, sets or (with null) drops what a form holds, for as long as the tab is open.
 * @param {HTMLElement} form
 * @param {string | null} [value]
 */
function draft(form, value) {
  const key = `${form.dataset.owner} ${form.getAttribute("action")}`;
  try {
    if (value === null) sessionStorage.removeItem(key);
    if (value) sessionStorage.setItem(key, value);
    return sessionStorage.getItem(key);
  } catch {
    return null;
  }
}

/**
 * Keeps the manifest in step with the form.
 * @param {HTMLElement} form
 */
async function build(form) {
  const [[manifest], [box]] = [all("#manifest"), all("#problems")];
  /** @type {Map<string, HTMLElement>} */
  const places = new Map();
  /** @param {{yaml: string, problems: {path: string, message: string}[]}} answer */
  const show = ({ yaml, problems }) => {
    manifest.textContent = yaml;
    manifest.ariaBusy = null;
    for (const control of all("[data-problem]", form)) delete control.dataset.problem;
    const lines = problems.map(({ path, message }) => {
      const control = places.get(path);
      if (control) control.dataset.problem = `This ${message}.`;
      const link = Object.assign(document.createElement("button"), { className: "link", textContent: path });
      link.addEventListener("click", () => control && reveal(control));
      const line = document.createElement("li");
      line.append(link, ` ${message}`);
      return line;
    });
    box.querySelector("ul")?.replaceChildren(...lines);
    box.hidden = !lines.length;
  };
  const typed = () => {
    places.clear();
    return JSON.stringify(gather(form, "", places) ?? {});
  };
  const ask = async () => (await request(form.getAttribute("action") ?? "", { method: "POST", body: typed() })).json();
  const update = latest(ask, show);
  const changed = () => {
    manifest.ariaBusy = "true";
    update();
  };
  form.addEventListener("submit", (event) => event.preventDefault());
  const body = draft(form);
  if (body) {
    form.inert = true;
    // If that fails, the example must not pass for what was typed, or replace it.
    updates.set(manifest.id, () => Promise.reject(new Error("Your input is not loaded. Reload the page, or start again.")));
    form.replaceChildren(...(await load(form.dataset.source ?? "", { method: "POST", body })).body.children);
    form.inert = false;
  }
  updates.set(manifest.id, async () => void (manifest.ariaBusy && show(await ask())));
  form.addEventListener("input", () => {
    draft(form, typed());
    changed();
  });
  changed();
}

/** @param {string} query */
function filterCatalog(query) {
  const words = query.toLowerCase().split(/\s+/);
  for (const tile of all("[data-words]")) {
    tile.hidden = !words.every((word) => tile.dataset.words?.toLowerCase().includes(word));
  }
  for (const shelf of all(".shelf")) shelf.hidden = !shelf.querySelector("[data-words]:not([hidden])");
  all("#no-match")[0].hidden = all(".shelf:not([hidden])").length > 0;
  history.replaceState(null, "", query ? `?${new URLSearchParams({ q: query })}` : "/");
}

/**
 * Draws the part of the page that a form names anew as the form is filled in.
 * @param {HTMLFormElement} form
 */
function follow(form) {
  const target = `#${form.dataset.live}`;
  const url = () => {
    const query = new URLSearchParams([...new FormData(form)].map(([key, value]) => [key, String(value)]));
    return `${location.pathname}?${query}`;
  };
  const update = latest(
    () => load(location.href),
    (page) => all(target)[0].replaceChildren(...(page.querySelector(target)?.childNodes ?? [])),
  );
  if (form.method === "post") history.replaceState(null, "", url());
  form.addEventListener("input", () => {
    history.replaceState(null, "", url());
    update();
  });
}

/**
 * Says above an element why it is out of date, or without an error that it no longer is.
 * @param {HTMLElement} element
 * @param {unknown} [error]
 */
function outdate(element, error) {
  if (element.previousElementSibling?.matches(".outdated")) element.previousElementSibling.remove();
  if (!(error instanceof Error)) return;
  const textContent = `This is out of date: ${error.message}`;
  element.before(Object.assign(document.createElement("p"), { className: "notice bad outdated", textContent }));
}

/**
 * Fetches an element anew for as long as it asks for that.
 * @param {HTMLElement} element
 */
function poll(element) {
  const { refresh, seconds } = element.dataset;
  if (!refresh) return;
  window.setTimeout(async () => {
    const inUse = () =>
      element.contains(document.activeElement) || element.querySelector("form:hover") || !getSelection()?.isCollapsed;
    // A page that fetches itself keeps its filter.
    const { href } = location;
    let fresh = null;
    try {
      if (!document.hidden) fresh = (await load(refresh === location.pathname ? href : refresh)).getElementById(element.id);
      if (fresh) outdate(element);
    } catch (error) {
      outdate(element, error);
    }
    // A page that waits for one event must show it; a list must not move under the reader's hand.
    if (fresh && href === location.href && !fresh.isEqualNode(element) && !(fresh.dataset.refresh && inUse())) {
      element.replaceWith(fresh);
      poll(fresh);
    } else {
      poll(element);
    }
  }, Number(seconds) * 1000);
}

/**
 * @param {string} text
 * @param {string} [name]
 */
function download(text, name) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * Each is keyed by the attribute of the button that it belongs to.
 * @type {Record<string, (button: HTMLElement, value: string) => unknown>}
 */
const buttons = {
  theme() {
    const root = document.documentElement;
    const dark = root.dataset.scheme ? root.dataset.scheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.scheme = dark ? "light" : "dark";
    remembered("kbind-scheme", root.dataset.scheme);
  },
  async copy(_, id) {
    const [[source], text] = [all(`#${id}`), await currentText(id)];
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied.");
    } catch {
      // There is no clipboard on plain http.
      getSelection()?.selectAllChildren(source);
      toast("Selected. Copy it with your keyboard.");
    }
  },
  async save(button, id) {
    download(await currentText(id), button.dataset.name);
  },
  async fetch(button, url) {
    download(await (await request(url)).text(), button.dataset.name);
  },
  discard(_, id) {
    draft(all(`#${id}`)[0], null);
    location.reload();
  },
  async add(button, pointer) {
    const [entry] = await extend(button.parentElement ?? button, pointer);
    all("input, select, textarea", entry)[0]?.focus();
  },
  remove(button) {
    const group = button.closest("details");
    button.parentElement?.remove();
    if (group) all(":scope > [data-add]", group)[0]?.focus();
    group?.dispatchEvent(new Event("input", { bubbles: true }));
  },
};

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  for (const [name, act] of Object.entries(buttons)) {
    const value = button?.dataset[name];
    if (button && value !== undefined) Promise.resolve(act(button, value)).catch(toast);
  }
});

document.addEventListener(
  "toggle",
  ({ target: group }) => {
    if (group instanceof HTMLDetailsElement && group.open) fill(group).catch(toast);
  },
  true,
);

// A second click would make a second request, and void the first one's link.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
});
addEventListener("pageshow", () => all("form[aria-busy]").forEach((form) => (form.ariaBusy = null)));

document.addEventListener("keydown", (event) => {
  const [search] = all("input[type=search]");
  if (event.key === "/" && search && !document.activeElement?.matches("input, select, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

document.addEventListener("DOMContentLoaded", () => {
  // After this, reloading the answer to a form fetches its page and sends nothing again.
  history.replaceState(null, "", all("[data-address]")[0]?.dataset.address);
  all("#builder").forEach((form) => build(form).catch((error) => outdate(form, error)));
  all("#finder").forEach(find);
  all("[data-refresh]").forEach(poll);
  all("[data-live]").filter((form) => form instanceof HTMLFormElement).forEach(follow);
  for (const input of all("[data-filter] input")) {
    if (input instanceof HTMLInputElement) input.addEventListener("input", () => filterCatalog(input.value));
  }
});
