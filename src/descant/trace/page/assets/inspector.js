// What is known of one token.

const MOST_EVENTS = 20;
const BECAME = {
  reasoning: () => "reasoning",
  text: () => "text",
  name: (block) => `the name of the call ${block.name}`,
  arguments: (block) => `arguments of ${block.name}: ${callStatus(block)}`,
  markup: () => "markup, which the client does not see",
  held: () => "nothing: the parser still held it when the turn broke off",
  unread: () => "nothing: it came after the turn had been interrupted",
};

const callStatus = ({ status, repairs }) => (repairs ? `${status} (${repairs.join(", ")})` : status);
const isSent = (batch) => batch.frames[0] < batch.frames[1];

// The batch whose API events carry a token, or -1. A rule of the request can hold content back for a further while.
function carrierOf(choice, index) {
  const [role, block, released] = choice.origins[index];
  if (block !== null) return choice.batches.findIndex((batch, number) => number >= released && isSent(batch));
  return role === "markup" && isSent(choice.batches[released]) ? released : -1;
}

// The token to show for a batch's events, or -1: content rather than the markup before it.
function firstReleasedBy({ origins }, batch) {
  const content = origins.findIndex(([, block, released]) => released === batch && block !== null);
  return content < 0 ? origins.findIndex(([, , released]) => released === batch) : content;
}

function inspect(view, index, bytes) {
  const id = view.stream.ids[index];
  const hex = bytes[id]?.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
  const spelling = hex ? `bytes ${hex}` : JSON.stringify(view.stream.texts[index]);
  const kind = view.controls.has(id) ? "control token" : "ordinary token";
  byId("inspector").replaceChildren(
    element("h2", "", `Token ${index + 1} `, element("code", "", spelling), note(`${kind}, id ${id}`)),
    element("dl", "", ...(view.stream.origins ? history(view, index) : definition("part of", "the prompt"))),
  );
}

function history({ stream: choice, batchOf }, index) {
  const [role, block, released] = choice.origins[index];
  const batch = choice.batches[batchOf[index]];
  const source = batch.forced ? "written by Descant" : "from the engine";
  const carrier = carrierOf(choice, index);
  return [
    ...definition("became", BECAME[role](choice.blocks[block])),
    ...definition("arrived", `at ${batch.at.toFixed(3)} s ${source}, in a batch of ${count(batch.size, "token")}`),
    ...definition("parser", ...parserEvents(choice.batches[released].parsed)),
    ...definition("API", carrier < 0 ? "no event" : sentWith(choice.batches[carrier], batch)),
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

function sentWith(carrier, own) {
  const [first, end] = carrier.frames;
  const events = end - first === 1 ? `event ${end}` : `events ${first + 1} to ${end}`;
  return carrier === own ? events : `held back; the next to be sent, at ${carrier.at.toFixed(3)} s: ${events}`;
}
