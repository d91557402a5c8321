// A run of tokens. A long one is plain text, which the browser can search, until a chunk of it nears the screen.
// A chunk is inline, so it can end anywhere. Only where the text has a line break does a new block of lines begin.

const CHUNK = 400;
const DRAWN_AT_ONCE = 20_000; // tokens
const GRAPHEMES = new Intl.Segmenter();

class TokenView {
  // `stream` is the prompt or a turn. Only a turn has batches, origins and cards, and only the prompt has images.
  constructor(stream, label, { controls, pictures }, onSelect) {
    Object.assign(this, { stream, controls, pictures, onSelect, selected: null, carried: [0, 0], chunks: [], batchOf: [] });
    stream.batches?.forEach((batch, number) => {
      for (let left = batch.size; left > 0; left--) this.batchOf.push(number);
    });
    this.shown = inWholeCharacters(stream.texts, (index) => controls.has(stream.ids[index]));
    this.cardOf = new Map(stream.cards?.map((card) => [card.block, card]));
    this.faults = new Set(stream.cards?.filter((card) => isBad(card) && card.at !== null).map((card) => card.token));
    this.node = element("div", "tokens");
    Object.assign(this.node, { tabIndex: 0, role: "listbox", ariaLabel: label });
    this.addChunks();
    this.listen();
  }

  addChunks() {
    const { shown } = this;
    const endsLine = (end) => shown[end - 1].endsWith("\n");
    const nearing = new IntersectionObserver((seen) => seen.forEach((each) => each.isIntersecting && this.draw(each.target.chunk)));
    for (let start = 0, end, lines; start < shown.length; start = end) {
      const most = Math.min(start + 2 * CHUNK, shown.length);
      for (end = Math.min(start + CHUNK, most); end < most && !endsLine(end); ) end++;
      if (start === 0 || endsLine(start)) lines = this.node.appendChild(element("div", "lines"));
      const chunk = { start, end, tokens: null, node: element("span", "", shown.slice(start, end).join("")) };
      chunk.node.chunk = chunk;
      this.chunks.push(chunk);
      lines.append(chunk.node);
      if (shown.length <= DRAWN_AT_ONCE) this.draw(chunk);
      else nearing.observe(chunk.node);
    }
  }

  listen() {
    this.node.addEventListener("click", ({ target }) => this.choose(+target.closest(".token")?.dataset.index));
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

  // Marks one token, or none, and underlines those from `first` up to `end`, which one event carries.
  mark(index, [first, end] = [0, 0]) {
    if (this.selected !== null) this.span(this.selected).ariaSelected = "false";
    for (const span of this.node.querySelectorAll(".carried")) span.classList.remove("carried");
    Object.assign(this, { selected: index, carried: [first, end] });
    for (const chunk of this.chunks.filter((chunk) => chunk.tokens && chunk.start < end && chunk.end > first)) {
      chunk.tokens.slice(Math.max(first - chunk.start, 0), end - chunk.start).forEach((span) => span.classList.add("carried"));
    }
    if (index === null) return;
    this.span(index).ariaSelected = "true";
    this.span(index).scrollIntoView({ block: "nearest" });
  }

  span(index) {
    const chunk = this.chunks.find(({ end }) => index < end);
    this.draw(chunk);
    return chunk.tokens[index - chunk.start];
  }

  draw(chunk) {
    if (chunk.tokens) return;
    chunk.tokens = Array.from({ length: chunk.end - chunk.start }, (_, i) => this.token(chunk.start + i));
    chunk.node.replaceChildren(...chunk.tokens);
    chunk.tokens.forEach((span, i) => {
      const picture = this.pictures[this.stream.images?.[chunk.start + i]];
      if (picture) span.after(drawn(picture));
    });
  }

  // A token's role, and whatever else is drawn on it. Each is a class in the style sheet.
  marks(index) {
    const { ids, origins, batches } = this.stream;
    const [role, block] = origins?.[index] ?? ["prompt"];
    const batch = batches?.[this.batchOf[index]];
    return [
      role,
      this.controls.has(ids[index]) && "control",
      batch?.start === index && "first",
      batch?.forced && "forced",
      this.isBroken(index, role, block) && "broken",
      this.faults.has(index) && "fault",
      index >= this.carried[0] && index < this.carried[1] && "carried",
    ].filter(Boolean);
  }

  // Of a text that holds a broken call, only the part from that call's opening counts.
  isBroken(index, role, block) {
    const card = block === null ? undefined : this.cardOf.get(block);
    if (!card || !isBad(card) || card.status === "leak") return false;
    if (role === "text") return index >= card.token;
    return role === (card.status === "undeclared" ? "name" : "arguments");
  }

  token(index) {
    const parts = this.shown[index].split(/(\n)/).filter(Boolean);
    const children = parts.map((part) => (part === "\n" ? element("span", "break", part) : part));
    const span = element("span", `token ${this.marks(index).join(" ")}`, ...children);
    span.role = "option";
    span.dataset.index = index;
    return span;
  }
}

// What a reader takes for one character, such as a flag or a letter with its vowel, goes whole to its last token.
function inWholeCharacters(texts, isControl) {
  const shown = [...texts];
  let last = null;
  texts.forEach((text, index) => {
    if (last !== null && text.charCodeAt(0) > 0x7f && !isControl(index)) {
      const before = shown[last];
      const start = GRAPHEMES.segment(before + text).containing(before.length).index;
      shown[last] = before.slice(0, start);
      shown[index] = before.slice(start) + text;
    }
    if (text) last = isControl(index) ? null : index;
  });
  return shown;
}
