// Draws one trace, and keeps its tokens, the inspector and its events in step.

const BAD = new Set(["invalid", "cut", "undeclared", "schema", "leak", "unfinished"]);
const isBad = (card) => BAD.has(card.status);

function clearTrace() {
  byId("trace").replaceChildren(byId("trace-layout").content.cloneNode(true));
  byId("trace").hidden = false;
}

// Gives a function that selects one of the prompt's tokens, if the trace has a prompt.
function showTrace(data) {
  showOutcome(data);
  showRequest(data);
  return data.choices && showGeneration(data);
}

function showOutcome({ facts, error, leftOut, verdict, differences }) {
  document.title = `Descant trace: ${facts.request}`;
  byId("facts").append(...Object.entries(facts).map((fact) => element("div", "", ...definition(...fact))));
  if (error) byId("outcome").append(element("p", "banner failed", element("b", "", "Error "), error));
  for (const [title, names] of Object.entries(leftOut)) {
    byId("outcome").append(element("p", "banner warning", element("b", "", `${title} `), names));
  }
  const banner = element("div", `banner ${differences.length ? "failed" : "plain"}`, verdict);
  for (const [where, recorded, today] of differences) {
    const sides = [...definition("recorded", element("code", "", recorded)), ...definition("today", element("code", "", today))];
    banner.append(element("h2", "", where), element("dl", "", ...sides));
  }
  byId("outcome").append(banner);
}

function callCard(view, card) {
  const name = card.name || (card.status === "leak" ? "text" : "a call without a name");
  const button = element(
    "button",
    `call ${isBad(card) ? "bad" : card.status}`,
    element("span", "note id", card.id),
    element("b", "", name),
    mcpBadge(card.server),
    element("span", "status", card.title),
    element("code", "", card.text),
    card.problem && element("span", "problem", card.problem),
    card.delivery && element("span", "delivery", card.delivery),
  );
  button.addEventListener("click", () => {
    view.node.focus({ preventScroll: true });
    view.choose(card.token);
  });
  return button;
}

function showTurn(view) {
  const { title, ids, cards, finish, triedAgain } = view.stream;
  const calls = element("div", "calls", ...cards.map((card) => callCard(view, card)));
  const ending = triedAgain ? "ended at a bad call" : finish ? `finish: ${finish}` : "never finished";
  const heading = element("h2", "", title ? `Output: ${title}` : "Output", note(`${count(ids.length, "token")}, ${ending}`));
  byId("choices").append(element("section", "", heading, calls, view.node));
}

function showLegend(views) {
  const used = new Set(views.flatMap((view) => view.stream.ids.flatMap((_, index) => view.marks(index))));
  for (const key of byId("legend").children) key.hidden = !used.has([...key.classList].at(-1));
  byId("legend").hidden = !used.size;
}

// A link says which tokens an event carries: those of its block from `first` up to `end`.
function linksOf(data) {
  return data.links.map((link, number) => {
    if (!link || link[2] === link[3]) return null;
    const [turn, block, first, end, isNews, at] = link;
    return { number, turn: data.choices[turn], block, first, end, isNews, at };
  });
}

// The links of the events that carry a token. The one in which the client first saw it comes first.
function carriersOf(links, turn, index) {
  const isInside = (link) => link.end - link.first === 1 || [null, turn.origins[index][1]].includes(link.block);
  const carriers = links.filter((link) => link?.turn === turn && link.first <= index && index < link.end && isInside(link));
  return carriers.sort((one, other) => other.isNews - one.isNews);
}

function showGeneration(data) {
  const shared = { controls: new Set(data.controls), pictures: data.pictures };
  const links = linksOf(data);
  const events = new EventList(data.frames, selectEvent);
  const prompt = new TokenView(data.prompt, "Prompt tokens", shared, select);
  const turns = data.choices.map((turn) => new TokenView(turn, "Output tokens", shared, select));

  function select(view, index, link) {
    const carriers = carriersOf(links, view.stream, index);
    link ??= carriers[0];
    for (const other of [prompt, ...turns]) other.mark(null);
    view.mark(index, link && [link.first, link.end]);
    inspect(view, index, data.bytes, carriers);
    events.show(carriers.map(({ number }) => number), link?.number ?? null);
  }

  function selectEvent(frame) {
    const link = links[frame];
    if (link) {
      const view = turns.find(({ stream }) => stream === link.turn);
      const firstDrawn = view.shown.findIndex((text, index) => text && index >= link.first && index < link.end);
      return select(view, firstDrawn < 0 ? link.first : firstDrawn, link);
    }
    for (const view of [prompt, ...turns]) view.mark(null);
    byId("inspector").replaceChildren(element("h2", "", "Token"), element("p", "note", "This event carries no token."));
    events.show([frame], frame);
  }

  const promptPart = addFolded("Prompt", count(data.prompt.ids.length, "token"), prompt.node);
  if (data.reply) addFolded("Reply", "as one body", element("pre", "", data.reply));
  turns.forEach(showTurn);
  const unsent = data.streamed ? "" : "; the client got one body and no stream";
  byId("events-note").append(count(data.frames.length, "event") + unsent);
  showLegend(turns);
  document.querySelector("aside").hidden = false;

  return (index) => {
    promptPart.open = true;
    prompt.choose(Math.min(index, data.prompt.ids.length - 1));
  };
}
