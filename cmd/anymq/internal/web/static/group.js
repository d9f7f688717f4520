// A group's page: its figures, members, queues and waiting messages, and the frame round its dead letters.
import { chart } from "./charts.js";
import { h, patch } from "./dom.js";
import { ago, clock, figure, groupLink, number, plural, why } from "./format.js";
import { deadLetters } from "./letters.js";
import { message } from "./message.js";
import { card, changeButton, confirmChange, dot, empty, failure, kind, problems, table, tile, waiting } from "./parts.js";
import { groupPath, request } from "./server.js";

function head(group, page) {
  const tab = (to, ...label) => h("a", { href: groupLink(group.group, to), "aria-current": page === to && "page" }, label);
  const subscription = (sub) => h("code", sub.topic, sub.tags && ` [${sub.tags.join(", ")}]`);
  return [
    h("a.back", { href: "#/" }, "Groups"),
    h("div.heading", h("div",
      h("h1", dot(group), h("span", group.group), kind(group)),
      h("p", group.subscriptions.length > 0 ? ["Subscribes to ", group.subscriptions.map(subscription)] : "It has no subscription.")),
    h("div.chips", problems(group))),
    h("nav.tabs", { "aria-label": "Group" }, tab("", "Activity"),
      group.kind !== "pull" && tab("dead-letters", "Dead letters", group.dead_letters > 0 && h("span.count", number(group.dead_letters)))),
  ];
}

function figures(group) {
  const one = (label, field, note) => tile(label, figure(group, field), why(group, field) || note);
  const oldest = (field, none) => (group[field] > 0 ? ["the oldest for ", figure(group, field)] : none);
  const members = one("Members", "members", "consuming now");
  if (group.kind === "pull") return [one("Lag", "lag", oldest("oldest_waiting_seconds", "offsets yet to read")), members];
  return [
    one("Backlog", "backlog", oldest("oldest_waiting_seconds", "waiting to be delivered")), one("In flight", "in_flight", "held by members"),
    one("Retrying", "retrying", "waiting out a backoff"), one("Delayed", "delayed", "not due yet"),
    one("Dead letters", "dead_letters", oldest("oldest_dead_letter_seconds", "given up on")), members,
  ];
}

function membersTable(details) {
  if (details.members_error) return failure(details.members_error);
  if (details.members.length === 0) return empty("No member is seen", "Messages wait in the broker until a consumer starts.");
  return table([["Name", "lead"], ["Host"], ["Process", "number"], ["In flight", "number"]],
    details.members.map((m) => [m.name || "–", m.host || "–", m.pid || "–", m.in_flight === null ? "–" : number(m.in_flight)]));
}

function queuesTable(state, group, details, reload) {
  const name = (q) => h("code", `${q.topic}/${q.id}`);
  if (details.queues_error) return failure(details.queues_error);
  if (group.kind === "plain" || group.kind === "unknown") {
    return table([["Topic", "lead"], ["Tags"], ["Queues", "number"]], group.subscriptions.map((sub) =>
      [h("code", sub.topic), sub.tags?.join(", ") ?? "all", state.topics.find((t) => t.name === sub.topic)?.queues || "–"]));
  }
  if (group.kind === "pull") {
    return table([["Queue", "lead"], ["Committed", "number"], ["End", "number"], ["Lag", "number"]], details.queues.map((q) =>
      [name(q), q.offsets.committed === null ? "–" : number(q.offsets.committed), number(q.offsets.end), number(q.offsets.lag)]));
  }
  const deadLetter = (q) => confirmChange({
    title: "Dead-letter 1 message?", verb: "Dead-letter", danger: true, broker: state.broker,
    text: [`${q.head.id} leaves queue ${q.topic}/${q.id} of group ${group.group}, and the messages behind it go on.`,
      "You can redrive it later. It then comes after the later messages of its key."],
    act: async () => {
      await request(groupPath(group.group, "/dead-letter-head"), { body: { topic: q.topic, queue: q.id, id: q.head.id } });
      return `Dead-lettered ${q.head.id}.`;
    },
  }).then((called) => called && reload());
  const free = details.queues.filter((q) => !q.head);
  return [
    details.queues.filter((q) => q.head).map((q) => h("div.blocked",
      h("div.row", h("div", name(q), h("span.chip.critical", "blocked")), changeButton(state, "danger", "Dead-letter the head", () => deadLetter(q))),
      h("p", h("strong", q.head.id), q.head.key && ` with key ${q.head.key}`, ` has failed ${plural(q.head.attempts, "time")}.`, q.head.retry_at && [" Next attempt: ", ago(q.head.retry_at), "."]),
      q.head.cause && h("pre.cause", q.head.cause))),
    free.length > 0 && h("div.free", h("span", "Not blocked:"), free.map(name)),
  ];
}

// peekCard asks the broker only at a press of its button.
function peekCard(name) {
  const list = h("div", empty("See what waits", "Peeking spends no attempt, and keeps an ordered group's order. On RabbitMQ it sends a plain group's peeked messages to the back of its queue."));
  const button = h("button", { type: "button", onclick: peek }, "Peek");
  async function peek() {
    button.disabled = true;
    list.replaceChildren(waiting("Peeking…"));
    try {
      const { messages, at } = await request(groupPath(name, "/peek"), { body: {} });
      list.replaceChildren(...(messages.length > 0 ? messages.map((m) => message(m)) : [empty("Nothing waits", `At ${clock(at)} no message was ready for delivery.`)]));
    } catch (error) {
      list.replaceChildren(failure(error.message));
    }
    button.disabled = false;
  }
  return card("Waiting messages", button, list);
}

function activity(root, name) {
  let state, group, details, seen;
  let asked = 0;
  const [top, charts, lists] = [h("div.tiles.small.live"), h("div.pair.live"), h("div.pair.live")];
  root.append(top, charts, lists, peekCard(name));

  async function load(query = "") {
    const mine = ++asked;
    const answer = await request(groupPath(name, query)).catch((error) => ({ members_error: error.message, queues_error: error.message }));
    if (mine !== asked) return;
    details = answer;
    draw();
  }
  function draw() {
    const reload = () => load("?refresh");
    const tools = () => h("button.quiet", { type: "button", onclick: reload }, details?.at && `${clock(details.at)} · `, "Refresh");
    patch(top, figures(group));
    patch(charts, card(group.kind === "pull" ? "Lag" : "Backlog", null, chart(group.behind_history, state.times)),
      group.kind !== "pull" && card("Dead letters", null, chart(group.dead_history, state.times, "warning")));
    patch(lists, card("Queues", tools(), details ? queuesTable(state, group, details, reload) : waiting("Reading…")),
      card("Members", tools(), details ? membersTable(details) : waiting("Reading…")));
  }
  return (latest, latestGroup) => {
    [state, group] = [latest, latestGroup];
    // The lists are read again only when the figures say that they have changed, so an open tab costs the broker nothing.
    const now = state.trouble ? "away" : `${group.members} ${group.blocked_queues}`;
    if (now !== seen && !(state.trouble && details)) load();
    seen = now;
    draw();
  };
}

export function groupPage(root, name, page) {
  const [top, body] = [h("div"), h("div.stack")];
  root.append(top, body);
  const updateBody = (page === "dead-letters" ? deadLetters : activity)(body, name);
  return (state) => {
    const group = state.groups.find((g) => g.group === name);
    body.hidden = !group;
    if (!group) return patch(top, h("div.card", empty(state.read_at ? `There is no group ${name}` : "No figures yet", h("a", { href: "#/" }, "See all groups"))));
    patch(top, head(group, page));
    updateBody(state, group);
  };
}
