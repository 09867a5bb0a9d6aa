"use strict";
// Users' text reaches the page only as text nodes.
const PAGE_SIZE = 5;
const data = JSON.parse(document.getElementById("browser-data").textContent);
const filter = document.getElementById("filter");
const search = document.getElementById("search");
const collator = new Intl.Collator("en", { numeric: true });
let page = 0;

const wordsOf = (text) => text.toLowerCase().split(/[\s=,]+/).filter(Boolean);
const bare = (word) => word.toLowerCase().replace(/^\p{P}+|\p{P}+$/gu, "");
const knownWords = new Set(data.arms.flatMap((arm) => wordsOf(arm.label)));

// A whole value matches only itself, so that 300 does not find 3000. Anything else is a beginning.
function passesFilter(words) {
  return wordsOf(filter.value).every((term) =>
    words.some((word) => (knownWords.has(term) ? word === term : word.startsWith(term))),
  );
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumeric = heading.classList.contains("number");
  const earlier = heading.getAttribute("aria-sort");
  const isDescending = earlier ? earlier === "ascending" : isNumeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
  const isEmpty = (cell) => (isNumeric ? !cell.dataset.value : cell.textContent === "-");
  const rows = [...body.rows].sort((first, second) => {
    const [one, other] = [first, second].map((row) => row.cells[heading.cellIndex]);
    if (isEmpty(one) || isEmpty(other)) return isEmpty(one) - isEmpty(other);
    const [a, b] = [one, other].map((cell) => cell.dataset.value ?? cell.textContent);
    const order = Number.isNaN(a - b) ? collator.compare(a, b) : a - b;
    return isDescending ? -order : order;
  });
  body.append(...rows);
}

function filterRows() {
  for (const table of document.querySelectorAll(".sheet")) {
    const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    for (const row of table.tBodies[0].rows) {
      const named = [...row.cells].filter((cell) => !cell.matches(".number, .faint"));
      const text = named.map((cell) => `${headings[cell.cellIndex]} ${cell.textContent}`);
      row.hidden = !passesFilter(wordsOf(text.join(" ")));
    }
  }
}

function captionCell(text, tagText, referenceWords) {
  const words = text.split(" ").filter(Boolean);
  const tags = tagText ? tagText.split(" ") : [];
  const isAligned = tags.length === words.length;
  const cell = element("td", "caption");
  words.forEach((word, place) => {
    const shown = element("span", referenceWords.has(bare(word)) ? "" : "novel", word);
    cell.append(isAligned ? element("span", "word", shown, element("small", "", tags[place])) : shown, " ");
  });
  if (!words.length) cell.append(element("i", "faint", "empty"));
  if (tagText && !isAligned) cell.append(element("span", "tags", `tags: ${tagText}`));
  return cell;
}

function card(image, captions) {
  const facts = [image.heldout, `disagreement ${Math.round(100 * image.disagreement)}%`].filter(Boolean);
  const about = element("div", "", element("h3", "", `Image ${image.id}`), element("p", "note", facts.join(" · ")));
  if (image.picture) about.append(Object.assign(new Image(), { src: image.picture, alt: `Image ${image.id}` }));
  about.append(element("ul", "", ...image.references.map((text) => element("li", "", text))));
  const referenceWords = new Set(image.references.flatMap((text) => text.split(/\s+/).map(bare)));
  const rows = captions.map(([arm, text, tagText, cider]) =>
    element(
      "tr",
      data.arms[arm].isBaseline ? "baseline" : "",
      element("td", "arm", data.arms[arm].label),
      captionCell(text, tagText, referenceWords),
      element("td", "number", cider ?? ""),
    ),
  );
  const scored = captions.some((caption) => caption[3] !== null) ? "CIDEr" : "";
  const header = element("tr", "", element("th", "", "arm"), element("th", "", "caption"), element("th", "number", scored));
  return element("article", "card", about, element("div", "said", element("table", "", header, ...rows)));
}

function showCards() {
  if (!search) return;
  const isShown = data.arms.map((arm) => passesFilter(wordsOf(arm.label)));
  const sought = search.value.trim().toLowerCase();
  const found = data.images
    .map((image) => [image, image.captions.filter(([arm]) => isShown[arm])])
    .filter(([image, captions]) =>
      [image.id, ...image.references, ...captions.map(([, text]) => text)].some((text) =>
        text.toLowerCase().includes(sought),
      ),
    );
  const start = page * PAGE_SIZE;
  const shown = found.slice(start, start + PAGE_SIZE);
  document.getElementById("cards").replaceChildren(...shown.map((entry) => card(...entry)));
  document.getElementById("position").textContent = found.length
    ? `${start + 1}–${start + shown.length} of ${found.length}`
    : "Nothing found";
  document.getElementById("previous").disabled = page === 0;
  document.getElementById("next").disabled = start + PAGE_SIZE >= found.length;
}

function turnTo(number) {
  page = number;
  showCards();
}

for (const button of document.querySelectorAll(".sheet th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
filter.addEventListener("input", () => {
  filterRows();
  turnTo(0);
});
search?.addEventListener("input", () => turnTo(0));
document.getElementById("previous")?.addEventListener("click", () => turnTo(page - 1));
document.getElementById("next")?.addEventListener("click", () => turnTo(page + 1));
showCards();
