// A trace's place in its conversation, and how far its prompt extends the turn before.

const linkTo = (row, ...children) => Object.assign(element("a", "", ...children), { href: `#${row.number}` });

// A few words for the list.
function extensionInBrief({ extension }) {
  if (!extension) return "";
  if (!extension.departs) return "extends";
  return `${count(extension.lost, "token")} lost`;
}

function showConversation(row, rows, selectInPrompt) {
  const turns = row.conversation ? rows.filter((other) => other.conversation === row.conversation) : [];
  if (turns.length < 2 && !row.previous) return;
  const previous = rows.find((other) => other.file === row.previous);
  const next = turns.filter((other) => other.previous === row.file);
  const steps = [previous ? linkTo(previous, "← previous") : "", ...next.map((other) => linkTo(other, "next →"))];
  const links = turns.map((other) => {
    const link = linkTo(other, `${other.turn}`);
    link.className = `turn ${other.faults.length ? "bad" : other.extension?.lost ? "warning" : "plain"}`;
    link.title = [other.id, ...other.faults.map(({ kind }) => kind), extensionInBrief(other)].filter(Boolean).join(", ");
    if (other === row) link.ariaCurrent = "page";
    return link;
  });
  byId("conversation").append(element("div", "turns", element("b", "", "Turns"), ...links, ...steps));
  if (row.extension) byId("conversation").append(extensionBanner(row, selectInPrompt));
  byId("conversation").hidden = false;
}

function extensionBanner({ extension, missing }, selectInPrompt) {
  const { departs, shared, lost, before, was, now, image } = extension;
  const earlier = missing ? `the last turn that has a trace, ${count(missing + 1, "turn")} back` : "the previous turn";
  if (!departs) return element("p", "banner ok", `The prompt extends ${earlier}: all ${count(shared, "token")} are the same.`);

  const part = departs === "prompt" ? "that turn's prompt" : "the model's own reply";
  const place = `at token ${(shared + 1).toLocaleString("en")}, inside ${part}`;
  const banner = element("div", "banner warning", `The prompt stops extending ${earlier} ${place}. `);
  banner.append(`A cache loses ${count(lost, "token")}. `, image ? "The image there is another one. " : "");
  if (selectInPrompt) {
    const button = banner.appendChild(element("button", "", "Show in the prompt"));
    button.addEventListener("click", () => selectInPrompt(shared));
  }
  const side = (text) => element("code", "", note(oneLine(before)), element("mark", "", oneLine(text) || "(the end)"));
  banner.append(element("dl", "", ...definition("was", side(was)), ...definition("now", side(now))));
  return banner;
}

const oneLine = (text) => text.replaceAll("\n", "↵");
