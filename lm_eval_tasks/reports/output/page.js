const ANSWERS_PER_PAGE = 50;

function sortKey(cell) {
  const text = cell.dataset.value ?? cell.textContent;
  return text.trim() === "" || Number.isNaN(Number(text)) ? text : Number(text);
}

function makeSortable(table) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => header.addEventListener("click", () => {
    const body = table.tBodies[0];
    const rows = [...body.rows].map((row) => ({ row, key: sortKey(row.cells[column]) }));
    const isNumeric = rows.every(({ key }) => typeof key === "number");
    // Scores start with the highest; names and ranks start with the first.
    const ascending = header.ariaSort ? header.ariaSort === "descending" : !isNumeric || column === 0;
    const compare = isNumeric ? (a, b) => a - b : (a, b) => String(a).localeCompare(String(b));
    rows.sort((a, b) => (ascending ? 1 : -1) * compare(a.key, b.key));
    body.append(...rows.map(({ row }) => row));
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.ariaSort = ascending ? "ascending" : "descending";
  }));
}

function unpack(script) {
  const bytes = Uint8Array.from(atob(script.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function paragraph(className, textContent) {
  return Object.assign(document.createElement("p"), { className, textContent });
}

function makeBrowser(browser) {
  const form = browser.querySelector("form");
  const list = browser.querySelector("ol");
  const more = browser.querySelector(".more");
  const runs = browser.querySelectorAll("script.run");
  const outcomeNames = [...form.elements.outcome.options].slice(1).map((option) => option.text);
  const unpackedQuestions = unpack(browser.querySelector("script.questions"));
  let latest = 0;

  async function show() {
    const ticket = ++latest;
    const { run, year, outcome, rule } = Object.fromEntries(new FormData(form));
    const [questions, answers] = await Promise.all([unpackedQuestions, unpack(runs[run])]);
    if (ticket !== latest) return; // The filters changed while this run was unpacked.
    const outcomes = answers.outcomes[rule];
    const waiting = [...questions.keys()].filter((index) =>
      (!year || parseInt(questions[index][1], 10) === Number(year))
      && (!outcome || outcomes[index] === Number(outcome)));
    browser.querySelector(".count").textContent = `${waiting.length} of ${questions.length} answers`;
    list.replaceChildren();
    more.onclick = () => {
      for (const index of waiting.splice(0, ANSWERS_PER_PAGE)) {
        const [id, date, question] = questions[index];
        const { flexible, strict } = answers.readings;
        list.appendChild(document.createElement("li")).append(
          paragraph("question", question),
          paragraph("answer", answers.texts[index]),
          paragraph("note", `${outcomeNames[outcomes[index]]} · true ${date} · read as `
            + `${flexible[index]} (flexible), ${strict[index]} (strict) · ${id}`),
        );
      }
      more.hidden = waiting.length === 0;
    };
    more.onclick();
  }

  form.addEventListener("change", show);
  show();
}

document.querySelectorAll("table.sortable").forEach(makeSortable);
document.querySelectorAll(".browser").forEach(makeBrowser);
