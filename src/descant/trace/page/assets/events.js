// The API's events. Only the rows on the screen exist.

const ROW = 24; // pixels, as in the style sheet
const ROUTINE = new Set(["type", "sequence_number", "item_id", "output_index", "content_index", "index"]);

class EventList {
  constructor(frames, onSelect) {
    Object.assign(this, { frames, node: byId("events"), lit: new Set(), selected: null });
    this.rows = this.node.firstElementChild;
    this.rows.style.height = `${frames.length * ROW}px`;
    const choose = (index) => index >= 0 && index < frames.length && onSelect(index);
    this.node.addEventListener("click", ({ target }) => choose(+target.closest(".event")?.dataset.index));
    onKeys(this.node, {
      ArrowUp: () => choose((this.selected ?? 1) - 1),
      ArrowDown: () => choose((this.selected ?? -1) + 1),
      Home: () => choose(0),
      End: () => choose(frames.length - 1),
    });
    this.node.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  // Lights some frames, and shows one of them in full.
  show(lit, selected) {
    Object.assign(this, { lit: new Set(lit), selected });
    Object.assign(byId("frame"), { hidden: false, textContent: selected === null ? "" : inFull(this.frames[selected]) });
    const top = selected * ROW - this.node.scrollTop;
    if (selected !== null && (top < 0 || top + ROW > this.node.clientHeight)) {
      this.node.scrollTop = selected * ROW - this.node.clientHeight / 3;
    }
    this.draw();
  }

  draw() {
    const first = Math.floor(this.node.scrollTop / ROW);
    const length = Math.min(Math.ceil(this.node.clientHeight / ROW) + 1, this.frames.length - first);
    this.rows.replaceChildren(...Array.from({ length }, (_, i) => this.row(first + i)));
  }

  row(index) {
    const [name, gist] = inBrief(this.frames[index]);
    const row = element("div", "event", note(index + 1), element("b", "", name), shortened(gist, 200));
    row.classList.toggle("lit", this.lit.has(index));
    Object.assign(row, { role: "option", ariaSelected: String(index === this.selected) });
    row.dataset.index = index;
    row.style.top = `${index * ROW}px`;
    return row;
  }
}

function payload(frame) {
  const data = frame.slice(frame.indexOf("data: ") + "data: ".length);
  return data.startsWith("{") ? JSON.parse(data) : data;
}

function inFull(frame) {
  const data = payload(frame);
  return typeof data === "string" ? data : visible(JSON.stringify(data, null, 2));
}

// A name, and the part of the frame that is news.
function inBrief(frame) {
  const data = payload(frame);
  if (typeof data === "string") return [data, ""];
  if (data.choices?.length) {
    const { index, delta, finish_reason, token_ids } = data.choices[0];
    if (token_ids) return [index ? `chunk[${index}]` : "chunk", JSON.stringify({ token_ids })];
    const news = finish_reason ? { finish_reason } : (delta.tool_calls?.[0].function ?? delta.tool_calls?.[0].custom ?? delta);
    return [index ? `chunk[${index}]` : "chunk", JSON.stringify(news)];
  }
  const rest = Object.fromEntries(Object.entries(data).filter(([key]) => !ROUTINE.has(key)));
  const news = data.delta ?? data.item ?? data.content_block ?? data.response?.status ?? data.usage ?? data.error ?? rest;
  return [data.type ?? (data.error ? "error" : "chunk"), JSON.stringify(news)];
}
