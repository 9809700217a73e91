// The two panes. Users' text only ever goes into the page as text nodes.

const $ = (id) => document.getElementById(id);
const stored = (id) => JSON.parse($(id).textContent);
const directions = stored("directions");
const [input, output, mirror] = [$("input"), $("output"), $("mirror")];
const ALTERNATIVES = 3;
const endsUnspaced = new RegExp(stored("ends-unspaced"), "u");

const ask = $("model") ? inWorker() : onServer;
const known = new Map(); // answers, by direction and sentence
let shown = []; // the sentences on the page
let round = 0; // counts edits, so that work on an older text stops
let opened = null; // the sentence whose alternatives are listed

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

async function onServer(name, request) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) };
  const response = await fetch(`page/${name}`, options);
  const answer = await response.json();
  if (!response.ok) throw answer.error;
  return answer;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const direction = () => directions[$("direction").selectedIndex];
const textOf = ({ parts }) => parts.map(([text]) => text).join("");

function say(state, text = "") {
  document.body.dataset.state = state;
  $("status").textContent = text;
}

async function optionsFor(text, alternatives) {
  const { source, target } = direction();
  const key = JSON.stringify([source, target, text, alternatives]);
  if (!known.has(key)) known.set(key, await ask("sentence", { source, target, text, alternatives }));
  return known.get(key);
}

async function translate() {
  const own = ++round;
  try {
    const { source, target } = direction();
    const pieces = await ask("split", { source, target, text: input.value });
    const [sentences, nodes] = [[], []];
    let start = 0;
    for (const [place, piece] of pieces.entries()) {
      if (typeof piece === "string") nodes.push(piece);
      else {
        const [option] = await optionsFor(piece.text, 0);
        if (own !== round) return;
        if (typeof pieces[place - 1] === "object" && !endsUnspaced.test(sentences.at(-1).node.textContent)) nodes.push(" ");
        const sentence = { text: piece.text, start, node: element("span", { className: "sentence", tabIndex: 0 }) };
        sentence.node.onclick = sentence.node.onfocus = () => listAlternatives(sentence);
        draw(sentence, option);
        sentences.push(sentence);
        nodes.push(sentence.node);
        if (sentences.length >= shown.length) output.replaceChildren(...nodes); // a long text fills in as it goes
      }
      start += (piece.text ?? piece).length;
    }
    if (own !== round) return;
    output.replaceChildren(...nodes);
    shown = sentences;
    $("copy").disabled = !output.textContent.trim();
    say("ready");
    await listAlternatives(sentences.findLast((sentence) => sentence.start <= input.selectionStart) ?? sentences[0]);
  } catch (error) {
    if (own === round) say("failed", `Cannot translate: ${error}`);
  }
}

// Each word lights up the source word that the model attended to most while writing it.
function draw(sentence, { words, parts }) {
  const lower = sentence.text.toLowerCase().replaceAll("’", "'");
  let from = 0;
  const ranges = words.map((word) => {
    const at = lower.indexOf(word.toLowerCase().replaceAll("’", "'"), from);
    return at < 0 ? null : [sentence.start + at, sentence.start + (from = at + word.length)];
  });
  const nodes = parts.map(([text, word]) => {
    const hover = { onpointerenter: () => highlight(ranges[word]), onpointerleave: () => highlight(null) };
    return ranges[word] ? element("span", { className: "word", ...hover }, text) : text;
  });
  sentence.node.replaceChildren(...nodes);
}

function highlight(range) {
  const [start, end] = range ?? [0, 0];
  const mark = range ? [element("mark", {}, input.value.slice(start, end))] : [];
  mirror.replaceChildren(input.value.slice(0, start), ...mark, input.value.slice(end), "\n");
}

async function listAlternatives(sentence) {
  opened?.node.classList.remove("opened");
  opened = sentence;
  sentence?.node.classList.toggle("opened", shown.length > 1);
  const options = sentence ? await optionsFor(sentence.text, ALTERNATIVES).catch(() => []) : [];
  if (opened !== sentence) return;
  const buttons = options.map((option) => {
    const button = element("button", { type: "button", dir: "auto" }, textOf(option));
    button.ariaPressed = textOf(option) === sentence.node.textContent;
    button.onclick = () => {
      draw(sentence, option);
      known.set(JSON.stringify([direction().source, direction().target, sentence.text, 0]), [option]);
      for (const other of buttons) other.ariaPressed = other === button;
    };
    return button;
  });
  $("alternatives").hidden = options.length < 2;
  $("options").replaceChildren(...buttons.map((button) => element("li", {}, button)));
}

function chooseDirection() {
  const { source, target, names, note } = direction();
  [$("source-name").textContent, $("target-name").textContent] = names;
  [input.lang, mirror.lang, output.lang, $("options").lang] = [source, source, target, target];
  $("note").textContent = note;
  document.title = $("title").textContent = names.join(" → ");
}

async function copy() {
  getSelection().selectAllChildren(output);
  await (navigator.clipboard?.writeText(output.textContent) ?? Promise.reject()).catch(() => document.execCommand("copy"));
  getSelection().removeAllRanges();
  $("copy").textContent = "Copied";
  setTimeout(() => ($("copy").textContent = "Copy"), 1500);
}

let pause;
function edited() {
  highlight(null);
  round++;
  if (document.body.dataset.state !== "loading") say("busy", "Translating…");
  clearTimeout(pause);
  pause = setTimeout(translate, 150);
}

input.oninput = edited;
$("direction").onchange = () => (chooseDirection(), edited());
$("copy").onclick = copy;
chooseDirection();
highlight(null);
translate();
