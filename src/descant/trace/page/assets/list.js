// The list of a folder's traces, with its filters and its summary.

const PAGE = 200; // rows that are drawn at a time
const MOST_SHOWN = 3; // faults in a row
const MOST_COUNTED = 12; // tools in the summary

const utc = (row) => new Date(row.time).toISOString();
const distinct = (values) => [...new Set(values)];

// For each column: its title, what it is sorted by, and what it shows.
const COLUMNS = [
  ["time (UTC)", (row) => row.number, (row) => [linkTo(row, utc(row).slice(0, 19).replace("T", " "))]],
  ["model", (row) => row.model, (row) => [row.model]],
  ["API", (row) => row.api, (row) => [row.api]],
  ["status", (row) => row.status ?? 0, (row) => [`${row.status ?? ""} `, note(row.finish ?? "")]],
  ["seconds", (row) => row.seconds, (row) => [row.seconds.toFixed(2)]],
  ["turn", (row) => row.place, (row) => [`${row.turn ?? ""}`]],
  ["prompt", (row) => row.extension?.lost ?? -1, (row) => [element("span", row.extension?.lost ? "lost" : "note", extensionInBrief(row))]],
  ["tools called", (row) => row.tools.join(), (row) => [toolsOf(row)]],
  ["what went wrong", (row) => row.faults.map(({ kind }) => kind).join(), faultsOf],
];

function toolsOf({ tools }) {
  return tally(tools).map(([name, times]) => (times === 1 ? name : `${name} (${times})`)).join(", ");
}

function faultsOf({ faults }) {
  const lines = faults.slice(0, MOST_SHOWN).map(({ kind, problem, tried_again }) => {
    return element("div", "", element("b", "kind", kind), tried_again ? note("tried again ") : "", shortened(problem, 200));
  });
  return faults.length > MOST_SHOWN ? [...lines, note(`and ${faults.length - MOST_SHOWN} more`)] : lines;
}

// Each value with its count, the most frequent first.
function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((one, other) => other[1] - one[1]);
}

class TraceList {
  constructor({ folder, rows }) {
    Object.assign(this, { rows, form: byId("filters"), column: 0, descending: true, matches: [] });
    // Sorted by turn, a conversation's traces stand together.
    const starts = new Map();
    for (const row of rows) {
      const key = row.conversation ?? row.file;
      if (!starts.has(key)) starts.set(key, row.number);
      row.place = starts.get(key) * rows.length + row.number;
      row.words = [row.file, row.id, row.response_id, ...row.tools, ...row.faults.map(({ problem }) => problem)].join("\n").toLowerCase();
    }
    byId("folder").append(visible(folder));
    this.addControls();
    this.update();
  }

  addControls() {
    const { rows, form } = this;
    const options = {
      kind: rows.flatMap((row) => row.faults.map(({ kind }) => kind)),
      tool: rows.flatMap((row) => row.tools),
      model: rows.map((row) => row.model),
      api: rows.map((row) => row.api),
    };
    for (const [name, values] of Object.entries(options)) {
      for (const value of distinct(values).sort()) form.elements[name].add(new Option(visible(shortened(value, 60)), value));
    }
    form.addEventListener("input", () => this.update());
    form.addEventListener("reset", () => setTimeout(() => this.update()));
    form.addEventListener("submit", (event) => event.preventDefault());
    byId("more").addEventListener("click", () => this.drawMore());
    COLUMNS.forEach(([title], column) => {
      const button = element("button", "", title);
      button.addEventListener("click", () => this.sortBy(column));
      document.querySelector("#rows thead tr").append(element("th", "", button));
    });
  }

  sortBy(column) {
    Object.assign(this, { descending: column === this.column ? !this.descending : COLUMNS[column][0] !== "turn", column });
    this.update();
  }

  keeps(row, { words, faults, kind, tool, model, api, since, until }) {
    return (
      row.words.includes(words.trim().toLowerCase()) &&
      (!faults || row.faults.length > 0) &&
      (!kind || row.faults.some((fault) => fault.kind === kind)) &&
      (!tool || row.tools.includes(tool)) &&
      (!model || row.model === model) &&
      (!api || row.api === api) &&
      (!since || utc(row) >= since) &&
      (!until || utc(row) < until)
    );
  }

  update() {
    const filters = Object.fromEntries(new FormData(this.form));
    const [, key] = COLUMNS[this.column];
    const order = (one, other) => (key(one) < key(other) ? -1 : key(one) > key(other) ? 1 : one.number - other.number);
    this.matches = this.rows.filter((row) => this.keeps(row, filters)).sort(order);
    if (this.descending) this.matches.reverse();
    document.querySelectorAll("#rows th").forEach((cell, column) => {
      cell.ariaSort = column !== this.column ? null : this.descending ? "descending" : "ascending";
    });
    this.drawSummary();
    document.querySelector("#rows tbody").replaceChildren();
    this.drawMore();
  }

  drawSummary() {
    const { rows, matches } = this;
    const faults = matches.flatMap((row) => row.faults);
    const faulty = matches.filter((row) => row.faults.length).length;
    const shown = matches.length === rows.length ? "" : `${matches.length.toLocaleString("en")} of `;
    byId("summary").replaceChildren(
      element("b", "", `${shown}${count(rows.length, "trace")}, ${faulty.toLocaleString("en")} with faults`),
      ...this.counters("by kind", "kind", faults.map(({ kind }) => kind)),
      ...this.counters("by tool", "tool", faults.map(({ tool }) => tool).filter(Boolean)),
    );
  }

  // Each counter is a button that filters by what it counts.
  counters(title, filter, values) {
    const buttons = tally(values).slice(0, MOST_COUNTED).map(([value, times]) => {
      const button = element("button", "", `${shortened(value, 60)} `, element("b", "", times.toLocaleString("en")));
      button.addEventListener("click", () => {
        this.form.elements[filter].value = value;
        this.form.elements.faults.checked = true;
        this.update();
      });
      return button;
    });
    return buttons.length ? [note(title), ...buttons] : [];
  }

  drawMore() {
    const body = document.querySelector("#rows tbody");
    for (const row of this.matches.slice(body.rows.length, body.rows.length + PAGE)) {
      const line = element("tr", row.faults.length ? "bad" : "", ...COLUMNS.map(([, , show]) => element("td", "", ...show(row))));
      line.addEventListener("click", () => getSelection().isCollapsed && (location.hash = row.number));
      body.append(line);
    }
    byId("more").hidden = body.rows.length === this.matches.length;
  }
}
