// Keeps the page current. It fetches the page again and patches what differs, so focus, typing and scroll stay.
"use strict";
const EVERY = 3000, EVERY_WHILE_HIDDEN = 15000, TIMEOUT = 5000;
const root = document.documentElement;
root.classList.add("scripted");
let heardAt = Date.now(), timer, isFetching = false;

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || node.getAttribute(name) === fresh.getAttribute(name)) continue; // "open" is the reader's.
    if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
    else node.removeAttribute(name);
  }
  const key = (child) => child.id || child.dataset?.key || child.nodeName;
  const unused = new Map();
  for (const child of node.childNodes) {
    if (!unused.has(key(child))) unused.set(key(child), []);
    unused.get(key(child)).push(child);
  }
  const children = [...fresh.childNodes].map((wanted) => {
    const child = unused.get(key(wanted))?.shift();
    if (child) patch(child, wanted);
    return child ?? wanted;
  });
  for (const child of [...unused.values()].flat()) child.remove();
  // Moving an element resets its scroll and its focus. So text that is in its way is taken out, and put back later.
  let next = node.firstChild;
  for (const child of children) {
    while (next !== child && child.parentNode === node && next.nodeType !== Node.ELEMENT_NODE) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

function showOffline(isOffline) {
  root.classList.toggle("offline", isOffline);
  document.getElementById("offline").hidden = !isOffline;
  document.title = (isOffline ? "Stale · " : "") + document.title.replace(/^Stale · /, "");
  if (!isOffline) return;
  const seconds = Math.round((Date.now() - heardAt) / 1000);
  const age = seconds < 120 ? `${seconds}s` : seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
  document.getElementById("offline-for").textContent = age;
}

// The red bar stays at the top of the window, so the keyboard's focus must stay below it.
function keepFocusClear() {
  const height = `${document.querySelector(".alarm:not([hidden])")?.offsetHeight ?? 0}px`;
  if (height === root.style.getPropertyValue("--alarm")) return;
  root.style.setProperty("--alarm", height);
  const focused = document.querySelector(":focus-visible"), box = focused?.getBoundingClientRect();
  if (box?.bottom > 0 && box.top < parseInt(height)) focused.scrollIntoView({ block: "nearest" });
}

async function update() {
  if (isFetching) return;
  isFetching = true;
  clearTimeout(timer);
  try {
    const response = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("live"), live = document.getElementById("live");
    if (!fresh) throw new Error("This is a proxy's error or its login page.");
    if (fresh.dataset.assets !== live.dataset.assets) return location.reload(); // The guardian was upgraded.
    const focused = document.activeElement;
    patch(live, fresh);
    if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
    heardAt = Date.now();
    showOffline(false);
    document.title = page.title;
  } catch {
    showOffline(true);
  } finally {
    keepFocusClear();
    isFetching = false;
    timer = setTimeout(update, document.hidden ? EVERY_WHILE_HIDDEN : EVERY);
  }
}

async function copy(button) {
  const code = button.parentNode.querySelector("code");
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch { // Browsers offer the clipboard only on HTTPS and on localhost.
    getSelection().selectAllChildren(code);
    isCopied = document.execCommand("copy");
  }
  const status = document.getElementById("copied");
  status.textContent = isCopied ? "The command is copied." : "The command is selected. Press Ctrl+C to copy it.";
  setTimeout(() => { status.textContent = ""; }, 3000);
}

document.addEventListener("click", (event) => event.target.matches("button.copy") && copy(event.target));
document.addEventListener("DOMContentLoaded", () => {
  timer = setTimeout(update, EVERY);
  keepFocusClear();
  addEventListener("resize", keepFocusClear);
  // A laptop that wakes up, or a tab that the browser has frozen, shows old news until the next answer.
  const wake = () => {
    if (document.hidden) return;
    if (Date.now() - heardAt > EVERY_WHILE_HIDDEN + TIMEOUT) showOffline(true);
    update();
  };
  document.addEventListener("visibilitychange", wake);
  addEventListener("pageshow", (event) => {
    if (!event.persisted) return;
    document.querySelector("form")?.reset(); // After Back, the box holds the filter that led away from this list.
    wake();
  });
});
