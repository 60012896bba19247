// Conveniences only: every page works without this script.
"use strict";

const main = document.getElementById("main");
const refreshSwitch = document.getElementById("refresh");
const FOCUSABLE = "a, button, input, select, summary, [tabindex]";
const STALE_AFTER_S = 40;
const NO_ANSWER = "the console or a service does not answer";
let edited = false;
let readAt = Date.now();
let trouble = ""; // why the last refresh failed, if it did
let timer;

const all = (selector) => [...main.querySelectorAll(selector)];
const runBoxes = () => all("input[type=checkbox][name=run]");

function showSelection() {
  const count = runBoxes().filter((box) => box.checked).length;
  for (const box of all("[data-select-all]")) {
    box.checked = count === runBoxes().length;
    box.indeterminate = count > 0 && !box.checked;
  }
  for (const label of all("[data-selected]")) label.textContent = `${count} selected`;
  for (const button of all("[data-needs-selection]")) button.disabled = count === 0;
}

function enhance() {
  for (const control of all("[data-select-all], [data-copy]")) control.hidden = false;
  refreshSwitch.hidden = !main.dataset.refresh;
  showSelection();
}

async function copy(button) {
  await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// Why the page must stay as it is, if it must.
function reasonToHold() {
  if (!refreshSwitch.querySelector("input").checked) return "is off";
  if (runBoxes().some((box) => box.checked) || !getSelection().isCollapsed || main.matches(":active")) {
    return "waits while you select";
  }
  if (edited || document.activeElement.matches("main :is(input:not([type]), select)")) return "waits while you type";
  return all("details[open]").length ? "waits while details are open" : "";
}

function replaceMain(fresh) {
  const focused = document.activeElement;
  const alike = () => all(FOCUSABLE).filter((each) => each.cloneNode().isEqualNode(focused.cloneNode()));
  const place = alike().indexOf(focused);
  // The log was read once, and stays where it is, so that it also keeps its scroll position.
  const kept = main.querySelector(":scope > [data-keep]");
  const parts = [...fresh.children];
  const slot = parts.findIndex((part) => part.id === kept?.id);
  if (slot < 0) {
    main.replaceChildren(...parts);
  } else {
    for (const part of [...main.children]) if (part !== kept) part.remove();
    kept.before(...parts.slice(0, slot));
    kept.after(...parts.slice(slot + 1));
    kept.querySelector("[data-old]").hidden = kept.dataset.subject === parts[slot].dataset.subject;
  }
  main.dataset.refresh = fresh.dataset.refresh;
  enhance();
  if (place >= 0) (alike()[place] ?? main).focus({ preventScroll: true });
}

function spellAge(seconds) {
  const [unit, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, each]) => seconds >= each) ?? [];
  return unit ? new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / size), unit) : "under a minute ago";
}

// It runs on its own clock, since a request to a suspended console neither fails nor returns.
function showAge() {
  const seconds = (Date.now() - readAt) / 1000;
  const stale = Boolean(main.dataset.refresh) && (Boolean(trouble) || seconds > STALE_AFTER_S);
  const notice = document.getElementById("stale");
  notice.hidden = !stale;
  main.classList.toggle("stale", stale);
  if (!stale) return;
  const why = reasonToHold() ? `refresh ${reasonToHold()}` : trouble || NO_ANSWER;
  setText(notice.firstChild, `This page may be out of date. It was read ${spellAge(seconds)}, and ${why}.`);
  for (const time of all("[data-ago] time")) setText(time, `at ${time.title}`);
}

// Writing the same text again would clear a selection, and make a screen reader repeat it.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

async function refresh() {
  if (!document.hidden && !reasonToHold()) {
    const request = fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(60_000) });
    const reply = await request.catch(() => null);
    const html = reply?.ok && (await reply.text().catch(() => ""));
    trouble = html ? "" : reply?.status === 403 ? "the console has restarted" : NO_ANSWER;
    if (html && !reasonToHold()) {
      replaceMain(new DOMParser().parseFromString(html, "text/html").getElementById("main"));
      readAt = Date.now();
    }
  }
  refreshSwitch.querySelector("span").textContent = reasonToHold();
  showAge();
  schedule();
}

function schedule() {
  clearTimeout(timer);
  if (main.dataset.refresh) timer = setTimeout(refresh, main.dataset.refresh * 1000);
}

if (main) {
  main.addEventListener("change", ({ target }) => {
    if (target.matches("[data-select-all]")) for (const box of runBoxes()) box.checked = target.checked;
    showSelection();
  });
  main.addEventListener("input", ({ target }) => (edited ||= target.type !== "checkbox"));
  main.addEventListener("keydown", (event) => {
    const section = event.key === "Enter" && event.target.matches("input") && event.target.closest("[data-updates]");
    if (!section) return;
    event.preventDefault();
    section.querySelector("button").click();
  });
  main.addEventListener("click", ({ target }) => target.matches("[data-copy]") && copy(target));
  addEventListener("pageshow", ({ persisted }) => {
    // Back brings a page as it was left, with values in its forms that it does not reflect.
    if (persisted) for (const form of document.querySelectorAll("form[autocomplete=off]")) form.reset();
    edited &&= !persisted;
    showSelection();
  });
  document.addEventListener("visibilitychange", () => !document.hidden && main.dataset.refresh && refresh());
  setInterval(showAge, 1000);
  enhance();
  schedule();
}
