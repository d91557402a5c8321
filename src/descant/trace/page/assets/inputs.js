// The folded parts of a trace: what the client sent, and the conversation and the images that were in it.

function addFolded(title, hint, content, open = false) {
  const details = element("details", "", element("summary", "", title, note(hint)), content);
  details.open = open;
  return byId("inputs").appendChild(details);
}

// Its URL is a data URL of an image without scripts, and the page's policy allows no other.
function drawn({ title, url }) {
  const image = Object.assign(element("img", "picture"), { src: url, alt: title, title });
  image.addEventListener("click", () => image.classList.toggle("large"));
  return image;
}

const mcpBadge = (server) => (server ? element("span", "badge", `MCP: ${server}`) : "");

function showRequest({ request, stored, history, pictures }) {
  const [start, error, rest] = request.parts;
  const mark = error === undefined ? "" : element("mark", "", error || "(the end)");
  addFolded("Request", request.note, element("pre", "", start, mark, rest ?? ""), request.open);
  if (mark) mark.scrollIntoView({ block: "nearest" });
  if (stored) addFolded("Stored", "the earlier turns that the server added", element("pre", "", stored));
  if (history.length) addFolded("Messages", historyHint(history), messagesOf(history, pictures));
  if (pictures.length) addFolded("Images", count(pictures.length, "image"), element("div", "", ...pictures.map(figureOf)));
}

const figureOf = (picture) => element("figure", "", drawn(picture), element("figcaption", "note", picture.title));

function historyHint(history) {
  const calls = history.flatMap((message) => message.calls);
  const mcp = calls.filter((call) => call.server).length;
  return [count(history.length, "message"), calls.length && count(calls.length, "call"), mcp && `${mcp} to MCP servers`]
    .filter(Boolean)
    .join(", ");
}

function messagesOf(history, pictures) {
  const rows = history.map(({ role, answers, parts, calls }) => {
    const content = element("p", "", ...parts.map((part) => (typeof part === "number" ? drawn(pictures[part]) : part)));
    const result = answers ? element("div", "note", `the result of ${answers}`) : "";
    return element("div", "message", note(role), element("div", "", result, content, ...calls.map(earlierCall)));
  });
  return element("div", "history", ...rows);
}

function earlierCall(call) {
  const id = element("span", "note id", call.id);
  return element("div", "call plain", id, element("b", "", call.name), mcpBadge(call.server), element("code", "", call.arguments));
}
