// The theme switch, and keeping live parts fresh. Every page works without this script.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
  localStorage.theme = root.dataset.theme = next;
}

function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(part, true);
  return isSelected || part.matches(":active, :has(:focus-visible)");
}

function replace(part, fresh) {
  if (isInUse(part) || part.isEqualNode(fresh)) return;
  const positions = [...part.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  part.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, at) => (box.scrollLeft = positions[at] ?? 0));
}

async function refresh() {
  const reply = await fetch(location.href);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const parts = [...document.querySelectorAll("[data-live]")];
  // It has become another page: a failure, the end of one, or the login.
  if (!parts.every((part) => page.getElementById(part.id))) return location.replace(location.href);
  parts.forEach((part) => replace(part, page.getElementById(part.id)));
  document.body.dataset.refresh = page.body.dataset.refresh;
}

async function keepFresh() {
  while (document.body.dataset.refresh > 0) {
    await new Promise((wake) => setTimeout(wake, 1000 * document.body.dataset.refresh));
    if (document.hidden) continue;
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
}

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme")?.addEventListener("click", switchTheme);
  document.querySelector("aside [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  document.querySelector("[name=time]")?.addEventListener("input", () => {
    document.querySelector("[name=to][value=time]").checked = true;
  });
  keepFresh();
});
