// A page holds either one trace, or a list from which each is opened by its number in the address.

async function showListOrTrace(rows) {
  const address = location.hash;
  const row = /^#\d+$/.test(address) ? rows[+address.slice(1)] : undefined;
  const data = row && !row.absent && (await unpack(`trace-${row.number}`));
  if (location.hash !== address) return; // the user has gone on meanwhile
  byId("list").hidden = Boolean(row);
  byId("trace").hidden = !row;
  document.title = "Descant traces";
  if (!row) return;

  clearTrace();
  byId("back").hidden = false;
  if (!data) {
    const command = element("code", "", `descant replay ${row.file} --html out.html`);
    byId("outcome").append(element("p", "banner warning", `${row.absent} To open it alone: `, command), ...faultsOf(row));
  }
  showConversation(row, rows, data && showTrace(data));
  byId("facts").append(element("div", "", ...definition("file", row.file)));
}

if (byId("listing")) {
  const listing = await unpack("listing");
  new TraceList(listing);
  addEventListener("hashchange", () => showListOrTrace(listing.rows));
  await showListOrTrace(listing.rows);
} else {
  const data = await unpack("data");
  clearTrace();
  showTrace(data);
}
