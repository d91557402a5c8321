// What is known of one token.

const MOST_EVENTS = 20;
const BECAME = {
  reasoning: () => "reasoning",
  text: () => "text",
  name: (card) => `the name of the call ${card.name}: ${card.title}`,
  arguments: (card) => `arguments of ${card.name}: ${card.title}`,
  markup: () => "markup, which the client does not see",
  held: () => "nothing: the parser still held it when the turn broke off",
  unread: () => "nothing: it came after the turn had been interrupted",
};

// `carriers` are the links of the events that carry the token, each with its event's `number`.
function inspect(view, index, bytes, carriers) {
  const id = view.stream.ids[index];
  const hex = bytes[id]?.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
  const spelling = hex ? `bytes ${hex}` : JSON.stringify(view.stream.texts[index]);
  const kind = view.controls.has(id) ? "control token" : "ordinary token";
  const facts = view.stream.origins ? tokenHistory(view, index, carriers) : definition("part of", "the prompt");
  if (!view.shown[index]) facts.unshift(...definition("drawn", "with the next token, which completes its character"));
  byId("inspector").replaceChildren(
    element("h2", "", `Token ${index + 1} `, element("code", "", spelling), note(`${kind}, id ${id}`)),
    element("dl", "", ...facts),
  );
}

function tokenHistory({ stream: turn, batchOf, cardOf }, index, carriers) {
  const [role, block, released] = turn.origins[index];
  const batch = turn.batches[batchOf[index]];
  const source = batch.forced ? "written by Descant" : "from the engine";
  const card = block === null ? undefined : cardOf.get(block);
  return [
    ...definition("became", BECAME[role](card)),
    ...definition("arrived", `at ${batch.at.toFixed(3)} s ${source}, in a batch of ${count(batch.size, "token")}`),
    ...definition("API", carriers.length ? sentWith(carriers, batch) : (card?.delivery || "no event")),
    ...definition("parser", element("div", "parsed", ...parserEvents(turn.parsed[released] ?? []))),
  ];
}

function parserEvents(events) {
  const lines = events.slice(0, MOST_EVENTS).map(({ type, text, name, status, repairs, reason }) => {
    const details = [text && JSON.stringify(shortened(text, 200)), name, status, repairs?.join(", "), reason];
    return element("code", "", [type, ...details.filter(Boolean)].join(" "));
  });
  if (events.length > MOST_EVENTS) lines.push(note(`and ${events.length - MOST_EVENTS} more`));
  return lines.length ? lines : ["no event"];
}

function sentWith([first, ...others], batch) {
  const held = first.at - batch.at >= 0.001 ? `, held back until ${first.at.toFixed(3)} s` : "";
  const again = others.length ? `; also ${others.slice(0, MOST_EVENTS).map((link) => link.number + 1).join(", ")}` : "";
  return `event ${first.number + 1}${held}${again}`;
}
