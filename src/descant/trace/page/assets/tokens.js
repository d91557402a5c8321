// A run of tokens. It is plain text, which the browser can search, until a chunk of it nears the screen.

const CHUNK = 400;

class TokenView {
  // `stream` is the prompt or a choice; only a choice has batches and origins.
  constructor(stream, label, controls, onSelect) {
    Object.assign(this, { stream, controls, onSelect, selected: null, chunks: [], batchOf: [] });
    stream.batches?.forEach((batch, number) => {
      for (let left = batch.size; left > 0; left--) this.batchOf.push(number);
    });
    this.node = element("div", "tokens");
    Object.assign(this.node, { tabIndex: 0, role: "listbox", ariaLabel: label });
    this.addChunks();
    this.listen();
  }

  addChunks() {
    const { texts } = this.stream;
    for (let start = 0, end; start < texts.length; start = end) {
      // Each chunk starts a line, so end it at a line's end if there is one near.
      const most = Math.min(start + 2 * CHUNK, texts.length);
      for (end = Math.min(start + CHUNK, most); end < most && !texts[end - 1].endsWith("\n"); ) end++;
      const chunk = { start, end, drawn: false, node: element("div", "", texts.slice(start, end).join("")) };
      chunk.node.addEventListener("contentvisibilityautostatechange", (event) => event.skipped || this.draw(chunk));
      this.chunks.push(chunk);
      this.node.append(chunk.node);
    }
    if (this.chunks.length) this.draw(this.chunks[0]);
  }

  listen() {
    this.node.addEventListener("click", ({ target }) => target.dataset.index && this.choose(+target.dataset.index));
    const from = (move) => () => this.choose(this.selected === null ? 0 : move(this.selected));
    const batch = (index) => this.batchOf[index] ?? Math.floor(index / 20);
    const block = (index) => this.stream.origins?.[index][1] ?? null;
    onKeys(this.node, {
      ArrowLeft: from((index) => index - 1),
      ArrowRight: from((index) => index + 1),
      ArrowUp: from((index) => this.groupBefore(index, batch)),
      ArrowDown: from((index) => this.groupAfter(index, batch)),
      p: from((index) => this.groupBefore(index, block)),
      n: from((index) => this.groupAfter(index, block)),
      Home: () => this.choose(0),
      End: () => this.choose(this.stream.ids.length - 1),
    });
  }

  // These give the first token of a neighbouring group, or -1. A token whose group is null belongs to none.
  groupAfter(index, groupOf) {
    return this.stream.ids.findIndex((_, at) => at > index && ![null, groupOf(index)].includes(groupOf(at)));
  }

  groupBefore(index, groupOf) {
    const last = this.stream.ids.findLastIndex((_, at) => at < index && ![null, groupOf(index)].includes(groupOf(at)));
    return last < 0 ? -1 : this.stream.ids.findIndex((_, at) => groupOf(at) === groupOf(last));
  }

  choose(index) {
    if (index >= 0 && index < this.stream.ids.length) this.onSelect(this, index);
  }

  // Marks one token, or none.
  mark(index) {
    if (this.selected !== null) this.span(this.selected).ariaSelected = "false";
    this.selected = index;
    if (index === null) return;
    this.span(index).ariaSelected = "true";
    this.span(index).scrollIntoView({ block: "nearest" });
  }

  span(index) {
    const chunk = this.chunks.find(({ end }) => index < end);
    this.draw(chunk);
    return chunk.node.children[index - chunk.start];
  }

  draw(chunk) {
    if (chunk.drawn) return;
    chunk.drawn = true;
    chunk.node.replaceChildren(...Array.from({ length: chunk.end - chunk.start }, (_, i) => this.token(chunk.start + i)));
  }

  // A token's role, and whatever else is drawn on it. Each is a class in the style sheet.
  marks(index) {
    const { ids, origins, batches, blocks } = this.stream;
    const [role, block] = origins?.[index] ?? ["prompt"];
    const batch = batches?.[this.batchOf[index]];
    return [
      role,
      this.controls.has(ids[index]) && "control",
      batch?.start === index && "first",
      batch?.forced && "forced",
      role === "arguments" && ["invalid", "truncated"].includes(blocks[block].status) && "broken",
    ].filter(Boolean);
  }

  token(index) {
    const text = this.stream.texts[index].replaceAll("\n", "↵\n") || "·";
    const span = element("span", `token ${this.marks(index).join(" ")}`, text);
    span.role = "option";
    span.dataset.index = index;
    return span;
  }
}
