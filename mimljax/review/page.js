"use strict";
// Names come from users' files, so they reach the page only as textContent, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const cards = [...document.querySelectorAll("section")];
const PREFIX = "mimljax review ";
const NEW = "new: ";
const MOST_BUTTONS = 24;

let state = { answers: {}, isSaved: true };
let isStored = true;
let current = 0;
let classesShown = "";

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function notify(text, ...buttons) {
  const notice = element("p", `${text} `);
  notice.className = "notice";
  notice.append(...buttons);
  document.getElementById("notices").append(notice);
  return notice;
}

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    if (isStored) notify("This browser cannot keep your answers. Save them before you leave.");
    isStored = false;
  }
}

// Another tab may have answered since, so every change starts from what is stored.
function recall() {
  if (!isStored) return;
  withStorage((storage) => {
    state = JSON.parse(storage.getItem(PREFIX + data.key)) ?? state;
  });
}

function table() {
  const column = data.header.indexOf("answer");
  const rows = data.rows.map((row, number) => {
    const answer = state.answers[number] ?? "skip";
    return row.map((cell, place) => (place === column && answer !== "skip" ? answer : cell));
  });
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  return [data.header, ...rows].map((row) => `${row.map(quoted).join(",")}\r\n`).join("");
}

// An unsaved table is stored whole, so that it outlives the page if a later run replaces that.
function store() {
  const unsaved = state.isSaved ? null : table();
  const entry = JSON.stringify({ ...state, page: location.pathname, unsaved });
  withStorage((storage) => storage.setItem(PREFIX + data.key, entry));
}

function download(text, name) {
  // The mark tells Excel that the table is UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  Object.assign(element("a", ""), { href, download: name }).click();
}

function offerEarlierAnswers(storage) {
  for (const key of Object.keys(storage)) {
    if (!key.startsWith(PREFIX) || key === PREFIX + data.key) continue;
    const earlier = JSON.parse(storage.getItem(key));
    if (earlier.page !== location.pathname || !earlier.unsaved) continue;
    const button = element("button", "Save those");
    const notice = notify("An earlier page of this name has answers that were never saved.", button);
    button.onclick = () => {
      download(earlier.unsaved, `earlier-${data.name}`);
      storage.setItem(key, JSON.stringify({ ...earlier, isSaved: true, unsaved: null }));
      notice.remove();
    };
  }
}

// Each class as its name and its answer: the model's, and then those that were named here.
function classes() {
  const named = (state.names ?? []).filter((name) =>
    Object.values(state.answers).includes(NEW + name),
  );
  return [...data.classes, ...named.map((name) => [name, NEW + name])];
}

function classControls(all) {
  const controls = all.map(([name, answer], number) => {
    const button = element("button", name);
    button.dataset.answer = answer;
    if (number < 9) button.dataset.key = number + 1;
    return button;
  });
  if (data.classes.length <= MOST_BUTTONS) return controls;
  const list = element("select", "");
  list.append(new Option("C  Class…", ""), ...all.map((pair) => new Option(...pair)));
  const added = controls.slice(data.classes.length);
  added.slice(0, 9).forEach((button, number) => (button.dataset.key = number + 1));
  return [list, ...added];
}

function draw() {
  const all = classes();
  const hasChanged = classesShown !== JSON.stringify(all);
  classesShown = JSON.stringify(all);
  cards.forEach((card, number) => {
    const answer = state.answers[number];
    if (hasChanged) card.querySelector(".classes")?.replaceChildren(...classControls(all));
    card.classList.toggle("current", number === current);
    card.classList.toggle("answered", answer !== undefined && answer !== "skip");
    for (const button of card.querySelectorAll("[data-answer]")) {
      button.setAttribute("aria-pressed", button.dataset.answer === answer);
    }
    const shown = all.find((pair) => pair[1] === answer)?.[0] ?? answer;
    card.querySelector("output").textContent = answer === undefined ? "" : `Answer: ${shown}`;
  });
  const count = Object.values(state.answers).filter((answer) => answer !== "skip").length;
  const unsaved = state.isSaved ? "" : ", not yet saved as a table";
  document.getElementById("progress").textContent = `${count} of ${cards.length} answered${unsaved}`;
}

function play() {
  const audio = cards[current].querySelector("audio");
  if (!audio) return;
  audio.currentTime = 0;
  audio.play().catch(() => {}); // It is refused if the next clip starts first.
}

function moveTo(number) {
  if (!cards[number]) return;
  current = number;
  draw();
  cards[number].scrollIntoView({ block: "nearest" });
  if (document.getElementById("autoplay")?.checked) play();
}

function answer(number, text, newName) {
  recall();
  state.answers[number] = text;
  state.names = [...new Set([...(state.names ?? []), ...(newName ? [newName] : [])])];
  state.isSaved = false;
  store();
  current = number;
  document.activeElement.blur(); // Or the space bar would press the button again.
  draw();
  moveTo(number + 1);
}

function addName(number) {
  const input = cards[number].querySelector(".name");
  const name = input.value.trim();
  if (!name) return input.focus();
  if (/[;,|/+&?]| (and|or) |^(yes|no|true|false|novel|none|background)$/i.test(name)) {
    input.setCustomValidity("Give one name of a class, without ; , | / + & or ?");
    return input.reportValidity();
  }
  input.value = "";
  const known = classes().find((pair) => pair[0].toLowerCase() === name.toLowerCase());
  answer(number, known?.[1] ?? NEW + name, known ? null : name);
}

function followPlayback(audio, playhead) {
  playhead.style.display = audio.paused ? "none" : "block";
  playhead.style.left = `${(100 * audio.currentTime) / audio.duration}%`;
  if (!audio.paused) requestAnimationFrame(() => followPlayback(audio, playhead));
}

cards.forEach((card, number) => {
  card.addEventListener("click", ({ target }) => {
    if (target.dataset.answer !== undefined) return answer(number, target.dataset.answer);
    current = number;
    draw();
    if (target.matches(".add")) addName(number);
    if (target.closest(".spectrogram")) play();
  });
  card.addEventListener("input", ({ target }) => target.setCustomValidity(""));
  card.addEventListener("change", ({ target }) => {
    if (target.matches("select") && target.value) answer(number, target.value);
  });
  card.addEventListener("keydown", (event) => {
    if (!event.target.matches(".name") || event.isComposing) return;
    if (event.key === "Enter") addName(number);
    if (event.key === "Escape") event.target.blur();
  });
  card.querySelector("audio")?.addEventListener("play", ({ target }) => {
    document.querySelectorAll("audio").forEach((other) => other !== target && other.pause());
    followPlayback(target, card.querySelector(".playhead"));
  });
  // Not on "play", which comes late, and would turn a quick key to the question before.
  card.addEventListener("focusin", () => {
    current = number;
    draw();
  });
});

document.addEventListener("keydown", (event) => {
  const isTaken = event.ctrlKey || event.metaKey || event.altKey || !cards.length;
  if (isTaken || event.target.matches(".name, select")) return;
  const key = event.key.toUpperCase();
  const card = cards[current];
  const button = [...card.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key);
  const action = {
    ARROWDOWN: () => moveTo(current + 1),
    ARROWUP: () => moveTo(current - 1),
    " ": play,
    C: () => card.querySelector("select")?.showPicker(),
  }[key];
  if (!action && !button) return;
  event.preventDefault();
  if (action) action();
  else if (!event.repeat) button.click(); // A key that is held must not answer a run of questions.
});

document.getElementById("save").onclick = () => {
  recall();
  download(table(), data.name);
  state.isSaved = true;
  store();
  draw();
};

addEventListener("storage", () => {
  recall();
  draw();
});
addEventListener("beforeunload", (event) => {
  if (!isStored && !state.isSaved) event.preventDefault();
});

recall();
withStorage(offerEarlierAnswers);
current = Math.max(cards.findIndex((_, number) => !(number in state.answers)), 0);
draw();
if (current) cards[current].scrollIntoView({ block: "center" });
