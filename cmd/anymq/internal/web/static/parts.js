// The parts that several pages are made of.
import { h } from "./dom.js";
import { sentence, severity } from "./format.js";

const severities = { ok: "No problem", warning: "Needs a look", critical: "Messages are not being handled" };

export const dot = (group) => h(`span.dot.${severity(group)}`, { role: "img", "aria-label": severities[severity(group)], title: severities[severity(group)] });
export const problems = (group) => group.problems.map((p) => h(`span.chip.${p.critical ? "critical" : "warning"}`, p.text));
export const kind = (group) => ["pull", "ordered"].includes(group.kind) && h("span.kind", group.kind === "pull" ? "Pull" : "ordered");
export const empty = (title, ...text) => h("div.empty", h("strong", title), h("p", text));
export const waiting = (text) => h("div.empty.busy", h("span.spinner"), h("p", text));
export const failure = (text) => h("p.failure", sentence(text));
export const heading = (title, text, ...tools) => h("div.heading", h("div", h("h1", title), text && h("p", text)), tools);
export const card = (title, tools, ...body) => h("section.card", h("header", h("h2", title), tools), body);

export const tile = (label, value, note, tone = "", picture = null) =>
  h(`div.tile.${tone}`, h("div.label", label), h("div.value", value, picture), h("div.note", note));

export const searchBox = (label, oninput) =>
  h("input.search", { type: "search", placeholder: label, "aria-label": label, spellcheck: "false", autocomplete: "off", oninput });

// table takes columns as [label, class]. On a narrow screen, each cell shows its label.
export function table(columns, rows) {
  return h("table",
    h("thead", h("tr", columns.map(([label, style = ""]) => h(`th.${style}`, { scope: "col" }, label)))),
    h("tbody", rows.map((cells) => h("tr", cells.map((cell, i) => h(`td.${columns[i][1] ?? ""}`, { "data-label": columns[i][0] }, cell))))));
}

// changeButton is disabled, and says why, on a server that is read-only.
export function changeButton(state, style, label, onclick) {
  const title = state.allow_changes ? undefined : "Read-only: start anymq serve with --allow-changes";
  return h(`button.${style}`, { type: "button", disabled: !state.allow_changes || Boolean(state.trouble), title, onclick }, label);
}

function toast(text) {
  const note = h("div.toast", text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), 8000);
}

// confirmChange asks, and on a yes calls act, which returns what to report. It resolves to whether act was called.
export function confirmChange({ title, text, broker, verb, danger, act }) {
  let called = false;
  const cancel = h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel");
  const go = h(`button.${danger ? "destroy" : "primary"}`, { type: "button", onclick: run }, verb);
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), text.filter(Boolean).map((line) => h("p", line)), h("p.where", broker), h("footer", cancel, go));
  async function run() {
    called = go.disabled = cancel.disabled = true;
    go.prepend(h("span.spinner"));
    try {
      toast(await act());
      dialog.close();
    } catch (error) {
      go.remove();
      cancel.parentNode.before(failure(error.message));
      Object.assign(cancel, { disabled: false, textContent: "Close" });
      if (!dialog.open) toast(sentence(error.message));
    }
  }
  document.body.append(dialog);
  dialog.showModal();
  dialog.oncancel = (event) => cancel.disabled && event.preventDefault();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(called);
    };
  });
}
