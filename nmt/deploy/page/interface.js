// The text, and below it each sentence beside its translation. Users' text only ever goes into the page as text nodes.

const $ = (id) => document.getElementById(id);
const stored = (id) => JSON.parse($(id).textContent);
const directions = stored("directions");
const reserved = new RegExp(stored("reserved"), "gu");
const ALTERNATIVES = 3;
const AT_ONCE = $("model") ? 1 : 16; // sentences
const RETRY_SECONDS = 2;
const PATIENCE_SECONDS = 5; // after which a silent server is asked whether it is alive
const PASSING_TROUBLES = [408, 429, 502, 503, 504];

const ask = $("model") ? inWorker() : onServer;
const known = new Map(); // the worker's answers, by direction, sentence and correction
let file = null; // the one that is open, in place of typed text
let work = null; // the text that is being shown; work on any other stops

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

const seconds = (count) => new Promise((wake) => setTimeout(wake, 1000 * count));

// Gives the server's response and its contents, or nothing if it is down or hung. Long work is not taken for that.
async function posted(name, request) {
  const giveUp = new AbortController();
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request), signal: giveUp.signal };
  const check = () => fetch("health", { signal: AbortSignal.timeout(1000 * PATIENCE_SECONDS) }).catch(() => giveUp.abort());
  const watch = setInterval(check, 1000 * PATIENCE_SECONDS);
  const response = await fetch(`page/${name}`, options).catch(() => null);
  const answer = await response?.json().catch(() => null);
  clearInterval(watch);
  return answer == null || PASSING_TROUBLES.includes(response.status) ? null : { response, answer };
}

// It tries again for as long as the answer is wanted.
async function onServer(name, request) {
  for (const askedFor = work; askedFor === work; await seconds(RETRY_SECONDS)) {
    const reply = await posted(name, request);
    if (askedFor === work) $("offline").hidden = Boolean(reply);
    if (reply?.response.ok) return reply.answer;
    if (reply) throw reply.answer.error;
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
// Corrections outlast the page. An alternative that the user has chosen is one too.
const corrections = () => storage("localStorage", `corrections ${direction().source} ${direction().target}`);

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
    const { sentences: texts, note } = await ask("read", job.request);
    if (job !== work) return;
    job.note = note;
    job.rows = texts.map((text) => newRow(job, text));
    for (const row of job.rows) $("rows").append(row.node);
    for (let done = 0; done < job.rows.length; done += AT_ONCE) {
      Object.assign($("progress"), { max: job.rows.length, value: done });
      say("busy", `Translated ${done.toLocaleString("en")} of ${counted(job.rows.length, "sentence")}`);
      await fetchRows(job, job.rows.slice(done, done + AT_ONCE));
      if (job !== work) return;
    }
    await assemble(job);
  } catch (error) {
    if (job === work) say("failed", String(error));
  }
}

// Draws the rows with their stored corrections.
async function fetchRows(job, rows) {
  const corrected = corrections().read();
  const sentences = rows.map(({ text }) => ({ text, correction: corrected.get(plain(text)) }));
  const answers = await optionsFor(job, sentences);
  if (job === work) rows.forEach((row, place) => draw(row, { ...answers[place].options[0], correction: sentences[place].correction }));
}

// Brings every row in line with the stored corrections, and writes the whole translation. Gives that, in base64.
async function assemble(job) {
  if (job.rows.some((row) => !row.option)) return; // `translate` will come to it
  const version = ++job.version;
  const corrected = corrections().read();
  const outdated = job.rows.filter((row) => row.option.correction !== corrected.get(plain(row.text)));
  for (let done = 0; done < outdated.length; done += AT_ONCE) await fetchRows(job, outdated.slice(done, done + AT_ONCE));
  const written = await ask("write", requestToWrite(job));
  if (job !== work || version !== job.version) return written;
  showResult(written);
  const doubtful = job.rows.filter((row) => row.option.doubt).length;
  say("ready", [doubtful && `Check ${counted(doubtful, "marked sentence")}`, job.note].filter(Boolean).join(". "));
  return written;
}

const requestToWrite = (job) => ({ ...job.request, translations: job.rows.map((row) => textOf(row.option)) });
const reporting = (job) => (error) => job === work && say("failed", String(error));

// A correction may still be open, or come from another tab, so whatever leaves the page is written afresh.
function withLatest(action) {
  const job = work;
  assemble(job).then((written) => job === work && action(written, job)).catch(reporting(job));
}

function showResult(written) {
  $("output").textContent = written && !/\.docx$/i.test(file?.name) ? new TextDecoder().decode(bytesOf(written)) : "";
  $("copy").disabled = !$("output").textContent.trim();
  for (const offer of document.querySelectorAll("#download, #review")) offer.disabled = !written;
  $("whole").hidden = $("copy").disabled;
}

function newRow(job, text) {
  const side = (className, lang, dir, ...children) => element("div", { className, lang, dir, tabIndex: 0 }, ...children);
  const { source, target, runs } = direction();
  const row = { job, text, source: side("source", source, runs[0], plain(text)), target: side("target", target, runs[1]) };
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
  const note = option.correction ? "Your correction" : (option.doubt ?? (option.from_memory ? "From the memory" : ""));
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
    if (row.job.version) say("busy", "Saving…");
    assemble(row.job).catch(reporting(row.job));
    return row.target.focus();
  }
  const { lang, dir } = row.target;
  const field = element("textarea", { value: plain(textOf(row.option)), lang, dir, rows: 2, ariaLabel: "Your translation" });
  const offers = element("div", { className: "offers" });
  const before = corrections().read().get(plain(row.text));

  function store(correction) {
    corrections().write(plain(row.text), correction?.trim().replace(/\s+/g, " "));
    countCorrections();
  }
  function close(correction) {
    store(correction);
    toggleEditor(row);
  }
  field.oninput = () => store(field.value); // at once, so that nothing can lose it
  field.onkeydown = (event) => {
    if (event.key === "Escape") close(before);
    if (event.key === "Enter" && !event.isComposing) event.preventDefault(), close(field.value);
  };
  const undo = before ? [button("Remove my correction", () => close())] : [];
  row.editor = element("div", { className: "editor" }, field, button("Save", () => close(field.value)), ...undo, offers);
  row.node.append(row.editor);
  draw(row, row.option);
  field.focus();

  optionsFor(row.job, [{ text: row.text }], ALTERNATIVES).then(([{ options, near }]) => {
    const others = options.filter((option) => textOf(option) !== textOf(row.option));
    if (others.length) offers.append(element("h3", {}, "Alternatives"));
    for (const option of others) offers.append(button(plain(textOf(option)), () => close(plain(textOf(option))), { lang, dir }));
    if (near.length) offers.append(element("h3", {}, "Near matches in the memory"));
    for (const { source, translation, similarity } of near) {
      const label = [element("bdi", {}, translation), element("small", {}, `${Math.round(similarity)}% like `, element("bdi", {}, source))];
      offers.append(button(label, () => (store((field.value = translation)), field.focus())));
    }
  }, reporting(row.job));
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
const nameFor = (suffix = "$&") => (file?.name ?? "translation.txt").replace(/\.\w+$/, `.${direction().target}${suffix}`);
$("download").onclick = () => withLatest((written) => download(nameFor(), bytesOf(written)));
$("review")?.addEventListener("click", () => withLatest(async (_, job) => {
  const notes = job.rows.map(({ option }) => [option.doubt ?? null, Boolean(option.correction)]);
  download(nameFor(".review.xlsx"), bytesOf(await ask("write", { ...requestToWrite(job), notes })));
}));
$("corrections").onclick = downloadCorrections;
$("copy").onclick = () => withLatest(copy);

const before = view.read();
$("direction").selectedIndex = Math.max([...$("direction").options].findIndex(({ value }) => value === before.get("direction")), 0);
$("input").value = before.get("text") ?? "";
begin();
