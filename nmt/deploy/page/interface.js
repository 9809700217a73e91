// The text, and below it each sentence beside its translation. Users' text only ever goes into the page as text nodes.

const $ = (id) => document.getElementById(id);
const stored = (id) => JSON.parse($(id).textContent);
const directions = stored("directions");
const reserved = new RegExp(stored("reserved"), "gu");
const ALTERNATIVES = 3;
const AT_ONCE = $("model") ? 1 : 16; // sentences
const RETRY_SECONDS = 2;

const ask = $("model") ? inWorker() : onServer;
const known = new Map(); // the worker's answers, by direction, sentence and correction
let file = null; // the one that is open, in place of typed text
let work = null; // the text that is being shown; work on any other stops
let result = null; // its whole translation, in base64

function inWorker() {
  const { worker: code, settings } = stored("model");
  const worker = new Worker(URL.createObjectURL(new Blob([code], { type: "text/javascript" })));
  const waiting = [];
  worker.onmessage = ({ data: { id, answer, error } }) => (error ? waiting[id].fail(error) : waiting[id].give(answer));
  worker.onerror = ({ message }) => waiting.forEach(({ fail }) => fail(message));
  const send = (name, request) =>
    new Promise((give, fail) => worker.postMessage({ id: waiting.push({ give, fail }) - 1, name, request }));
  const files = [...document.querySelectorAll("[data-file]")].map((file) => [file.dataset.file, file.textContent]);
  const started = send("start", { settings, packed: Object.fromEntries(files) });
  return (name, request) => started.then(() => send(name, request));
}

// It tries again for as long as the answer is wanted.
async function onServer(name, request) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) };
  for (const askedFor = work; askedFor === work; ) {
    const response = await fetch(`page/${name}`, options).catch(() => null);
    const answer = await response?.json().catch(() => null);
    if (answer != null && response.ok) return answer;
    if (answer && response.status !== 429) throw answer.error;
    if (askedFor === work) say("waiting", "The server does not answer. Trying again…");
    await new Promise((wake) => setTimeout(wake, 1000 * RETRY_SECONDS));
  }
  throw "The text has changed";
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (label, onclick, properties) => element("button", { type: "button", onclick, ...properties }, ...[label].flat());
const direction = () => directions[$("direction").selectedIndex];
const plain = (text) => text.replace(reserved, "");
const textOf = ({ parts }) => parts.map(([text]) => text).join("");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function say(state, text = "") {
  document.body.dataset.state = state;
  $("status").textContent = text;
  $("progress").hidden = state !== "busy" || !work?.rows.length;
}

// Corrections outlast the page. Choices among alternatives last as long as the tab.
const unsaved = new Map(); // where the browser allows no storage
function storage(kind, name) {
  const key = `nmt ${name}`;
  function read() {
    try {
      return new Map(unsaved.get(key) ?? JSON.parse(window[kind].getItem(key)));
    } catch {
      return new Map();
    }
  }
  function write(entry, value) {
    const entries = read();
    value ? entries.set(entry, value) : entries.delete(entry);
    try {
      window[kind].setItem(key, JSON.stringify([...entries]));
    } catch {
      unsaved.set(key, entries);
    }
  }
  return { read, write };
}
const corrections = () => storage("localStorage", `corrections ${direction().source} ${direction().target}`);
const choices = () => storage("sessionStorage", `choices ${direction().source} ${direction().target}`);

async function optionsFor({ request: { source, target } }, sentences, alternatives = 0) {
  if (!$("model")) return ask("sentences", { source, target, sentences, alternatives }); // its memory may have changed
  const key = JSON.stringify([target, sentences, alternatives]);
  if (!known.has(key)) known.set(key, await ask("sentences", { source, target, sentences, alternatives }));
  return known.get(key);
}

async function translate(job) {
  try {
    const { source, target } = direction();
    job.request = { source, target, ...(file ?? { name: "text.txt", data: base64Of(new TextEncoder().encode($("input").value)) }) };
    const [{ sentences: texts, note }, times] = [await ask("read", job.request), new Map()];
    if (job !== work) return;
    job.note = note;
    job.rows = texts.map((text) => newRow(job, text, times.set(text, (times.get(text) ?? 0) + 1).get(text)));
    for (const row of job.rows) $("rows").append(row.node);
    for (let done = 0; done < job.rows.length; done += AT_ONCE) {
      Object.assign($("progress"), { max: job.rows.length, value: done });
      say("busy", `Translated ${done.toLocaleString("en")} of ${counted(job.rows.length, "sentence")}`);
      const [rows, corrected, chosen] = [job.rows.slice(done, done + AT_ONCE), corrections().read(), choices().read()];
      const answers = await optionsFor(job, rows.map(({ text }) => ({ text, correction: corrected.get(plain(text)) })));
      if (job !== work) return;
      rows.forEach((row, place) => draw(row, chosen.get(row.key) ?? { ...answers[place].options[0], corrected: corrected.has(plain(row.text)) }));
    }
    await assemble(job);
  } catch (error) {
    if (job === work) say("failed", String(error));
  }
}

async function assemble(job) {
  if (job.rows.some((row) => !row.option)) return; // `translate` will come to it
  showResult(null);
  const version = ++job.version;
  const written = await ask("write", { ...job.request, translations: job.rows.map((row) => textOf(row.option)) });
  if (job !== work || version !== job.version) return;
  showResult(written);
  const doubtful = job.rows.filter((row) => row.option.doubt).length;
  say("ready", [doubtful && `Check ${counted(doubtful, "marked sentence")}`, job.note].filter(Boolean).join(". "));
}

function showResult(written) {
  result = written;
  $("output").textContent = written && !/\.docx$/i.test(file?.name) ? new TextDecoder().decode(bytesOf(written)) : "";
  $("copy").disabled = !$("output").textContent.trim();
  $("download").disabled = !written;
  $("whole").hidden = $("copy").disabled;
}

function newRow(job, text, occurrence) {
  const side = (className, lang, dir, ...children) => element("div", { className, lang, dir, tabIndex: 0 }, ...children);
  const { source, target, runs } = direction();
  const row = { job, text, key: `${occurrence} ${text}`, source: side("source", source, runs[0], plain(text)), target: side("target", target, runs[1]) };
  row.notes = element("div", { className: "notes" });
  row.node = element("li", {}, row.source, element("div", {}, row.target, row.notes));
  for (const cell of [row.source, row.target]) {
    cell.onclick = cell.onpointerover = (event) => event.target.dataset.word && light(row, event.target);
    cell.onkeydown = (event) => step(row, cell, event);
  }
  return row;
}

function draw(row, option) {
  row.option = option;
  const word = (text, place) => {
    const node = element("span", { className: "word" }, text);
    node.dataset.word = place;
    return node;
  };
  let rest = plain(row.text);
  const read = option.words.flatMap((text, place) => {
    const at = rest.indexOf(text);
    const gap = rest.slice(0, at);
    rest = rest.slice(at + text.length);
    return [gap, word(text, place)];
  });
  row.source.replaceChildren(...read, rest);
  row.target.replaceChildren(...option.parts.map(([text, place]) => (place < 0 ? plain(text) : word(plain(text), place))));
  row.node.className = option.doubt ? "doubtful" : "";
  const note = option.corrected ? "Your correction" : option.from_memory ? "From the memory" : (option.doubt ?? "");
  const edit = button("Correct", () => toggleEditor(row), { className: "edit", ariaExpanded: Boolean(row.editor) });
  row.notes.replaceChildren(element("span", {}, note), edit);
}

// A word and its counterparts stay lit until another is chosen.
function light(row, node) {
  for (const lit of document.querySelectorAll(".lit")) lit.classList.remove("lit", "chosen");
  for (const alike of row.node.querySelectorAll(`[data-word="${node.dataset.word}"]`)) alike.classList.add("lit");
  node.classList.add("chosen");
}

function step(row, cell, event) {
  if (event.key === "Enter") return event.preventDefault(), toggleEditor(row);
  const way = { ArrowRight: 1, ArrowLeft: -1 }[event.key] * (cell.dir === "rtl" ? -1 : 1);
  const words = [...cell.querySelectorAll(".word")];
  if (!way || !words.length) return;
  event.preventDefault();
  const place = words.findIndex((word) => word.classList.contains("chosen"));
  light(row, words[place < 0 ? 0 : Math.min(Math.max(place + way, 0), words.length - 1)]);
}

function toggleEditor(row) {
  if (!row.option) return;
  if (row.editor) {
    row.editor.remove();
    row.editor = null;
    draw(row, row.option);
    return row.target.focus();
  }
  const { lang, dir } = row.target;
  const field = element("textarea", { value: plain(textOf(row.option)), lang, dir, rows: 2, ariaLabel: "Your translation" });
  const offers = element("div", { className: "offers" });
  const failed = (error) => row.job === work && say("failed", String(error));

  function use(option) {
    row.option = option;
    toggleEditor(row);
    assemble(row.job).catch(failed);
  }
  async function correct(correction) {
    corrections().write(plain(row.text), correction);
    choices().write(row.key, null);
    countCorrections();
    const [{ options }] = await optionsFor(row.job, [{ text: row.text, correction }]);
    use({ ...options[0], corrected: Boolean(correction) });
  }
  const save = () => correct(field.value.trim().replace(/\s+/g, " ") || undefined).catch(failed);
  field.onkeydown = (event) => {
    if (event.key === "Escape") toggleEditor(row);
    if (event.key === "Enter" && !event.isComposing) event.preventDefault(), save();
  };
  const undo = corrections().read().has(plain(row.text)) ? [button("Remove my correction", () => correct().catch(failed))] : [];
  row.editor = element("div", { className: "editor" }, field, button("Save", save), ...undo, offers);
  row.node.append(row.editor);
  draw(row, row.option);
  field.focus();

  optionsFor(row.job, [{ text: row.text }], ALTERNATIVES).then(([{ options, near }]) => {
    const others = options.filter((option) => textOf(option) !== textOf(row.option));
    if (others.length) offers.append(element("h3", {}, "Alternatives"));
    for (const option of others) offers.append(button(plain(textOf(option)), () => (choices().write(row.key, option), use(option)), { lang, dir }));
    if (near.length) offers.append(element("h3", {}, "Near matches in the memory"));
    for (const { source, translation, similarity } of near) {
      const label = [element("bdi", {}, translation), element("small", {}, `${Math.round(similarity)}% like `, element("bdi", {}, source))];
      offers.append(button(label, () => ((field.value = translation), field.focus())));
    }
  }, failed);
}

function countCorrections() {
  const count = corrections().read().size;
  Object.assign($("corrections"), { hidden: !count, textContent: `Download ${counted(count, "correction")}` });
}

function download(name, contents) {
  const link = element("a", { download: name, href: URL.createObjectURL(new Blob([contents])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// As TMX, which names its languages, and which no spreadsheet would take for formulas.
function downloadCorrections() {
  const { source, target } = direction();
  const escaped = (text) => text.replace(/[\0-\x1f]/g, " ").replace(/[&<>"]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  const variant = (language, text) => `<tuv xml:lang="${escaped(language)}"><seg>${escaped(text)}</seg></tuv>`;
  const units = [...corrections().read()].map(([text, correction]) => `<tu>${variant(source, text)}${variant(target, correction)}</tu>\n`);
  const header = `<header creationtool="nmt" creationtoolversion="1" segtype="sentence" o-tmf="nmt" adminlang="en" srclang="${escaped(source)}" datatype="plaintext"/>`;
  download("corrections.tmx", `<?xml version="1.0" encoding="UTF-8"?>\n<tmx version="1.4">${header}<body>\n${units.join("")}</body></tmx>\n`);
}

async function copy() {
  const byHand = () => (($("whole").open = true), getSelection().selectAllChildren($("output")), document.execCommand("copy"));
  const copied = await (navigator.clipboard?.writeText($("output").textContent).then(() => true) ?? Promise.reject()).catch(byHand);
  $("copy").textContent = copied ? "Copied" : "Copy it below";
  setTimeout(() => ($("copy").textContent = "Copy"), 1500);
}

// The tab keeps the direction and the typed text, for Back and for a reload. A browser would restore the two fields
// itself, but late and not always.
const view = storage("sessionStorage", `view ${location.pathname}`);

let pause;
function begin() {
  const { source, names, note } = direction();
  view.write("direction", $("direction").value);
  view.write("text", $("input").value);
  [$("source-name").textContent, $("input").lang, $("note").textContent] = [names[0], source, note];
  document.title = $("title").textContent = names.join(" → ");
  [$("input").hidden, $("close").hidden, $("close").textContent] = [Boolean(file), !file, `Close ${file?.name}`];
  countCorrections();
  const job = (work = { rows: [], version: 0 });
  $("rows").replaceChildren();
  showResult(null);
  if (document.body.dataset.state !== "loading") say("busy", "Translating…");
  clearTimeout(pause);
  pause = setTimeout(() => translate(job), 150);
}

$("input").oninput = $("direction").onchange = begin;
$("open").onclick = () => $("file").click();
$("file").onchange = async () => {
  const [chosen] = $("file").files;
  if (!chosen) return;
  if (chosen.size > stored("most-bytes")) return say("failed", `A file may have up to ${stored("most-bytes") / 1e6} MB here`);
  file = { name: chosen.name, data: base64Of(new Uint8Array(await chosen.arrayBuffer())) };
  $("file").value = "";
  begin();
};
$("close").onclick = () => ((file = null), begin(), $("input").focus());
$("download").onclick = () => download((file?.name ?? "translation.txt").replace(/(?=\.\w+$)/, `.${direction().target}`), bytesOf(result));
$("corrections").onclick = downloadCorrections;
$("copy").onclick = copy;

const before = view.read();
$("direction").selectedIndex = Math.max([...$("direction").options].findIndex(({ value }) => value === before.get("direction")), 0);
$("input").value = before.get("text") ?? "";
begin();
